"""A table in memory as a DuckDB relation: pandas, Polars, Arrow or a dict of columns. None of them is imported."""

from collections.abc import Mapping
from numbers import Real
from types import SimpleNamespace
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from voltakit.data.tables.cells import unmistakable
from voltakit.errors import VoltakitError
from voltakit.wording import listing


def open_frame(database: duckdb.DuckDBPyConnection, table: Any) -> tuple[duckdb.DuckDBPyRelation, list[str]]:
    """The table's rows and its own column names, since DuckDB renames those that differ only in letter case."""
    if isinstance(table, Mapping):
        names, rows = list(table), _arrays(table)
    elif hasattr(table, "iloc") and hasattr(table, "columns"):  # pandas needs pyarrow to give an Arrow stream
        names, rows = list(table.columns), table.set_axis([f"c{place}" for place in range(table.shape[1])], axis=1)
    elif hasattr(table, "__arrow_c_stream__"):  # alone, or DuckDB would ask for pyarrow to read Polars
        names = list(getattr(table, "column_names", None) or getattr(table, "columns", ()))
        rows = SimpleNamespace(__arrow_c_stream__=table.__arrow_c_stream__)
    else:
        raise VoltakitError(
            f"A {type(table).__name__} is not a table. Give a pandas, Polars or Arrow table, or a dict of columns."
        )
    database.register("given", rows)
    relation = database.table("given")
    return relation, [str(name) for name in names or relation.columns]


def _arrays(columns: Mapping[Any, Any]) -> Any:
    arrays = [_array(cells) for cells in columns.values()]
    if not arrays:
        raise VoltakitError("The table has no columns. Give a dict of column names and their cells.")
    odd = [
        name for name, array in zip(columns, arrays, strict=True) if array.ndim != 1 or array.shape != arrays[0].shape
    ]
    if odd:
        raise VoltakitError(f"Column {listing(odd[:1])} does not have one cell a row. Give lists of equal length.")
    return {f"c{place}": array for place, array in enumerate(arrays)}


def _array(cells: Any) -> NDArray[Any]:
    """Numbers as they are and anything else as text, so that no type is guessed from a sample."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iufb":
        return np.ascontiguousarray(cells) if cells.ndim else cells
    objects = np.array(cells, dtype=object)
    kinds = set(map(type, objects.ravel())) - {type(None)}
    if any(issubclass(kind, float | np.floating) for kind in kinds) and all(issubclass(kind, Real) for kind in kinds):
        return objects.astype(np.float64)
    return np.array([_text(cell) for cell in objects.ravel()], dtype=object).reshape(objects.shape)


def _text(cell: object) -> str:
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else unmistakable(str(cell).removesuffix(".0"))
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    return "" if cell is None else str(cell)
