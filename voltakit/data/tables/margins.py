"""Rows at the edges of a table that are not data: units below the header, and totals and notes at the end."""

import logging
import math
import re

import numpy as np

from voltakit.arrays import Ints
from voltakit.data.tables.cells import is_filled, is_numeric, is_word, looks_like_number
from voltakit.data.tables.sheet import Sheet, literal
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_GLIMPSED_ROWS = 100
_EDGE_ROWS = 6
_FEWEST_ROWS = 4  # in fewer, nothing sets a row apart from the rest
_COMPARED_COLUMNS = 6
_SUMS = r"(sub-? ?)?totals?|totale?|totaal|sum|summe|summa|somme|gesamt(summe|ergebnis)?|итого|всего|合計|合计|总计"
_TOTAL = re.compile(rf"(?i)(\w+ )?({_SUMS})([ :(].*)?")
_PLAIN_TOTAL = re.compile(rf"(?i)(grand |overall )?({_SUMS})\W*")  # unlike "Total knee", which may be a category
_SUBTOTAL = r"(?i)\s*(sub-? ?total.*|total .+|.+ total)\s*"
_STATISTIC = re.compile(r"(?i)(mean|average|avg|median|min(imum)?|max(imum)?|std|stdev|count|overall)\W*")
_NO_UNIT = re.compile(r"(?i)unknown|tb[acd]|pending|error|#.+|not .+")


def drop_margins(sheet: Sheet) -> None:
    if len(sheet) < _FEWEST_ROWS:
        return
    top = sheet.glimpse(_GLIMPSED_ROWS)
    numeric = [place for place, cells in enumerate(zip(*top[1:], strict=True)) if is_numeric(cells)]
    units = 0
    while len(top) - units >= _FEWEST_ROWS and _holds_units(top[units], top[units + 1 :], numeric):
        units += 1
    _drop(sheet, np.arange(units), "units or descriptions")
    _drop(sheet, _summary_rows(sheet, top[units:], numeric), "totals or notes")


def _drop(sheet: Sheet, rows: Ints, kind: str) -> None:
    if len(rows):
        cells = [cell for cell in sheet.glimpse(1, rows[0])[0] if cell]
        logger.warning(
            "Skipped %s of %s in %s, first row %d: %s.",
            counted(len(rows), "row"),
            kind,
            sheet.path.name,
            sheet.numbers[rows[0]],
            listing(cells, 4),
        )
        sheet.drop(rows)


def _holds_units(row: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether it has words where all other rows have numbers, and nothing in common with them."""
    if any(looks_like_number(row[place]) or _NO_UNIT.fullmatch(row[place]) for place in numeric):
        return False
    recurs = any(is_filled(cell) and cell == other[place] for place, cell in enumerate(row) for other in below)
    return not recurs and any(is_word(row[place]) for place in numeric)


def _summary_rows(sheet: Sheet, top: list[list[str]], numeric: list[int]) -> Ints:
    """The last rows for as long as they sum up or annotate, a total in the first row, and the subtotals of either."""
    found: dict[int, list[str]] = {}
    start = max(_FEWEST_ROWS - 1, len(sheet) - _EDGE_ROWS)
    for index, row in reversed(list(enumerate(sheet.glimpse(_EDGE_ROWS, start), start))):
        if not (_is_note(row) or _is_named_summary(sheet, row) or _adds_up(sheet, row, top[:index], numeric)):
            break
        found[index] = row
    if any(map(_TOTAL.fullmatch, top[0])) and _adds_up(sheet, top[0], top[1:], numeric):
        found[0] = top[0]
    places = {place for row in found.values() for place, cell in enumerate(row) if _TOTAL.fullmatch(cell)}
    return np.unique(np.concatenate([np.array(list(found), np.int64), *(_subtotals(sheet, each) for each in places)]))


def _subtotals(sheet: Sheet, place: int) -> Ints:
    """A name that recurs, such as "Total loss", is a category."""
    rows = sheet.rows_where(f"regexp_full_match({sheet.text(place)}, '{_SUBTOTAL}')")
    cells = np.char.lower(np.char.strip(sheet.fetch(sheet.text(place))[rows].astype(str)))
    _, alike, counts = np.unique(cells, return_inverse=True, return_counts=True)
    return np.compress((counts[alike] == 1) | np.char.startswith(cells, "sub"), rows)


def _is_note(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    return len(row) > 2 and len(filled) == 1 and (": " in filled[0] or len(filled[0].split()) > 3)


def _is_named_summary(sheet: Sheet, row: list[str]) -> bool:
    """A word such as "total" or "average" may be a category too, but then other rows have it."""
    for place, cell in enumerate(row):
        fewest_rows = 10 if _PLAIN_TOTAL.fullmatch(cell) else 50 if _STATISTIC.fullmatch(cell) else math.inf
        if len(sheet) >= fewest_rows and not any(map(is_word, row[:place] + row[place + 1 :])):
            alike = sheet.rows_where(f"lower(trim({sheet.text(place)})) = lower({literal(cell)})")
            return len(alike) == 1 or cell.lower().startswith("sub")
    return False


def _adds_up(sheet: Sheet, row: list[str], others: list[list[str]], numeric: list[int]) -> bool:
    """Whether most of its numbers are the sums of their columns, whatever the row is called."""
    places = [place for place in numeric if looks_like_number(row[place])][:_COMPARED_COLUMNS]
    # A total stands out from the rows that it sums, and that spares most tables the sums.
    stands_out = any(_size(row[place]) > 2 * max(_size(other[place]) for other in others) > 0 for place in places)
    if not (any(map(_TOTAL.fullmatch, row)) or (stands_out and len(sheet) >= 10)):
        return False
    return sum(_is_sum(sheet, place, row[place]) for place in places) > len(places) / 2


def _size(cell: str) -> int:
    """Roughly, under any decimal mark."""
    whole = re.search(r"\d{1,30}([,. ]\d{3}\b)*", cell)
    return int(re.sub(r"\D", "", whole[0])) if whole else 0


def _is_sum(sheet: Sheet, place: int, cell: str) -> bool:
    readings = [(f"with_{mark}({literal(cell)})", f"with_{mark}({sheet.text(place)})") for mark in ("point", "comma")]
    tests = " OR ".join(f"abs(sum({every}) - 2 * {own}) < 0.002 * abs({own})" for own, every in readings)
    return bool(sheet.query(f"SELECT {tests} FROM cells")[0][0])
