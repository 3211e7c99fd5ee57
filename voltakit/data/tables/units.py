"""The unit that a column's numbers are written in: a word such as kg, a currency sign, or a percent sign."""

import logging
import unicodedata
from dataclasses import dataclass

from voltakit.data.tables.cells import SURVEYED_CELLS
from voltakit.data.tables.sheet import Sheet, literal
from voltakit.errors import VoltakitError

logger = logging.getLogger(__name__)

_SCALES = ("%", "k", "mn", "bn")  # beside these, a bare number may be on either scale
_ORDINALS = ("st", "nd", "rd", "th")
_STRAY_SHARE = 0.02
_MOST_CATEGORIES = 20  # "6 months" and "2 years" make good categories while they are few
_MOST_UNITS, _MOST_LETTERS = 6, 3  # more than these are the letters of codes, such as seats


@dataclass(frozen=True)
class _Usage:
    unit: str  # "" for a bare number
    cells: int
    distinct: int
    example: str


def find_unit(sheet: Sheet, place: int) -> str | None:
    """The one unit of a training column. Measurements in several units are refused."""
    usages = _usages(sheet, place)
    cells = sum(usage.cells for usage in usages)
    main = next((usage for usage in usages if usage.unit), None)
    if main is None or main.cells <= _STRAY_SHARE * cells or len(usages) > _MOST_UNITS:
        return None
    if sum(len(usage.unit) == 1 and usage.unit.isalpha() for usage in usages) > _MOST_LETTERS:
        return None
    is_word = not _is_sign(main.unit)
    are_few = sum(usage.distinct for usage in usages) <= _MOST_CATEGORIES
    if is_word and (main.distinct < 2 or (are_few and len(usages) > 1)):  # such as 2, 4, 5more
        return None
    if foreign := _foreign(usages, main.unit):
        raise VoltakitError(
            f"Column {sheet.header[place]!r} of {sheet.path} mixes units, as in {main.example!r} and "
            f"{foreign.example!r}. Write it in one unit, or leave it out with --ignore."
        )
    if is_word:
        bare = next(
            (f", {usage.example!r} too" for usage in usages if _fits(usage.unit, main.unit) and not usage.unit), ""
        )
        report = logger.warning if bare else logger.info
        report("Reading column %r as numbers in the unit of %r%s.", sheet.header[place], main.example, bare)
    return main.unit


def check_unit(sheet: Sheet, place: int, unit: str | None) -> None:
    """Refuse a column whose unit is not that of training."""
    if foreign := _foreign(_usages(sheet, place), unit):
        trained = "plain numbers" if unit is None else f"numbers in {unit!r}"
        raise VoltakitError(
            f"Column {sheet.header[place]!r} of {sheet.path} has {foreign.example!r}, and the model was trained on "
            f"{trained}. Write the column as it was in training."
        )


def cells_in_unit(sheet: Sheet, place: int, unit: str | None) -> str:
    """SQL for a column's text without its unit word. A number in another unit becomes a stray word."""
    cell = sheet.text(place)
    stray = f"'? ' || {cell}"
    if unit is None:
        return f"if(contains({cell}, '%'), {stray}, {cell})"
    is_bare = f"is_missing({cell}) OR plain({cell}) = 0" if needs_unit(unit) else f"unit_of({cell}) = ''"
    other = f"if({is_bare}, {cell}, {stray})"
    if _is_sign(unit):
        return f"if(contains({cell}, {literal(unit)}), {cell}, {other})"
    return f"if(unit_of({cell}) = {literal(unit)}, without_unit({cell}), {other})"


def needs_unit(unit: str | None) -> bool:
    return unit in _SCALES


def _is_sign(unit: str) -> bool:
    return unit == "%" or unicodedata.category(unit[0]) == "Sc"


def _usages(sheet: Sheet, place: int) -> list[_Usage]:
    """How the numbers among the first cells are written, commonest first. Zero is the same in any unit."""
    rows = sheet.query(f"""
        WITH first_cells AS (
            SELECT {sheet.text(place)} AS cell FROM cells WHERE NOT is_missing(cell) LIMIT {SURVEYED_CELLS}
        ), distinct_cells AS (
            SELECT cell, count(*) AS n FROM first_cells GROUP BY cell
        )
        SELECT unit_of(cell) AS unit, sum(n) AS cells, count(*), trim(min(cell)) FROM distinct_cells
        WHERE unit_word(cell) <> '' OR coalesce(with_point(cell), with_comma(cell)) <> 0
        GROUP BY unit ORDER BY cells DESC, unit""")
    return [_Usage(*row) for row in rows if row[0] not in _ORDINALS]


def _foreign(usages: list[_Usage], unit: str | None) -> _Usage | None:
    """The commonest other unit, unless such cells are so few that they pass as strays."""
    others = [usage for usage in usages if not _fits(usage.unit, unit)]
    are_strays = sum(usage.cells for usage in others) <= _STRAY_SHARE * sum(usage.cells for usage in usages)
    return None if are_strays else others[0]


def _fits(written: str, unit: str | None) -> bool:
    if unit is None:
        return written != "%"  # a word after a number is then a stray, and a currency sign changes nothing
    return written == unit or not (written or needs_unit(unit))
