"""Photos that a table names, by path, file name or id."""

import logging
import os
import re
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from voltakit.arguments import user_path
from voltakit.data.dataset import IN_MEMORY, Images
from voltakit.data.parts import PHOTO_WORDS, words_of
from voltakit.data.photos.images import ImageFiles
from voltakit.data.photos.nearby import closest, is_named_for_photos, locate, photo_folders_in, sample_photos
from voltakit.data.reading import Reading
from voltakit.data.suffixes import IMAGE_SUFFIXES, UNSUPPORTED_PHOTO_SUFFIXES, suffix_of
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError
from voltakit.wording import listing

logger = logging.getLogger(__name__)

_FIRST_ROWS = 100
_MOST_CANDIDATES = 5
_ROWS_TRIED = 50_000  # before a column of millions is fetched whole
_ID_WORDS = {"id", "name", "file", "filename", "fname", "path", "filepath", "no", "index", "key", "url", "uid"}
_PHOTO_COLUMN = re.compile(rf"({'|'.join(_ID_WORDS)}| )*({'|'.join(PHOTO_WORDS)})({'|'.join(_ID_WORDS)}| )*")
_TABLE_FOLDER = re.compile(r"(annotation|label|meta|metadata|csv|split|list|table)s?", re.IGNORECASE)
_FRACTION = re.compile(r"-.*|\d*[.,]\d+")
# A photo itself, as text: base64, raw bytes, Hugging Face's struct, or Pillow's object.
_PHOTO_CONTENT = re.compile(
    r"data:image/|/9j/|iVBORw0KGgo|<PIL\.|.{0,14}(\\xff\\xd8|\\x89PNG)|\{'bytes'.*\.(jpe?g|png)'?\}", re.IGNORECASE
)


class _Sign(IntEnum):
    """Why a column may name photos, the surest first."""

    SUFFIX = 0
    HEADER = 1
    TEXT_IDS = 2
    NUMBERS = 3


class _Candidate(NamedTuple):
    sign: _Sign
    is_unnamed: bool  # as an id
    place: int
    first: list[str]


def listed_photos(sheet: Sheet, places: Sequence[int], reading: Reading) -> Images | None:
    """The photos that one of these columns names, or None for a plain table."""
    overruled = {sheet.find(name) for name in (*reading.ignore, *reading.use)}
    candidates = _candidates(sheet, [place for place in places if place not in overruled])
    roots = _roots(sheet, reading, is_sure=bool(candidates) and candidates[0].sign <= _Sign.HEADER)
    if len(named := [sheet.header[each.place] for each in candidates if each.sign == _Sign.SUFFIX]) > 1:
        logger.warning("Columns %s all name photos, and one is read. Pass --ignore for the others.", listing(named))
    for column in candidates:
        if column.sign == _Sign.SUFFIX and any(os.path.isfile(roots[0] / cell) for cell in column.first):  # noqa: PTH113
            return _photos(sheet, column, [str(roots[0] / cell) for cell in _cells(sheet, column.place)])

    sample, told = sample_photos(roots) if candidates else [], reading.images is not None
    for column in candidates if sample else ():
        cells = _cells(sheet, column.place, _ROWS_TRIED)
        found = locate(cells, sample, sheet.path, roots, told=told)
        if _points_at_photos(sheet, column, found, told=told, is_alone=len(places) == 1):
            if len(cells) < len(sheet):
                found = locate(cells := _cells(sheet, column.place), sample, sheet.path, roots, told=told)
            folder, pairs = Path(next(filter(None, found))[0]).parent, zip(cells, found, strict=True)
            return _photos(sheet, column, [closest(cell, each) if each else str(folder / cell) for cell, each in pairs])

    if candidates and candidates[0].sign <= _Sign.HEADER:
        name = sheet.header[candidates[0].place]
        raise VoltakitError(
            f"Column {name!r} of {sheet.path} names photos that are not in {os.path.abspath(roots[0])}, such as "  # noqa: PTH100
            f"{listing(candidates[0].first[:1])}. Name their folder with --images, or make the paths relative to "
            f"the table. To learn from the other columns, pass --ignore {name!r}."
        )
    if told:
        raise VoltakitError(f"No column of {sheet.path} names the photos in {roots[0]}. Check --images.")
    return None


