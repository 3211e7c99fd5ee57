"""Columns of numbers. Training decides how each is written, and later files are read by that decision."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import duckdb
import numpy as np

from voltakit.arrays import Floats
from voltakit.data.dataset import Column, Mark
from voltakit.data.tables.cells import Survey, survey
from voltakit.data.tables.sheet import Sheet
from voltakit.data.tables.units import cells_in_unit, check_unit, needs_unit
from voltakit.errors import VoltakitError
from voltakit.wording import counted

logger = logging.getLogger(__name__)


@dataclass
class Numerals:
    """A column of numbers whose decimal mark may still be open."""

    sheet: Sheet
    place: int
    cells: str  # SQL for its text
    plain: Floats | None = None  # what `read_plain` gave

    @cached_property
    def survey(self) -> Survey:
        return survey(self.sheet, self.cells)

    @property
    def is_text(self) -> bool:
        return self.sheet.is_text(self.place)

    @property
    def has_commas(self) -> bool:
        return self.plain is None and bool(self.survey.needing_comma or self.survey.ambiguous)

    def read(self, mark: Mark) -> Floats:
        if self.plain is not None and not (mark == "comma" and self.is_text and self.survey.ambiguous):
            return self.plain
        number = f"coalesce(with_{mark}(cell), if(is_missing(cell), 'nan'::DOUBLE, NULL))"
        values = self.sheet.database.sql(f"SELECT {number} AS v FROM (SELECT {self.cells} AS cell FROM cells)")
        found = values.fetchnumpy()["v"]
        warn_of_strays(self.sheet, self.place, found, "numbers")
        return as_float32(found)


def read_plain(sheet: Sheet, place: int) -> Floats | None:
    """The quick way, for a column of nothing but missing cells and numbers as programs write them. Not yet float32."""
    cell = f"c{place}"
    if sheet.is_text(place):
        # The error ends the scan at the first word.
        cell = f"coalesce(plain({cell}), if(NOT is_missing({cell}), error('not a number'), NULL))"
    with suppress(duckdb.InvalidInputException):
        return sheet.fetch(f"coalesce({cell}, 'nan'::DOUBLE)")
    return None


def decide_marks(columns: Sequence[Numerals]) -> list[Mark]:
    """The decimal mark that each column's cells prove, or else that of the other columns."""
    if not any(column.has_commas for column in columns):
        return ["point"] * len(columns)
    # With commas about, a plain-looking 3.750 may be 3750, and a plain 1.5 shows what 1,234 is.
    proven = {column.survey.mark for column in columns if column.is_text and column.survey.mark}
    return [(column.survey.mark or _borrowed_mark(column, proven)) if column.is_text else "point" for column in columns]


def match_numbers(sheet: Sheet, trained: dict[int, Column]) -> dict[int, Floats]:
    """The numbers at these places, read as training read them."""
    columns = [_as_trained(sheet, place, column) for place, column in trained.items()]
    stored = [column.decimal for column in trained.values() if column.decimal]
    marks = _kept_marks(columns, stored) if len(stored) == len(columns) else decide_marks(columns)
    return {column.place: column.read(mark) for column, mark in zip(columns, marks, strict=True)}


def warn_of_strays(sheet: Sheet, place: int, values: Floats, kind: str) -> None:
    if len(strays := np.flatnonzero(np.ma.getmaskarray(values))):
        logger.warning(
            "Column %r of %s holds %s, so %s like %.60r in row %d counted as missing. Correct or empty them.",
            sheet.header[place],
            sheet.path.name,
            kind,
            counted(len(strays), "cell"),
            sheet.cell(place, strays[0]),
            sheet.numbers[strays[0]],
        )


def as_float32(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.ma.filled(values, np.nan).astype(np.float32)


def _borrowed_mark(column: Numerals, proven: set[Mark]) -> Mark:
    ambiguous = column.survey.ambiguous or ""
    if proven == {"comma"} and "." in ambiguous:
        logger.warning(
            "Other columns have decimal commas, so the point of %r in column %r is read as a thousands "
            "separator. If it is not, save every column with the same decimal mark.",
            ambiguous.strip(),
            column.sheet.header[column.place],
        )
    if len(proven) == 1:
        return next(iter(proven))
    if "," in ambiguous:
        raise _ambiguity(column, "Save it with decimal points and no thousands separators.")
    return "point"


def _as_trained(sheet: Sheet, place: int, column: Column) -> Numerals:
    plain = None if needs_unit(column.unit) else read_plain(sheet, place)
    if plain is not None:
        return Numerals(sheet, place, sheet.text(place), as_float32(plain))
    if column.decimal is None:
        return Numerals(sheet, place, sheet.text(place))
    check_unit(sheet, place, column.unit)
    return Numerals(sheet, place, cells_in_unit(sheet, place, column.unit))


def _kept_marks(columns: Sequence[Numerals], stored: list[Mark]) -> list[Mark]:
    """Training's marks, except in a column that proves the other one. A doubtful number beside that is refused."""
    if "comma" not in stored and not any(column.has_commas for column in columns):
        return stored
    marks = [(column.is_text and column.survey.mark) or mark for column, mark in zip(columns, stored, strict=True)]
    abandoned = {old for old, new in zip(stored, marks, strict=True) if old != new}
    for column, mark in zip(columns, stored, strict=True):
        if mark in abandoned and column.is_text and column.survey.ambiguous and not column.survey.mark:
            raise _ambiguity(column, f"Training had decimal {mark}s and this file does not. Save it with them.")
    return marks


def _ambiguity(column: Numerals, cure: str) -> VoltakitError:
    return VoltakitError(
        f"{(column.survey.ambiguous or '').strip()!r} in column {column.sheet.header[column.place]!r} of "
        f"{column.sheet.path} may have a decimal mark or a thousands separator. {cure}"
    )
