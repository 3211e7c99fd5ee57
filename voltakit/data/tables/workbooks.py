"""The largest sheet of a workbook as rows of text."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import python_calamine as calamine

from voltakit.data.tables.cells import unmistakable
from voltakit.data.tables.extents import Span, check_extents, ods_merges
from voltakit.errors import VoltakitError
from voltakit.wording import counted, first_line

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?[\d.,]+")


def workbook_rows(path: Path, fill_merged: bool) -> list[list[str]]:
    check_extents(path)
    is_ods = path.suffix.lower() == ".ods"
    sheets = sorted(_visible_sheets(path, with_merges=not is_ods), key=lambda sheet: -sheet.height * sheet.width)
    if not sheets:
        return []
    sheet = sheets[0]
    if len(sheets) > 1:
        logger.warning(
            "Read %r, the largest of %s in %s. To use another, save it as a file of its own.",
            sheet.name,
            counted(len(sheets), "sheet"),
            path.name,
        )
    rows = [[_as_text(cell) for cell in row] for row in sheet.to_python()]
    if fill_merged:
        for span in ods_merges(path, sheet.name) if is_ods else sheet.merged_cell_ranges:
            _fill(rows, span, sheet.start or (0, 0))
    return rows


def _visible_sheets(path: Path, with_merges: bool) -> Iterator[calamine.CalamineSheet]:
    try:
        with path.open("rb") as stream:
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
        for about in workbook.sheets_metadata:
            if about.typ == calamine.SheetTypeEnum.WorkSheet and about.visible == calamine.SheetVisibleEnum.Visible:
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=with_merges)
                if sheet.height:
                    yield sheet
    except calamine.CalamineError as error:
        raise VoltakitError(
            f"{path} cannot be read as a workbook ({first_line(error)}). "
            "Save it again as .xlsx with no password, or as CSV."
        ) from error


def _as_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = str(cell).removesuffix(".0")
    return unmistakable(text)


def _fill(rows: list[list[str]], span: Span, origin: tuple[int, int]) -> None:
    """Copy a merged cell to those it covers. A title or heading is not copied across, or it would look like names."""
    (top, left), (bottom, right) = ((row - origin[0], column - origin[1]) for row, column in span)
    if not (0 <= top < len(rows) and 0 <= left < len(rows[top])):
        return
    is_data = right > left and any(_NUMBER.fullmatch(cell) for cell in rows[top][:left] + rows[top][right + 1 :])
    for row in rows[top : bottom + 1]:
        covered = slice(left, (right if is_data else left) + 1)
        row[covered] = [rows[top][left]] * len(row[covered])
