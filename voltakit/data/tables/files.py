"""Opening a table of any format as a `Sheet`, and ending cleanly when the disk is full or the user interrupts."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from voltakit.data.dataset import IN_MEMORY, Column
from voltakit.data.limits import MAX_COLUMNS
from voltakit.data.reading import AS_SAVED, Reading
from voltakit.data.suffixes import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from voltakit.data.tables.arff import arff_rows
from voltakit.data.tables.cells import define_macros
from voltakit.data.tables.delimited import load_rows, load_text
from voltakit.data.tables.header import take_header
from voltakit.data.tables.margins import drop_margins
from voltakit.data.tables.scratch import ROOM_CURE, scratch_file, temporary_folder
from voltakit.data.tables.sheet import Sheet
from voltakit.data.tables.text import read_blocks
from voltakit.data.tables.typed import load_frame, load_json_lines, load_parquet
from voltakit.errors import VoltakitError


@contextmanager
def open_sheet(
    source: object, reading: Reading = AS_SAVED, columns: Sequence[Column] | None = None, training: bool = False
) -> Iterator[Sheet]:
    """`source` is the `Path` of a file, a pandas, Polars or Arrow table, or a dict of columns.

    `columns` are those of the model that it is read for. A table in memory keeps every row unless it is read for
    `training`, since its answers are matched to it by position.
    """
    # A model of format 1 took the cells under a merged one as missing, and its run knows its rows by their values.
    fill_merged = not columns or any(each != Column(each.name, each.categories) for each in columns)
    path = source if isinstance(source, Path) else Path(IN_MEMORY)
    with _open_database(path) as database:
        names = (
            _load_file(database, path, reading, fill_merged) if path is source else load_frame(database, source, path)
        )
        sheet = Sheet(database, path, names or [])
        if names is None:
            take_header(sheet, reading.header or format_of(path) == ".arff", [each.name for each in columns or ()])
        if not len(sheet):
            raise VoltakitError(
                f"{path} has no rows. It needs a line of column names and the data below it, or else --no-header."
            )
        if training or path is source:
            drop_margins(sheet)
        yield sheet


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _load_file(
    database: duckdb.DuckDBPyConnection, path: Path, reading: Reading, fill_merged: bool
) -> list[str] | None:
    """Fill `cells`, and return the column names where the format keeps them apart from the rows."""
    suffix, blocks = format_of(path), read_blocks(path, reading.encoding)
    with scratch_file(path) as copy:
        if suffix in PARQUET_SUFFIXES:
            return load_parquet(database, path, copy)
        if suffix in (".jsonl", ".ndjson"):
            return load_json_lines(database, blocks, copy, path)
        if suffix in WORKBOOK_SUFFIXES:
            from voltakit.data.tables.workbooks import workbook_rows  # here, since a device may lack calamine

            load_rows(database, workbook_rows(path, fill_merged), copy, path)
        elif suffix == ".arff":
            load_rows(database, arff_rows(blocks, path), copy, path)
        else:
            load_text(database, blocks, copy, path)
    return None


@contextmanager
def _open_database(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "memory_limit": "1GB",
        # DuckDB makes this folder only when a table passes the limit, and removes it again.
        "temp_directory": str(temporary_folder() / f"voltakit-{uuid.uuid4().hex}"),
    }
    with duckdb.connect(config=settings) as database:
        try:
            database.execute("SET enable_progress_bar = false")
            define_macros(database)
            yield database
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise VoltakitError(
                f"{path} is too large for the space in {temporary_folder()}. {ROOM_CURE} "
                f"Keep it within {MAX_COLUMNS:,} columns."
            ) from error
        except (RuntimeError, duckdb.InterruptException) as error:
            if "interrupted" not in str(error).lower():  # DuckDB swallows the signal's own exception
                raise
            database.interrupt()
            raise KeyboardInterrupt from None
