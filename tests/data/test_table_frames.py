"""A table in memory gives what its file gives."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from table_making import read

from voltakit.data.dataset import IN_MEMORY
from voltakit.data.reading import AS_SAVED
from voltakit.data.tables.read import read_cells
from voltakit.errors import VoltakitError

COLUMNS = {
    "size": [1.5, None, 0.1, 7.0] * 5,
    "Size": [3, 1, 4, 1] * 5,
    "town": ["Köln", "Bath", None, "Bath"] * 5,
    "paid": [True, False] * 10,
    "label": [0, 1, 1, 0] * 5,
}
KINDS = {
    "dict": dict,
    "arrays": lambda columns: {name: np.array(cells) for name, cells in columns.items()},
    "pandas": lambda columns: pd.DataFrame(columns, index=range(50, 70)).astype({"town": "category"}),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_in_memory_reads_as_its_file_does(tmp_path, kind):
    pl.DataFrame(COLUMNS).write_csv(path := tmp_path / "a.csv")
    given, saved = read(KINDS[kind](COLUMNS)), read(path)
    assert [column.name for column in given.columns] == ["size", "Size", "town", "paid"]
    assert given.columns == saved.columns
    np.testing.assert_array_equal(given.inputs.values, saved.inputs.values)
    assert given.labels.tolist() == saved.labels.tolist()
    assert (given.source, given.inputs.name(2)) == (IN_MEMORY, "<table>:3")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"a": [1, 2], "y": [1]}, "'y' does not have one cell a row"),
        ({"a": 1}, "'a'"),
        ({}, "no columns"),
        (3, "not a table"),
    ],
)
def test_what_is_no_table_is_refused(table, cause):
    with pytest.raises(VoltakitError, match=cause):
        read(table)


def test_cells_are_copied_as_written_for_the_rows_that_are_read(tmp_path):
    (path := tmp_path / "a.csv").write_text("Code,size\n007,1\n,\n12345678901234567890,2\n1.50,3\n,4\n")
    assert read_cells(path, ["code"], AS_SAVED) == {"code": ["007", "12345678901234567890", "1.50", ""]}
    assert read_cells(pl.DataFrame({"n": [2**60 + 1, None]}), ["n"], AS_SAVED) == {"n": [str(2**60 + 1), ""]}
    with pytest.raises(VoltakitError, match=r"for --id\. Did you mean 'Code'"):
        read_cells(path, ["cod"], AS_SAVED)
