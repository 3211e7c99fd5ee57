"""Text with a separator between its cells, to the DuckDB table `cells` with one row for each line.

An empty cell is '', so NULL marks a line that ended early.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from voltakit.data.tables.typed import check_width
from voltakit.errors import VoltakitError

SPLITTING_CURE = "Look for a quote that is never closed or a row with too many cells, or save it again as CSV."
# DuckDB skips empty lines, which row numbers count, so they are given this to hold.
EMPTY_LINE = "\x1a"
# DuckDB drops all that follows an unclosed quote without a word, so a last line of ours shows if it did.
_END_MARK = "\x02"
_COMPARED_LINES = 20
_CSV_OPTIONS = """header = false, all_varchar = true, comment = '', quote = '"', hive_partitioning = false"""
# DuckDB's sniffer copes with a title, or with uneven rows, but not with both in one setting.
_SNIFFER_SETTINGS = [
    "ignore_errors = false",
    *(f"ignore_errors = true, skip = {lines}" for lines in (0, 2, 8)),
]


class _Dialect(NamedTuple):
    separator: str
    escape: str
    width: int


def load_text(database: duckdb.DuckDBPyConnection, blocks: Iterable[str], copy: Path, path: Path) -> None:
    blocks = iter(blocks)
    start = next(blocks, "")
    copy.write_text(start, "utf-8", newline="")
    dialect = _sniff(database, copy, start)
    with copy.open("w", encoding="utf-8", newline="") as target:
        target.write(_with_empty_lines_held(start))
        target.writelines(map(_with_empty_lines_held, blocks))
    _load(database, copy, dialect, path)


def load_rows(database: duckdb.DuckDBPyConnection, rows: Iterable[Sequence[str]], copy: Path, path: Path) -> None:
    width = 1
    with copy.open("w", encoding="utf-8", newline="") as target:
        writer = csv.writer(target, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in rows:
            writer.writerow(row)
            width = max(width, len(row))
    _load(database, copy, _Dialect(",", '"', width), path)


def _with_empty_lines_held(block: str) -> str:
    block = re.sub(r"\n\n+", lambda lines: EMPTY_LINE.join(lines[0]), block)
    return EMPTY_LINE + block if block.startswith("\n") else block


def _sniff(database: duckdb.DuckDBPyConnection, copy: Path, start: str) -> _Dialect:
    # In a short file the sniffer takes decimal commas for separators, even where another splits every line alike.
    lines = [re.sub(r'"[^"]*"', "", line) for line in start.split("\n", _COMPARED_LINES)[:_COMPARED_LINES] if line]
    even = [each for each in ";\t" if len({line.count(each) for line in lines}) == 1 and each in lines[0]]
    for setting in [*(f"delim = '{each}'" for each in even), *_SNIFFER_SETTINGS]:
        with suppress(duckdb.InvalidInputException):
            [(separator, escape, width)] = database.execute(
                f"SELECT Delimiter, Escape, len(Columns) FROM sniff_csv(?, {_CSV_OPTIONS}, {setting})",
                [str(copy)],
            ).fetchall()
            if width > 1:
                return _Dialect(separator, "\\" if escape == "\\" else '"', width)
    return _Dialect("\t", '"', 1)


def _load(database: duckdb.DuckDBPyConnection, copy: Path, dialect: _Dialect, path: Path) -> None:
    check_width(dialect.width, path)
    with copy.open("a", encoding="utf-8", newline="") as text:
        text.write(f"\n{_END_MARK}\n")
    # The spare column takes the end of a row that is too long, which is then reported.
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(dialect.width + 1))
    try:
        database.execute(
            f"""CREATE TABLE cells AS FROM read_csv(?, delim = ?, escape = ?, columns = {{{columns}}},
            {_CSV_OPTIONS}, auto_detect = false, nullstr = chr(1), null_padding = true, parallel = false)""",
            [str(copy), dialect.separator, dialect.escape],
        )
    except (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError) as error:
        line = re.search(r"Error on Line: (\d+)", str(error))
        where = f" at line {line[1]}" if line else ""
        raise VoltakitError(f"{path} cannot be split into columns{where}. {SPLITTING_CURE}") from error
    if not database.execute("DELETE FROM cells WHERE c0 = ?", [_END_MARK]).fetchall()[0][0]:
        raise VoltakitError(f"{path} has a quote that is never closed. Close or remove it.")
