"""A column of dates or times as days since 1970, for those that the user asks for."""

from typing import get_args

from voltakit.arrays import Floats
from voltakit.data.dataset import DateOrder
from voltakit.data.tables.numerals import as_float32, warn_of_strays
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError

_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_PLAIN_DAYS = ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y", "%Y %m")
_DAYS: dict[DateOrder, tuple[str, ...]] = {
    "ymd": _PLAIN_DAYS,
    "dmy": ("%d %m %y", "%d %m %Y", *_PLAIN_DAYS),
    "mdy": ("%m %d %y", "%m %d %Y", *_PLAIN_DAYS),
}


def find_order(sheet: Sheet, place: int) -> DateOrder:
    """The order of day and month under which the most cells are dates."""
    counts = _counts(sheet, place)
    best = max(counts, key=counts.__getitem__)
    if best != "ymd" and counts["dmy"] == counts["mdy"]:
        raise VoltakitError(
            f"The dates in column {sheet.header[place]!r} of {sheet.path} may have the day or the month first. "
            "Write them like 2024-01-31."
        )
    return best


def read_dates(sheet: Sheet, place: int, order: DateOrder) -> Floats:
    counts = _counts(sheet, place)
    if counts[order] < max(counts.values()):
        raise VoltakitError(
            f"The dates in column {sheet.header[place]!r} of {sheet.path} are not in training's order of day and "
            "month. Write them like 2024-01-31."
        )
    cell = sheet.text(place)
    days = sheet.fetch(f"coalesce({_days(cell, order)}, if(is_missing({cell}), 'nan'::DOUBLE, NULL))")
    warn_of_strays(sheet, place, days, "dates")
    return as_float32(days)


def _counts(sheet: Sheet, place: int) -> dict[DateOrder, int]:
    orders = get_args(DateOrder)
    counts = ", ".join(f"count({_days(sheet.text(place), order)})" for order in orders)
    return dict(zip(orders, sheet.query(f"SELECT {counts} FROM cells")[0], strict=True))


def _days(cell: str, order: DateOrder) -> str:
    """SQL. A date that starts with its year, or names its month, reads the same in every order."""
    formats = [day + time for day in _DAYS[order] for time in _TIMES]
    spaced = rf"regexp_replace(trim({cell}), '(\d)(?:st|nd|rd|th)\b|[-/., ]+', '\1 ', 'g')"
    return rf"""coalesce(
        epoch(try_cast(if(regexp_matches({cell}, '^\s*\d{{4}}\D'), {cell}, NULL) AS TIMESTAMP)),
        epoch(try_strptime(regexp_replace({spaced}, ' +', ' ', 'g'), {formats})),
        epoch(try_cast(if(regexp_matches({cell}, '^\s*\d\d?:[\d:.]+$'), {cell}, NULL) AS TIME)),
        epoch(try_strptime(trim({cell}), ['%I:%M %p', '%I:%M:%S %p'])) % 86400
    ) / 86400"""
