"""Choosing and typing a table's input columns for training."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Floats
from voltakit.data.dataset import Column, Rows
from voltakit.data.limits import MAX_CATEGORIES
from voltakit.data.tables import counters
from voltakit.data.tables.categories import FEWEST_ROWS, describe_categories, infer_categories
from voltakit.data.tables.cells import Survey, survey
from voltakit.data.tables.columns import as_rows
from voltakit.data.tables.dates import find_order, read_dates
from voltakit.data.tables.numerals import Numerals, as_float32, decide_marks, read_plain
from voltakit.data.tables.personal import EMAIL, is_personal
from voltakit.data.tables.sheet import Sheet
from voltakit.data.tables.units import cells_in_unit, find_unit
from voltakit.errors import VoltakitError
from voltakit.wording import listing

logger = logging.getLogger(__name__)

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|row ?(id|number)?|unnamed: \d+|__index_level_\d+__)"
    r"|.*[a-z](Id|ID)"
)
_GLIMPSED_ROWS = 200
_PERSONAL = "personal details"
_DATE = "date or time"
_TOO_RARE = f"no value in {FEWEST_ROWS} rows"

Typed = tuple[Column, Floats]
Reason = str  # why a column is left out


@dataclass(frozen=True)
class _Pending:
    """Numbers that wait for the other columns, which may settle their decimal mark."""

    numerals: Numerals
    unit: str | None = None


def infer_rows(sheet: Sheet, places: Sequence[int], used: Collection[int] = ()) -> Rows:
    """Type the columns at `places`, and leave out those that a model cannot or should not learn from, unless `used`."""
    first_cells = list(zip(*sheet.glimpse(_GLIMPSED_ROWS), strict=True))
    judged = {
        place: _as_asked(sheet, place) if place in used else _judge(sheet, place, first_cells[place])
        for place in places
        if sheet.header[place] or survey(sheet, sheet.text(place)).cells
    }
    pending = {place: each for place, each in judged.items() if isinstance(each, _Pending)}
    marks = decide_marks([each.numerals for each in pending.values()])
    for (place, each), mark in zip(pending.items(), marks, strict=True):
        values = each.numerals.read(mark)
        is_unjudged = each.numerals.plain is None and each.unit is None and place not in used
        reason = _why_not_numbers(_words(sheet.header[place]), values) if is_unjudged else None
        judged[place] = reason or (Column(sheet.header[place], decimal=mark, unit=each.unit), values)

    typed = {place: each for place, each in judged.items() if isinstance(each, tuple)}
    reasons = {place: each for place, each in judged.items() if isinstance(each, str)}
    reasons |= {place: why for place, pair in typed.items() if (why := _why_useless(*pair))}
    _report(sheet, reasons, used, is_any_left=len(reasons) < len(judged))
    kept = [pair for place, pair in typed.items() if place not in reasons]
    for column, _ in kept:
        sheet.find(column.name)  # refuses a name used twice, which could not be matched at prediction
        describe_categories(column, len(sheet))
    return as_rows(sheet, kept)


def _judge(sheet: Sheet, place: int, first_cells: Sequence[str]) -> Typed | _Pending | Reason:
    words = _words(sheet.header[place])
    if not sheet.header[place]:
        return "unnamed"
    if is_personal(words, first_cells):
        return _PERSONAL
    if _is_named_identifier(sheet, place):
        return "identifier"
    if (plain := read_plain(sheet, place)) is not None:
        if reason := _why_not_numbers(words, plain):
            return reason
        if not counters.is_code(sheet, place, words, plain):
            return _Pending(Numerals(sheet, place, sheet.text(place), as_float32(plain)))
    elif written := _written_numbers(sheet, place):
        return written
    found = survey(sheet, sheet.text(place))
    if reason := _why_not_categories(found):
        return reason
    column, values = _categories(sheet, place, found)
    categories = column.categories or ()  # the first cells may all be empty
    return _PERSONAL if is_personal(words, categories) or any(map(EMAIL.search, categories)) else (column, values)


def _as_asked(sheet: Sheet, place: int) -> Typed | _Pending:
    """The best type for a column that must be an input."""
    name, found = sheet.header[place], survey(sheet, sheet.text(place))
    if (plain := read_plain(sheet, place)) is not None:
        words = _words(name)
        if (
            _why_not_numbers(words, plain)
            or _why_not_categories(found)
            or not counters.is_code(sheet, place, words, plain)
        ):
            return _Pending(Numerals(sheet, place, sheet.text(place), as_float32(plain)))
    elif _why_not_categories(found) == _DATE:
        order = find_order(sheet, place)
        return Column(name, date=order), read_dates(sheet, place, order)
    elif written := _written_numbers(sheet, place):
        return written
    return _categories(sheet, place, found)


def _words(name: str) -> str:
    """`createdAt`, `Created_At` and `created at.` alike."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[#№]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_named_identifier(sheet: Sheet, place: int) -> bool:
    """A `store_id` with a few values says something about a row; one with many only names it."""
    if not _IDENTIFIER_NAME.fullmatch(sheet.header[place]):
        return False
    found = survey(sheet, sheet.text(place))
    return found.distinct > min(found.cells / 2, MAX_CATEGORIES)


