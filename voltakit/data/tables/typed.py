"""Tables that keep their column names and types apart from their rows, to the DuckDB table `cells`."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from voltakit.data.limits import MAX_COLUMNS
from voltakit.data.tables.frames import open_frame
from voltakit.data.tables.sheet import literal
from voltakit.errors import VoltakitError
from voltakit.wording import first_line

_NUMBER_TYPES = {"float", "double", "tinyint", "smallint", "integer", "bigint"}
# Every line is looked at, every key is a column, and dates stay as they are written.
_JSON_OPTIONS = """format = 'newline_delimited', records = true, sample_size = -1, hive_partitioning = false,
    map_inference_threshold = -1, field_appearance_threshold = 0, dateformat = 'iso', timestampformat = 'iso'"""


def load_parquet(database: duckdb.DuckDBPyConnection, path: Path, copy: Path) -> list[str]:
    shutil.copyfile(path, copy)
    with _explained(path, "Parquet", "Copy or save it again.", copy):
        return _load(database.read_parquet(str(copy), hive_partitioning=False), path)


def load_json_lines(database: duckdb.DuckDBPyConnection, blocks: Iterable[str], copy: Path, path: Path) -> list[str]:
    with copy.open("w", encoding="utf-8") as target:
        target.writelines(blocks)
    with _explained(path, "JSON Lines", "Write one JSON object on each line.", copy):
        return _load(database.sql(f"FROM read_json({literal(str(copy))}, {_JSON_OPTIONS})"), path)


def load_frame(database: duckdb.DuckDBPyConnection, table: object, path: Path) -> list[str]:
    with _explained(path, "a table", "Give columns of numbers or text.", path):
        relation, names = open_frame(database, table)
        _load(relation, path)
    return names


def check_width(width: int, path: Path) -> None:
    if width > MAX_COLUMNS:
        raise VoltakitError(f"{path} has {width:,} columns and the limit is {MAX_COLUMNS:,}. Remove some.")


def _load(source: duckdb.DuckDBPyRelation, path: Path) -> list[str]:
    check_width(len(source.columns), path)
    cells = (
        f"#{place + 1}{'' if kind.id in _NUMBER_TYPES else _as_text(str(kind))} AS c{place}"
        for place, kind in enumerate(source.types)
    )
    source.project(", ".join(cells)).create("cells")
    return source.columns


def _as_text(kind: str) -> str:
    return " ->> '$'" if kind == "JSON" else "::VARCHAR"


@contextmanager
def _explained(path: Path, form: str, cure: str, copy: Path) -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.IOException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        cause = first_line(error).replace(str(copy), path.name)
        raise VoltakitError(f"{path} cannot be read as {form} ({cause}). {cure}") from error
