"""Where a workbook's cells lie, found before its reader sets memory aside for every place between them."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from voltakit.data.limits import MAX_SPARSE_CELLS
from voltakit.errors import VoltakitError

Span = tuple[tuple[int, int], tuple[int, int]]  # the first and last row and column, from 0

_LEAST_FILLED_SHARE = 0.05
_FILLED_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def check_extents(path: Path) -> None:
    # Whatever is no sound zip of XML is left to the reader, which reads or explains it.
    with suppress(zipfile.BadZipFile, zlib.error, ElementTree.ParseError), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                _check(*_xlsx_extent(archive.open(name)), path)
            elif name == "content.xml":
                for extent in _ods_extents(archive.open(name)):
                    _check(*extent, path)


def ods_merges(path: Path, sheet: str) -> Iterator[Span]:
    with suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError), zipfile.ZipFile(path) as archive:
        for name, ((row, column), _), cell in _ods_cells(archive.open("content.xml")):
            rows, columns = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
            if name == sheet and rows * columns > 1:
                yield (row, column), (row + rows - 1, column + columns - 1)


def _check(rows: int, columns: int, filled: int, path: Path) -> None:
    if rows * columns > max(MAX_SPARSE_CELLS, filled / _LEAST_FILLED_SHARE):
        raise VoltakitError(
            f"{path} has a stray cell far from its table: a sheet reaches row {rows:,} and column {columns:,} with "
            f"only {filled:,} cells filled. Delete the stray cell, or copy the table to a new file."
        )


def _xlsx_extent(xml: IO[bytes]) -> tuple[int, int, int]:
    rows, letters, filled, rest = 0, set[bytes](), 0, b""
    while block := xml.read(1 << 20):
        whole_rows, _, rest = (rest + block).rpartition(b"row>")
        if cells := _FILLED_XLSX_CELL.findall(whole_rows):
            rows, filled = max(rows, int(cells[-1][1])), filled + len(cells)
            letters.update(column for column, _ in cells)
    columns = (sum((letter - 64) * 26**power for power, letter in enumerate(reversed(name))) for name in letters)
    return rows, max(columns, default=0), filled


def _ods_extents(xml: IO[bytes]) -> list[tuple[int, int, int]]:
    extents: dict[str, tuple[int, int, int]] = defaultdict(lambda: (0, 0, 0))
    for name, ((top, left), (bottom, right)), _ in _ods_cells(xml):
        _, columns, filled = extents[name]
        extents[name] = bottom + 1, max(columns, right + 1), filled + (bottom - top + 1) * (right - left + 1)
    return list(extents.values())


def _ods_cells(xml: IO[bytes]) -> Iterator[tuple[str, Span, ElementTree.Element]]:
    """Each filled cell with its sheet, and the places over which it is repeated."""
    sheet, top = "", 0
    for event, element in ElementTree.iterparse(xml, ("start", "end")):
        if (event, element.tag) == ("start", f"{_ODS}table"):
            sheet, top = element.get(f"{_ODS}name", ""), 0
        elif (event, element.tag) == ("end", f"{_ODS}table-row"):
            left, rows = 0, _count(element, "rows-repeated")
            for cell in element:
                columns = _count(cell, "columns-repeated")
                if any(key.endswith("}value-type") for key in cell.attrib):
                    yield sheet, ((top, left), (top + rows - 1, left + columns - 1)), cell
                left += columns
            top += rows
            element.clear()


def _count(element: ElementTree.Element, what: str) -> int:
    count = element.get(f"{_ODS}number-{what}", "")
    return int(count) if count.isdecimal() else 1
