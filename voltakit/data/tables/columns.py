"""Matching a table to a trained model's columns."""

import numpy as np

from voltakit.arrays import Floats
from voltakit.data.dataset import Column, Rows
from voltakit.data.tables.categories import match_categories
from voltakit.data.tables.dates import read_dates
from voltakit.data.tables.numerals import match_numbers
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError
from voltakit.storage.spool import assemble
from voltakit.wording import counted, listing


def match_rows(sheet: Sheet, columns: tuple[Column, ...]) -> Rows:
    """Read a trained model's columns, by name and typed as they were in training."""
    by_place = {place: column for column in columns if (place := sheet.find(column.name)) is not None}
    if len(by_place) < len(columns):
        absent = [column.name for column in columns if column not in by_place.values()]
        raise VoltakitError(
            f"{sheet.path} lacks {counted(len(absent), 'column')} that the model needs: {listing(absent)}. "
            f"{sheet.suggest(absent[0])} Rename or add what is missing; its cells may be empty."
        )
    numeric = {place: column for place, column in by_place.items() if column.categories is None and not column.date}
    values = match_numbers(sheet, numeric)
    for place, column in by_place.items():
        if column.date:
            values[place] = read_dates(sheet, place, column.date)
        elif column.categories is not None:
            values[place] = match_categories(sheet, place, column)
    return as_rows(sheet, [(column, values[place]) for place, column in by_place.items()])


def as_rows(sheet: Sheet, typed: list[tuple[Column, Floats]]) -> Rows:
    columns, values = zip(*typed, strict=True)
    table = assemble((len(sheet), len(columns)), np.float32, lambda rows: np.stack([v[rows] for v in values], 1))
    return Rows(table, columns, str(sheet.path), sheet.numbers)
