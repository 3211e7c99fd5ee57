"""Finding the header among the lines of a file, and removing the lines that are not rows."""

import logging
from collections.abc import Sequence

import numpy as np

from voltakit.data.tables.cells import is_filled, is_numeric, is_word, looks_like_number
from voltakit.data.tables.delimited import SPLITTING_CURE
from voltakit.data.tables.sheet import Sheet, literal
from voltakit.errors import VoltakitError
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_SEARCHED_ROWS = 100


def take_header(sheet: Sheet, has_header: bool, expected: Sequence[str]) -> None:
    """Name the columns, and number the rows from the line below, empty ones included.

    A line with all the `expected` names is a header, however much it looks like a row.
    """
    blank = (rf"regexp_full_match({sheet.text(place)}, '[\s\pZ\pC]*')" for place in range(sheet.width))
    sheet.drop(sheet.rows_where(" AND ".join(blank)))
    top = [[cell for cell in row if cell is not None] for row in sheet.query(f"FROM cells LIMIT {_SEARCHED_ROWS}")]
    if not top:
        return
    above = _header_row(top) if has_header else _first_row_with(2, top)
    if above:
        logger.info("Skipped %s above the table in %s.", counted(above, "line"), sheet.path.name)
    if len(top[above]) == 1 and any(separator in top[above][0] for separator in ",;|"):
        raise VoltakitError(f"{sheet.path} cannot be split into columns. {SPLITTING_CURE}")
    if has_header:
        _take_names(sheet, top[above], above)
        if len(sheet) and not (expected and set(expected) <= set(sheet.header)):
            _check_header(sheet)
    else:
        sheet.name_columns([f"column_{place + 1}" for place in range(len(top[above]))])
        sheet.drop(np.arange(above))
    _check_row_lengths(sheet)


def _first_row_with(cells: int, top: list[list[str]]) -> int:
    return next((index for index, row in enumerate(top) if _filled(row) >= cells), 0)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _header_row(top: list[list[str]]) -> int:
    """The first well-filled row, or the next where the first only has headings over groups of columns."""
    index = _first_row_with(max(2, max(map(_filled, top)) * 3 // 4), top)
    if len(top) > index + 2:
        upper, lower, data = top[index : index + 3]
        names_more = any(not over.strip() and is_word(under) for over, under in zip(upper[1:], lower[1:], strict=False))
        if names_more and not any(map(looks_like_number, lower)) and any(map(looks_like_number, data)):
            top[index + 1] = [under.strip() or over for over, under in zip(upper, lower, strict=False)]
            return index + 1
    return index


def _take_names(sheet: Sheet, names: list[str], row: int) -> None:
    sheet.name_columns(names)
    sheet.numbers -= sheet.numbers[row]
    sheet.drop(np.arange(row + 1))
    repeats = " AND ".join(f"c{place} = {literal(name)}" for place, name in enumerate(names[:20]))
    sheet.drop(sheet.rows_where(repeats))


def _check_header(sheet: Sheet) -> None:
    if _is_header_a_row(sheet):
        raise VoltakitError(
            f"{sheet.path} seems to have no header: its first line ({listing(sheet.header, 4)}) looks like the rows "
            "below it. Pass --no-header, or add a line that names the columns in words."
        )


def _is_header_a_row(sheet: Sheet) -> bool:
    """Numbers may be names too, such as years or wavelengths, so the columns of text decide where there are any."""
    columns = dict(enumerate(zip(*sheet.glimpse(_SEARCHED_ROWS), strict=True)))
    named = {place: name for place, name in enumerate(sheet.header) if is_filled(name)}
    numeric = {place for place in named if is_numeric(columns[place])}
    if any(is_word(named[place]) for place in numeric) or _counts_up(list(named.values())):
        return False
    text = named.keys() - numeric
    if repeating := [place for place in text if 0 < len(set(columns[place]) - {""}) <= len(columns[place]) / 2]:
        return sum(_name_recurs(sheet, place) for place in repeating) > len(repeating) / 2
    is_alike = (named[place] in columns[place] or any(map(str.isdigit, named[place])) for place in text)
    return bool(numeric) and all(is_alike)


def _counts_up(names: list[str]) -> bool:
    """Whether they are the names that pandas and others give: 0, 1, 2 and so on, or years."""
    starts = (0, 1, *(int(name) for name in names[:1] if len(name) == 4 and name.isdecimal()))
    return any(names == [str(start + place) for place in range(len(names))] for start in starts)


def _name_recurs(sheet: Sheet, place: int) -> bool:
    return bool(len(sheet.rows_where(f"trim(c{place}) = {literal(sheet.header[place])}")))


def _check_row_lengths(sheet: Sheet) -> None:
    named_width = max((place + 1 for place, name in enumerate(sheet.header) if name), default=1)
    beyond = [f"trim(c{place}) <> ''" for place in range(len(sheet.header), sheet.width)]
    if beyond and len(long := sheet.rows_where(" OR ".join(beyond))):
        raise VoltakitError(
            f"Row {sheet.numbers[long[0]]:,} of {sheet.path} has more cells than the header's {len(sheet.header)}. "
            "Put quotes around cells that hold the separator, and give every column a name."
        )
    if named_width > 2 and len(notes := sheet.rows_where("c1 IS NULL")):
        logger.warning("Skipped %s of %s with no separator in them.", counted(len(notes), "line"), sheet.path.name)
        sheet.drop(notes)
    if len(short := sheet.rows_where(f"c{named_width - 1} IS NULL")):
        logger.warning(
            "%s has %s with fewer cells than the header, first row %d. The last cells count as missing; "
            "check that none was lost in between.",
            sheet.path.name,
            counted(len(short), "row"),
            sheet.numbers[short[0]],
        )