def _written_numbers(sheet: Sheet, place: int) -> _Pending | None:
    """Numbers where any words are strays, unlike the "5more" of the categories 2, 3, 4, 5more."""
    has_digits = rf"regexp_matches({sheet.text(place)}, '\pN')"
    if not sheet.query(f"SELECT 1 FROM cells WHERE {has_digits} LIMIT 1"):
        return None
    unit = find_unit(sheet, place)
    numerals = Numerals(sheet, place, cells_in_unit(sheet, place, unit))
    found = numerals.survey
    words, distinct_words = found.cells - found.numbers, found.distinct - found.distinct_numbers
    are_words_rare = words < found.numbers and words <= max(2, found.cells / 50)
    holds_numbers = not words or are_words_rare or found.distinct_numbers > max(10, 5 * distinct_words)
    return _Pending(numerals, unit) if holds_numbers else None


def _categories(sheet: Sheet, place: int, found: Survey) -> Typed:
    column, values = infer_categories(sheet, place)
    if found.cells / 2 < found.numbers < found.cells and column.categories:
        logger.warning(
            "Column %r mixes numbers with words like %s, so each value is a category. "
            "To read it as numbers, correct or empty the words.",
            column.name,
            listing(column.categories[-1:]),
        )
    return column, values


def _why_not_numbers(words: str, values: Floats) -> Reason | None:
    if counters.is_timestamp(words, values):
        return _DATE
    return "serial number" if counters.is_serial(words, values) else None


def _why_not_categories(found: Survey) -> Reason | None:
    if found.dates > found.cells / 2:
        return _DATE
    is_varied = found.distinct > max(2 * counters.FEWEST_VALUES, min(found.cells / 2, 10 * MAX_CATEGORIES))
    never_repeats = found.distinct == found.cells >= counters.FEWEST_VALUES
    is_prose = found.sentences > found.cells / 2 and found.distinct > 100
    return "identifier or free text" if is_varied or never_repeats or is_prose else None


def _why_useless(column: Column, values: Floats) -> Reason | None:
    if np.isnan(values).all():
        return _TOO_RARE if column.pooled_share else "empty"
    return "constant" if len(values) > 1 and (values == values[0]).all() else None


def _report(sheet: Sheet, reasons: dict[int, Reason], used: Collection[int], is_any_left: bool) -> None:
    if refused := {place: reasons[place] for place in used if place in reasons}:
        raise VoltakitError(f"There is nothing to learn from {_describe(sheet, refused)}. Take it out of --use.")
    if not is_any_left:
        left_out = f" Left out: {_describe(sheet, reasons)}." if reasons else ""
        raise VoltakitError(
            f"{sheet.path} has no column to learn from.{left_out} Add columns of numbers or categories, "
            "or keep one with --use."
        )
    if reasons:
        logger.info("Left out of %s: %s. To keep a column, pass --use.", sheet.path.name, _describe(sheet, reasons))


def _describe(sheet: Sheet, reasons: dict[int, Reason]) -> str:
    names = defaultdict(list)
    for place, reason in sorted(reasons.items()):
        names[reason].append(sheet.header[place] or f"column {place + 1}")
    return "; ".join(f"{listing(group)} ({reason})" for reason, group in names.items())
