"""Numbers that measure nothing: timestamps, serial numbers and codes."""

import re

import numpy as np

from voltakit.arrays import Floats
from voltakit.data.tables.sheet import Sheet

FEWEST_VALUES = 10  # fewer than this may all differ, or count up, by chance

# Each pattern is for a column's name in lower-case words.
_DATE_NAME = re.compile(
    r"(.* )?(\w*(?<!candi)(?<!vali)date|datetime|dt|datum|fecha|dob|birthday"
    r"|created|updated|modified)( .*)?|.* (at|on)|day"
)
_TIME_NAME = re.compile(r"(.* )?(\w*time|ts|t|epoch|unix|utc|when|start|end|since|seen|login|month|period)( .*)?")
_SERIAL_WORDS = r"no|nr|num|number|nummer|serial|seq|sequence|key|ref|reference|#|№"
_SERIAL_NAME = re.compile(
    rf"(s ?|sl |sr |serial )?({_SERIAL_WORDS})|sn|index|idx|row|record|case|sample|obs|entry|line"
)
_NUMBERED_NAME = re.compile(rf".* ({_SERIAL_WORDS})|order|invoice|ticket|account|customer|patient|subject|item")
_MEASURE_NAME = re.compile(
    r"(.* )?(age|year|size|length|width|height|depth|area|volume|weight|mass|price|cost|amount|income|salary|revenue"
    r"|balance|population|count|score|dose|temp|temperature|pressure|speed|distance|duration|frequency|bytes"
    r"|elapsed|latency|total|sales|spent)s?( .*)?"
)
_POSTCODE_NAME = re.compile(
    r"(.* )?((zip|post|postal|pin) ?code|zip|postal|code postal|plz|postleitzahl|cep|fips)( 5)?"
)
_CODE_NAME = re.compile(r"(.* )?(code|sku|acct|(account|acct|acc) ?(no|nr|num|number|id))|account")
_YEAR = 365.25 * 86400
_FLOAT32_WHOLE = 2**24  # past this, float32 merges neighbouring whole numbers


def is_timestamp(words: str, values: Floats) -> bool:
    known = values[values > 0]  # 0 and -1 often stand for "never"
    if not len(known):
        return False
    if re.search(r"time ?stamp( \w{1,3})?$", words) and len(np.unique(known)) > 1:
        return True
    low, high = known.min(), known.max()
    if _MEASURE_NAME.fullmatch(words) and not re.search(r"(?<! to) (date|at)$", words):
        return False
    is_dated = bool(_DATE_NAME.fullmatch(words))
    is_timed = is_dated or bool(_TIME_NAME.fullmatch(words))
    if is_dated and 10_000 <= low <= high <= 80_000:  # a spreadsheet's days since 1900
        return True
    if not is_timed and (_CODE_NAME.fullmatch(words) or len(known) < FEWEST_VALUES):
        return False
    return _is_calendar(known, is_timed) or any(_is_unix(known, scale, is_timed) for scale in (1, 1e3, 1e6, 1e9))


def is_serial(words: str, values: Floats) -> bool:
    """Whole numbers that hardly repeat, and either count along the rows or have a name that says so."""
    known = values[np.isfinite(values)]
    if len(known) < FEWEST_VALUES or not _are_whole(known):
        return False
    steps = np.diff(known)
    if known[0] in (0, 1) and (steps == 1).all():
        return True
    is_ordered = max((steps > 0).mean(), (steps < 0).mean()) >= 0.9
    is_named = _SERIAL_NAME.fullmatch(words) or _NUMBERED_NAME.fullmatch(words)
    if not (is_ordered or is_named) or _MEASURE_NAME.fullmatch(words):
        return False
    repeats = len(known) - len(np.unique(known))
    if repeats > 0.1 * len(known):
        return False
    # Measurements that lie this close together would repeat, even in a table that is sorted by them.
    expected_repeats = len(known) ** 2 / 2 / (np.ptp(known) + 1)
    if is_named:
        is_long = _have_one_length(known) and known.min() >= 100_000
        return bool(_SERIAL_NAME.fullmatch(words) or expected_repeats > 3 * (repeats + 1) or is_long)
    return bool((not repeats and (abs(steps) == 1).mean() >= 0.5) or expected_repeats > 10 * (repeats + 1))


def is_code(sheet: Sheet, place: int, words: str, values: Floats) -> bool:
    """Whether the numbers are names of things, such as postcodes and accounts, with no order to learn from."""
    known = values[~np.isnan(values)]
    if not len(known) or not _are_whole(known) or known.min() < 0 or _MEASURE_NAME.fullmatch(words):
        return False
    if _POSTCODE_NAME.fullmatch(words):
        return True
    if _CODE_NAME.fullmatch(words) and (_have_one_length(known) or len(np.unique(known)) <= len(known) / 5):
        return True
    if known.min() >= _FLOAT32_WHOLE and _have_one_length(known) and (known % 100).any():
        distinct = np.unique(known)
        is_blurred = len(np.unique(distinct.astype(np.float32))) <= 0.75 * len(distinct)
        return bool(is_blurred or len(distinct) <= len(known) / 5 or known.min() >= 1e12)
    is_padded = f"starts_with(c{place}, '0') AND length(c{place}) >= 5 AND NOT contains(c{place}, '.')"
    return sheet.is_text(place) and known.max() >= 100 and bool(len(sheet.rows_where(is_padded)))


def _is_unix(known: Floats, scale: float, is_named: bool) -> bool:
    low, high = known.min() / scale, known.max() / scale
    if is_named:
        return bool(low >= 1e8 and 9e8 <= high <= 4.2e9)
    return bool(1e9 <= low <= high <= 2.2e9 and high - low < 15 * _YEAR and len(np.unique(known)) > len(known) / 5)


def _is_calendar(known: Floats, is_named: bool) -> bool:
    """Whether all are yyyymmdd with or without a time after it, or yyyymm under a telling name."""
    digits = len(f"{known[0]:.0f}")
    if digits not in (8, 10, 12, 14) and not (is_named and digits == 6):
        return False
    days = known * 100 + 1 if digits == 6 else known // 10 ** (digits - 8)
    parts = ((days // 10_000, 1900, 2100), (days // 100 % 100, 1, 12), (days % 100, 1, 31))
    return _are_whole(known) and all(low <= part.min() and part.max() <= high for part, low, high in parts)


def _are_whole(known: Floats) -> bool:
    return bool(np.isfinite(known).all() and (known == np.rint(known)).all())


def _have_one_length(known: Floats) -> bool:
    return len(f"{known.min():.0f}") == len(f"{known.max():.0f}")
