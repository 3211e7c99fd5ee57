"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from voltakit.errors import VoltakitError
from voltakit.storage.writing import check_replaceable, first_bytes, staged

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
_SIGNED_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def check_csv_target(path: Path, first_columns: Sequence[str]) -> None:
    """Our CSV replaces an earlier one that began with these columns, and nothing else."""
    if path.suffix.lower() != ".csv":
        raise VoltakitError(f"--csv takes the name of a file that ends in .csv, unlike {path}.")
    start = ",".join(first_columns).encode()
    check_replaceable(path, lambda earlier: first_bytes(earlier, len(start)) == start)


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV, whole or not at all. Text that would start a formula gets a leading apostrophe."""
    with (
        staged(Path(path)) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as stream,
    ):
        writer = csv.writer(stream)
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