def _candidates(sheet: Sheet, places: Sequence[int]) -> list[_Candidate]:
    candidates = []
    rows = sheet.query(f"SELECT {', '.join(map(sheet.text, places))} FROM cells LIMIT {_FIRST_ROWS}") if places else []
    for place, cells in zip(places, zip(*rows, strict=True), strict=False):
        filled, name = [_as_path(cell) for cell in cells if cell.strip()], sheet.header[place]
        if any(_PHOTO_CONTENT.match(cell.strip()) for cell in cells[:10]):
            raise VoltakitError(
                f"Column {name!r} of {sheet.path} holds photos in a form that is not read. Save them as files or as "
                f"bytes in a Parquet file. To learn from the other columns, pass --ignore {name!r}."
            )
        if (sign := _sign(name, filled)) is not None:
            candidates.append(_Candidate(sign, not _ID_WORDS.intersection(words_of(name)), place, filled))
    return sorted(candidates)[:_MOST_CANDIDATES]


def _sign(name: str, cells: list[str]) -> _Sign | None:
    suffixes = IMAGE_SUFFIXES | UNSUPPORTED_PHOTO_SUFFIXES
    if (
        sum(suffix_of(cell.partition("?")[0]) in suffixes or suffix_of(cell) in suffixes for cell in cells)
        > len(cells) / 2
    ):
        return _Sign.SUFFIX
    if len(set(cells)) <= len(cells) / 2 or all(_FRACTION.fullmatch(cell) for cell in cells[:3]):
        return None
    if _PHOTO_COLUMN.fullmatch(" ".join(words_of(name))):
        return _Sign.HEADER
    if not all(cell.isdigit() for cell in cells):
        return _Sign.TEXT_IDS
    return _Sign.NUMBERS if len(set(cells)) > 0.9 * len(cells) else None


def _roots(sheet: Sheet, reading: Reading, *, is_sure: bool) -> list[Path]:
    """The folders to look in. Paths start from the first."""
    if reading.images is not None:
        if not (folder := user_path(reading.images).absolute()).is_dir():
            raise VoltakitError(f"{reading.images} is not a folder. Give --images the folder that holds the photos.")
        return [folder]
    if str(sheet.path) == IN_MEMORY:
        return [Path.cwd()] if is_sure else []
    folder = sheet.path.parent
    looks_beside = is_sure or _TABLE_FOLDER.fullmatch(folder.name)
    beside = photo_folders_in(folder.absolute().parent) if looks_beside else []
    return [folder, *(each for each in beside if each != folder.absolute())]


def _points_at_photos(sheet: Sheet, column: _Candidate, found: list[list[str]], *, told: bool, is_alone: bool) -> bool:
    """Any table has row numbers and any folder may have `1.png`, so numbers need more proof than names."""
    photos, name = [each[0] for each in found if each], sheet.header[column.place]
    if not photos or column.sign <= _Sign.HEADER:
        return bool(photos)
    share, folder = len(photos) / len(found), Path(photos[0]).parent
    if share >= 0.5 and (told or is_alone or column.sign == _Sign.TEXT_IDS):
        return True
    cure = f"To learn from the photos, pass --images {folder}; from the other columns, --ignore {name!r}."
    if share >= 0.9 and not column.is_unnamed:
        if is_named_for_photos(folder.name):
            return True
        raise VoltakitError(f"The numbers in column {name!r} of {sheet.path} may name photos. {cure}")
    if share >= 0.5 or column.sign == _Sign.TEXT_IDS:
        if told:
            return True
        logger.warning("%.0f%% of column %r matches photos, which are not used. %s", 100 * share, name, cure)
    return False


def _photos(sheet: Sheet, column: _Candidate, paths: list[str]) -> ImageFiles:
    logger.info("Reading the images that column %r names.", sheet.header[column.place])
    return ImageFiles(paths, str(sheet.path))


def _cells(sheet: Sheet, place: int, most: int | None = None) -> list[str]:
    return [_as_path(cell) for cell in sheet.fetch(sheet.text(place))[:most]]


def _as_path(cell: str) -> str:
    return cell.strip().replace("\\", "/")
