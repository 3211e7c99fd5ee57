"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from voltakit.errors import VoltakitError
from voltakit.storage.cache import cache_folder, write_to_cache
from voltakit.storage.writing import check_replaceable, staged
from voltakit.wording import STRAY_CONTROLS

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
_SIGNED_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def check_csv_target(path: Path) -> None:
    """Our CSV replaces an earlier one only if that is still just as it was written."""
    if path.suffix.lower() != ".csv":
        raise VoltakitError(f"--csv takes the name of a file that ends in .csv, unlike {path}.")
    check_replaceable(path, lambda earlier: _receipt(earlier).exists())


def _receipt(path: Path) -> Path:
    """A CSV file has no place for a checksum of its own, so the cache remembers what was written."""
    with path.open("rb") as stream:
        return cache_folder("digests") / f"{hashlib.file_digest(stream, 'sha256').hexdigest()}.written"


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV, whole or not at all. Text that would start a formula gets a leading apostrophe."""
    with staged(path := Path(path)) as draft:
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(map(_inert, header))
            writer.writerows(map(_inert, row) for row in rows)
        check_csv_target(path)  # it may have been edited meanwhile
        with suppress(VoltakitError):  # without a receipt, the file is only never replaced
            write_to_cache(_receipt(draft), b"")


def _inert(cell: object) -> object:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell).translate(STRAY_CONTROLS)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
