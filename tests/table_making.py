"""Small tables in which `size` alone decides the label, and a short way to read them."""

import csv

import numpy as np

from voltakit.data.reading import Reading
from voltakit.data.tables.read import read_table

COUNT = 120
_RNG = np.random.default_rng(0)
SIZES, OTHERS = _RNG.normal(50, 10, COUNT).round(1).tolist(), _RNG.normal(size=COUNT).round(2).tolist()
LABELS = ["big" if size > 50 else "small" for size in SIZES]
HEADER = ["size", "other", "label"]
ROWS = [list(row) for row in zip(SIZES, OTHERS, LABELS, strict=True)]


def save(path, rows, **options):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, **options).writerows(rows)
    return path


def save_with(path, name, cells):
    """The clean table with one more column in front, whose cells repeat if they are few."""
    cells = list(cells)
    return save(path, [[name, *HEADER], *([cells[index % len(cells)], *row] for index, row in enumerate(ROWS))])


def read(source, label=None, columns=None, labelled=None, **reading):
    labelled = columns is None if labelled is None else labelled
    return read_table(source, label=label, group=None, columns=columns, labelled=labelled, reading=Reading(**reading))


def names(dataset):
    return [column.name for column in dataset.columns]


def assert_clean(dataset):
    np.testing.assert_array_equal(dataset.inputs.values, np.array([SIZES, OTHERS], np.float32).T)
    assert dataset.labels.tolist() == LABELS
