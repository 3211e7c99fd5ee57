"""Units: the rows that tell nothing new about one another, such as copies of a photo or the visits of a patient.

A unit stays on one side of every split, and counts once in every guarantee. It is named by a hash of its content or
its group, and not by its place, so it keeps its name when other rows come or go.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Floats, Ints, Keys, Names
from voltakit.data.digests import name_keys, numbered
from voltakit.data.photos.copies import components
from voltakit.storage.spool import Stored, pieces

logger = logging.getLogger(__name__)

NATURAL_SHARE = 0.1  # of all possible rows: a table that holds so many repeats by nature, not by copying


def find_units(keys: Keys, groups: Names | None = None, alike: Sequence[NDArray[Any]] = ()) -> Keys:
    """Name each row's unit. It holds the rows of equal key, group or value in any of `alike`, and chains of those."""
    if groups is not None:
        keys, alike = keyed_by_name(keys, groups), [keys, *alike]
    if not alike:
        return keys
    firsts = [first_alike(values) for values in (keys, *alike)]
    units = components(len(keys), np.tile(np.arange(len(keys)), len(firsts)), np.concatenate(firsts))
    least = np.full(len(keys), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, units, keys)
    return least[units]


def keyed_by_name(keys: Keys, names: Names) -> Keys:
    """A row with a name takes that name's hash for its key."""
    distinct, places = np.unique(names, return_inverse=True)
    return np.where(names == "", keys, name_keys(distinct.tolist())[places])


def first_alike(values: NDArray[Any]) -> Ints:
    """For each row, the first that has its value."""
    _, first, places = np.unique(values, return_index=True, return_inverse=True)
    return first[places]


def unit_weights(units: Keys | Ints) -> Floats:
    """Each row's share of its unit. They add up to the number of units."""
    _, places, sizes = np.unique(units, return_inverse=True, return_counts=True)
    return 1 / sizes[places]


def count_units(units: Keys | Ints) -> int:
    return len(np.unique(units, return_counts=True)[1])  # with counts NumPy sorts, which is quicker than its hashing


def observations(keys: Keys, table: Stored) -> Keys:
    """The keys of a table's rows, with repeats told apart where its columns allow so few rows that they must occur."""
    distinct = count_units(keys)
    if len(keys) < 2 * distinct:
        return keys
    seen = list(table[:0].T)
    for piece in pieces(table):
        seen = list(map(np.union1d, seen, table[piece].T))
        if math.prod(map(len, seen)) > distinct / NATURAL_SHARE:
            return keys
    logger.info("The columns allow few distinct rows, so repeats are taken as separate observations.")
    return numbered(keys)
