"""Columns of a table as float32, under the decimal mark that the table uses."""

import logging
from contextlib import suppress

import duckdb
import numpy as np

from voltakit.arrays import Floats
from voltakit.data.tables.cells import Mark, Survey, survey
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError
from voltakit.wording import counted

logger = logging.getLogger(__name__)


def read_plain(sheet: Sheet, place: int) -> Floats | None:
    """The quick way, for a column of nothing but missing cells and numbers as programs write them."""
    cell = f"c{place}"
    if sheet.is_text(place):
        # The error ends the scan at the first word.
        cell = f"coalesce(plain({cell}), if(NOT is_missing({cell}), error('not a number'), NULL))"
    with suppress(duckdb.InvalidInputException):
        return _as_float32(sheet.fetch(f"coalesce({cell}, 'nan'::DOUBLE)"))
    return None


def read_numbers(sheet: Sheet, plain: dict[int, Floats], written: dict[int, Survey]) -> dict[int, Floats]:
    """Every numeric column by place: those that `read_plain` gave, and those written in other ways."""
    surveys = dict(written)
    if any(found.needing_comma or found.ambiguous for found in written.values()):
        # With commas about, a plain-looking 3.750 may be 3750, and a plain 1.5 shows what 1,234 is.
        surveys |= {place: survey(sheet, place) for place in plain if sheet.is_text(place)}
    proven = {found.mark for found in surveys.values() if found.mark}
    columns = dict(plain)
    for place, found in surveys.items():
        mark = found.mark or _borrowed_mark(sheet, place, found.ambiguous, proven)
        if place in written or (mark == "comma" and found.ambiguous):
            columns[place] = _read_written(sheet, place, mark)
    return columns


def _borrowed_mark(sheet: Sheet, place: int, ambiguous: str | None, proven: set[Mark]) -> Mark:
    if proven == {"comma"} and ambiguous and "." in ambiguous:
        logger.warning(
            "Other columns have decimal commas, so the point of %r in column %r is read as a thousands "
            "separator. If it is not, save every column with the same decimal mark.",
            ambiguous.strip(),
            sheet.header[place],
        )
    if len(proven) == 1:
        return next(iter(proven))
    if ambiguous and "," in ambiguous:
        raise VoltakitError(
            f"{ambiguous.strip()!r} in column {sheet.header[place]!r} of {sheet.path} may have a decimal "
            "comma or a thousands separator. Save it with decimal points and no thousands separators."
        )
    return "point"


def _read_written(sheet: Sheet, place: int, mark: Mark) -> Floats:
    cell = sheet.text(place)
    values = sheet.fetch(f"coalesce(with_{mark}({cell}), if(is_missing({cell}), 'nan'::DOUBLE, NULL))")
    strays = np.flatnonzero(np.ma.getmaskarray(values))
    if len(strays):
        logger.warning(
            "Column %r of %s holds numbers, so %s like %.60r in row %d counted as missing. Correct or empty them.",
            sheet.header[place],
            sheet.path.name,
            counted(len(strays), "cell"),
            sheet.cell(place, strays[0]),
            sheet.numbers[strays[0]],
        )
    return _as_float32(np.ma.filled(values, np.nan))


def _as_float32(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)
