"""A CSV, spreadsheet or Parquet file to the DuckDB table `cells`, with columns c0, c1 and so on."""

import csv
import logging
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import duckdb

from voltakit.data.limits import MAX_COLUMNS
from voltakit.data.suffixes import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from voltakit.errors import VoltakitError
from voltakit.wording import counted, first_line

logger = logging.getLogger(__name__)

SPLITTING_CURE = "Look for a quote that is never closed or a row with too many cells, or save it again as CSV."
# In order of trust. Left to rank encodings itself, the library takes short UTF-8 for a code page.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
# DuckDB drops all that follows an unclosed quote without a word, so a last line of ours shows if it did.
_END_MARK = "\x02"
_BLOCK = 1 << 23
_NUMBER_TYPES = {"float", "double", "tinyint", "smallint", "integer", "bigint"}
_CSV_OPTIONS = """header = false, all_varchar = true, comment = '', quote = '"', hive_partitioning = false"""
# DuckDB's sniffer copes with a title, or with uneven rows, but not with both in one setting.
_SNIFFER_SETTINGS = [
    "ignore_errors = false",
    *(f"ignore_errors = true, skip = {lines}" for lines in (0, 2, 8)),
]


def load_cells(database: duckdb.DuckDBPyConnection, path: Path, scratch: Path) -> list[str] | None:
    """Fill `cells`, and return the column names where the format keeps them apart from the rows.

    Of a text file every line is kept. An empty cell is '', so NULL marks a line that ended early.
    """
    # DuckDB takes a path as a pattern, so it only ever sees a copy with a plain name.
    copy = scratch / "table"
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            shutil.copyfile(path, copy)
            source = database.read_parquet(str(copy), hive_partitioning=False)
            load_typed(source, path)
            return source.columns
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            dialect = _Dialect(",", '"', _copy_workbook(path, copy))
        else:
            _copy_text(path, copy)
            dialect = _sniff(database, copy)
        _load_csv(database, copy, dialect, path)
    except (duckdb.OutOfMemoryException, duckdb.IOException):
        raise
    except duckdb.Error as error:
        raise VoltakitError(f"{path} {_explain(error, path, copy)}") from error
    return None


class _Dialect(NamedTuple):
    separator: str
    escape: str
    width: int


def _sniff(database: duckdb.DuckDBPyConnection, copy: Path) -> _Dialect:
    for setting in _SNIFFER_SETTINGS:
        with suppress(duckdb.InvalidInputException):
            [(separator, escape, width)] = database.execute(
                f"SELECT Delimiter, Escape, len(Columns) FROM sniff_csv(?, {_CSV_OPTIONS}, {setting})",
                [str(copy)],
            ).fetchall()
            if width > 1:
                return _Dialect(separator, "\\" if escape == "\\" else '"', width)
    return _Dialect("\t", '"', 1)


def _load_csv(database: duckdb.DuckDBPyConnection, copy: Path, dialect: _Dialect, path: Path) -> None:
    _check_width(dialect.width, path)
    with copy.open("a", encoding="utf-8", newline="") as text:
        text.write(f"\n{_END_MARK}\n")
    # The spare column takes the end of a row that is too long, which is then reported.
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(dialect.width + 1))
    database.execute(
        f"""CREATE TABLE cells AS FROM read_csv(?, delim = ?, escape = ?, columns = {{{columns}}},
        {_CSV_OPTIONS}, auto_detect = false, nullstr = chr(1), null_padding = true, parallel = false)""",
        [str(copy), dialect.separator, dialect.escape],
    )
    if not database.execute("DELETE FROM cells WHERE c0 = ?", [_END_MARK]).fetchall()[0][0]:
        raise VoltakitError(f"{path} has a quote that is never closed. Close or remove it.")


def load_typed(source: duckdb.DuckDBPyRelation, path: Path) -> None:
    _check_width(len(source.columns), path)
    cells = (
        f"#{place + 1}{'' if kind.id in _NUMBER_TYPES else '::VARCHAR'} AS c{place}"
        for place, kind in enumerate(source.types)
    )
    source.project(", ".join(cells)).create("cells")


def _check_width(width: int, path: Path) -> None:
    if width > MAX_COLUMNS:
        raise VoltakitError(f"{path} has {width:,} columns and the limit is {MAX_COLUMNS:,}. Remove some.")


def _copy_text(path: Path, copy: Path) -> None:
    """Rewrite the file as UTF-8 with one kind of line end."""
    encoding = next((found for found in map(_encoding_of, _telling_blocks(path)) if found != "utf_8"), "utf_8")
    try:
        with path.open(encoding=encoding) as text, copy.open("w", encoding="utf-8", newline="") as target:
            while chunk := text.read(_BLOCK):
                if "\0" in chunk:
                    raise UnicodeError("binary content")
                target.write(chunk.removeprefix("\ufeff"))
    except UnicodeError as error:
        raise VoltakitError(
            f"{path} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. Save it as CSV UTF-8."
        ) from error
    if encoding == "cp1252":
        logger.warning("Read %s as Windows-1252. If its letters look wrong, save it as CSV UTF-8.", path.name)


def _telling_blocks(path: Path) -> Iterator[bytes]:
    """The blocks that are not plain ASCII, each run on to the end of a character. The whole may not fit in memory."""
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK):
            if not block.isascii():
                rest = list(takewhile(lambda word: not word.isascii(), iter(partial(stream.read, 4), b"")))
                yield b"".join([block, *rest])


def _encoding_of(block: bytes) -> str:
    import charset_normalizer  # plain ASCII never waits for it

    fitting = charset_normalizer.from_bytes(
        block, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return min((match.encoding for match in fitting), key=_ENCODINGS.index, default="utf_8")


def _copy_workbook(path: Path, copy: Path) -> int:
    """Rewrite the workbook's largest sheet as CSV, and return its width."""
    import python_calamine as calamine

    try:
        with path.open("rb") as stream:
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in workbook.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet and sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
    except calamine.CalamineError as error:
        raise VoltakitError(
            f"{path} cannot be read as a workbook ({first_line(error)}). "
            "Save it again as .xlsx with no password, or as CSV."
        ) from error
    sheets = sorted((sheet for sheet in sheets if sheet.height), key=lambda sheet: -sheet.height * sheet.width)
    if len(sheets) > 1:
        logger.warning(
            "Read %r, the largest of %s in %s. To use another, save it as a file of its own.",
            sheets[0].name,
            counted(len(sheets), "sheet"),
            path.name,
        )
    with copy.open("w", encoding="utf-8", newline="") as target:
        rows = sheets[0].to_python() if sheets else []
        csv.writer(target, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(map(_as_text, row) for row in rows)
    return max(map(len, rows), default=1)


def _as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _explain(error: duckdb.Error, path: Path, copy: Path) -> str:
    cause = first_line(error).replace(str(copy), path.name)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return f"cannot be read as Parquet ({cause}). Copy or save it again."
    line = re.search(r"Error on Line: (\d+)", cause)
    where = f" at line {line[1]}" if line else ""
    return f"cannot be split into columns{where}. {SPLITTING_CURE}"
