"""Columns of categories: choosing them in training, and finding each cell's place among them."""

import logging

import numpy as np

from voltakit.arrays import Floats, Ints
from voltakit.data.dataset import Column
from voltakit.data.labels import sorted_classes, warn_of_lookalikes
from voltakit.data.limits import MAX_CATEGORIES
from voltakit.data.tables.cells import MISSING
from voltakit.data.tables.sheet import Sheet
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

FEWEST_ROWS = 5  # a category's name ships in the file, and a rarer one could point at a person


def infer_categories(sheet: Sheet, place: int) -> tuple[Column, Floats]:
    name = sheet.header[place]
    spellings, codes = sheet.factorise(place)
    counts = dict(zip(spellings, np.bincount(codes).tolist(), strict=True))
    common = [each for each in spellings if counts[each] >= FEWEST_ROWS and each.lower() not in MISSING]
    if len(common) > MAX_CATEGORIES:
        logger.warning(
            "Column %r has %s categories. The commonest %s are kept and the rest count as missing.",
            name,
            f"{len(common):,}",
            f"{MAX_CATEGORIES:,}",
        )
        common = sorted(common, key=lambda spelling: (-counts[spelling], spelling))[:MAX_CATEGORIES]
    categories = sorted_classes(common)
    indices = _indices(spellings, categories)
    return Column(name, categories, pooled_share=_share(_unseen(spellings, indices), codes)), indices[codes]


def describe_categories(column: Column, rows: int) -> None:
    warn_of_lookalikes(column.categories or (), f"Column {column.name!r}")
    if column.pooled_share:
        logger.info(
            "In column %r, values that fewer than %d rows hold count as missing (%s), so the file will not name them.",
            column.name,
            FEWEST_ROWS,
            counted(round(column.pooled_share * rows), "row"),
        )


def match_categories(sheet: Sheet, place: int, column: Column) -> Floats:
    spellings, codes = sheet.factorise(place)
    indices = _indices(spellings, column.categories or ())
    unseen = _unseen(spellings, indices)
    # Exactly the share that training pooled, and all of it rare, marks the training table read again.
    is_pooled = _share(unseen, codes) == column.pooled_share and (np.bincount(codes)[unseen] < FEWEST_ROWS).all()
    if len(unseen) and not is_pooled:
        logger.warning(
            "Column %r has values %s in training, which count as missing: %s.",
            column.name,
            "that were rare or not seen" if column.pooled_share else "not seen",
            listing(sorted(spellings[index] for index in unseen), 5),
        )
    return indices[codes]


def _unseen(spellings: list[str], indices: Floats) -> Ints:
    return np.flatnonzero(np.isnan(indices) & [spelling.lower() not in MISSING for spelling in spellings])


def _share(chosen: Ints, codes: Ints) -> float:
    return int(np.bincount(codes)[chosen].sum()) / len(codes)


def _indices(spellings: list[str], categories: tuple[str, ...]) -> Floats:
    """Each spelling's place among the categories. TRUE may stand for true, and 2.0 for 2."""
    exact = {category: index for index, category in enumerate(categories)}
    loose: dict[str, float] = {}
    for category, index in exact.items():
        loose[_loosely(category)] = np.nan if _loosely(category) in loose else index
    found = [exact.get(spelling, loose.get(_loosely(spelling), np.nan)) for spelling in spellings]
    return np.array(found, dtype=np.float32)


def _loosely(spelling: str) -> str:
    return spelling.casefold().removesuffix(".0")
