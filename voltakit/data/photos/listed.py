"""Photos that a table names."""

import logging
import os
from collections.abc import Sequence

from voltakit.data.dataset import Images
from voltakit.data.photos.images import ImageFiles
from voltakit.data.reading import Reading
from voltakit.data.suffixes import IMAGE_SUFFIXES, suffix_of
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError

logger = logging.getLogger(__name__)

_ROWS_SEARCHED_FOR_PATHS = 100


def listed_photos(sheet: Sheet, places: Sequence[int], reading: Reading) -> Images | None:
    """The photos that one of these columns names, or None for a plain table."""
    first_cells = list(zip(*sheet.query(f"FROM cells LIMIT {_ROWS_SEARCHED_FOR_PATHS}"), strict=True))
    listed = {place: names for place in places if (names := _image_names(first_cells[place]))}
    for place, names in listed.items():
        if any(os.path.isfile(_locate(sheet, name)) for name in names):  # noqa: PTH113 - never raises
            logger.info("Reading the images that column %r names.", sheet.header[place])
            paths = [_locate(sheet, cell) for cell in sheet.fetch(sheet.text(place))]
            return ImageFiles(paths, str(sheet.path))
    if listed:
        place, names = next(iter(listed.items()))
        raise VoltakitError(
            f"Column {sheet.header[place]!r} of {sheet.path} names images that are not there, such as "
            f"{_locate(sheet, names[0])}. Make the paths relative to the table, "
            "or remove the column to learn from the others."
        )
    return None


def _image_names(cells: Sequence[object]) -> list[str]:
    """The cells that name image files, if most filled ones do."""
    filled = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip()]
    names = [cell for cell in filled if suffix_of(cell) in IMAGE_SUFFIXES]
    return names if len(names) > len(filled) / 2 else []


def _locate(sheet: Sheet, cell: str) -> str:
    return str(sheet.path.parent / cell.strip().replace("\\", "/"))
