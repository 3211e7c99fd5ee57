"""Which rows fit the head, which tune it, which set the thresholds, and which are kept for the test."""

import logging
import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from voltakit.arrays import Bools, Digests, Floats, Ints, Names
from voltakit.errors import VoltakitError
from voltakit.storage.spool import Stored, pieces

logger = logging.getLogger(__name__)

TEST_SHARE, MAX_TEST_ROWS = 0.15, 10_000
CROSS_FIT_BELOW = 8000  # rows
TEN_FOLDS_BELOW = 2000
HELD_OUT_SHARE, MIN_HELD_OUT, MAX_HELD_OUT = 0.08, 1000, 20_000  # for tuning, and again for thresholds
FEWEST_UNITS = 6
NATURAL_SHARE = 0.1  # of all possible rows: a table that holds so many repeats by nature, not by copying


class Role(IntEnum):
    """Runs store these numbers."""

    FIT = 0
    TUNE = 1
    CALIBRATE = 2
    TEST = 3
    UNUSED = 4


@dataclass(frozen=True)
class Split:
    roles: Ints
    folds: Ints  # where cross-fitted, the fold that holds each FIT row out; otherwise −1

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def rows(self, role: Role) -> Ints:
        return np.flatnonzero(self.roles == role)

    def take(self, rows: Ints) -> "Split":
        return Split(self.roles[rows], self.folds[rows])

    def held_out(self) -> Ints:
        """The rows that calibration sees."""
        return np.flatnonzero((self.folds >= 0) | np.isin(self.roles, (Role.TUNE, Role.CALIBRATE)))


def find_identities(contents: Digests, table: Stored | None) -> Ints:
    """Number the rows so that copies of one input share a number."""
    _, first, identities = np.unique(contents, return_index=True, return_inverse=True)
    if table is not None and len(identities) >= 2 * len(first) and _allows_at_most(table, len(first) / NATURAL_SHARE):
        logger.info("The columns allow few distinct rows, so repeats are taken as separate observations.")
        return np.arange(len(identities))
    return identities


def _allows_at_most(table: Stored, rows: float) -> bool:
    """Whether the values that its columns hold combine into no more rows than these."""
    seen = list(table[:0].T)
    for piece in pieces(table):
        seen = list(map(np.union1d, seen, table[piece].T))
        if math.prod(map(len, seen)) > rows:
            return False
    return True


def find_units(identities: Digests | Ints, groups: Names | None) -> Ints:
    """Number the sets of rows that must stay together: duplicates, groups, and chains of the two."""
    units = np.unique(identities, return_inverse=True)[1]
    if groups is None:
        return units
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = len(units)
    group_nodes = rows + np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(rows, bool), (units, group_nodes)), shape=(2 * rows, 2 * rows))
    return np.unique(connected_components(links, directed=False)[1][units], return_inverse=True)[1]


def split_rows(labels: Ints, units: Ints, parts: Names | None, seed: int) -> Split:
    """Split by class, moving whole units. The user's test rows stay as given; their twins leave training."""
    rng = np.random.default_rng(seed)
    roles = np.full(len(labels), Role.FIT, np.int8)
    folds = np.full(len(labels), -1, np.int8)

    def hold_out(given: Bools, role: Role) -> None:
        twins = (roles == Role.FIT) & ~given & np.isin(units, units[given])
        roles[given], roles[twins] = role, Role.UNUSED
        if twins.any():
            logger.warning(
                "Left %d rows out of training: each repeats a held-out row or shares its group.", twins.sum()
            )

    def draw(source: Role, role: Role, share: float) -> None:
        rows = np.flatnonzero(roles == source)
        positions, spared = _positions(labels[rows], units[rows], rng)
        drawn = positions < share
        # Fitting keeps some of each class, unless every drawn unit is the last of one.
        roles[rows[drawn & ~spared if source == Role.FIT and (drawn & ~spared).any() else drawn]] = role

    if parts is not None and (parts == "test").any():
        hold_out(parts == "test", Role.TEST)
    else:
        draw(Role.FIT, Role.TEST, min(TEST_SHARE, MAX_TEST_ROWS / len(labels)))

    pool = roles == Role.FIT
    unit_count = np.count_nonzero(np.bincount(units[pool]))
    if unit_count < FEWEST_UNITS or len(np.unique(labels[pool])) < 2:
        raise VoltakitError(
            f"Only {unit_count} distinct rows or groups are left to train on once the test rows are set aside. "
            f"Training needs at least {FEWEST_UNITS}, of two classes or more, and 20 a class to work well."
        )
    if parts is not None and (validation := pool & (parts == "val")).sum() >= 2 * MIN_HELD_OUT:
        hold_out(validation, Role.TUNE)
    elif unit_count >= CROSS_FIT_BELOW:
        held = np.clip(HELD_OUT_SHARE * pool.sum(), MIN_HELD_OUT, MAX_HELD_OUT)
        draw(Role.FIT, Role.TUNE, 2 * held / pool.sum())
    draw(Role.TUNE, Role.CALIBRATE, 0.5)
    if not (roles == Role.CALIBRATE).any():
        roles[roles == Role.TUNE] = Role.FIT
        pool = roles == Role.FIT
        count = min(unit_count, 10 if pool.sum() < TEN_FOLDS_BELOW else 5)
        folds[pool] = unit_ranks(labels[pool], units[pool], rng) % count
    return Split(roles, folds)


def unit_ranks(labels: Ints, units: Ints, rng: np.random.Generator) -> Ints:
    """For each row, its unit's place when units are ordered by class, and at random within one."""
    first = first_rows(units)
    present = np.flatnonzero(first < len(units))
    order = np.lexsort((rng.random(len(present)), labels[first[present]]))
    ranks = np.zeros_like(first)
    ranks[present[order]] = np.arange(len(present))
    return ranks[units]


def first_rows(numbers: Ints) -> Ints:
    """For each number from 0 up, the first row that holds it, or else the count of rows. It needs no sort."""
    first = np.full(numbers.max(initial=-1) + 1, len(numbers))
    np.minimum.at(first, numbers, np.arange(len(numbers)))
    return first


def _positions(labels: Ints, units: Ints, rng: np.random.Generator) -> tuple[Floats, Bools]:
    """A number in [0, 1) for each row, equal within a unit and spread evenly within a class.

    And for each row, whether its unit is the last that holds some class.
    """
    if not len(labels):
        return np.zeros(0), np.zeros(0, bool)
    ranks = unit_ranks(labels, units, rng)
    unit_labels = labels[first_rows(ranks)]
    start, end = (np.searchsorted(unit_labels, unit_labels, side) for side in ("left", "right"))
    offsets = rng.random(labels.max() + 1)[unit_labels]
    positions: Floats = (np.arange(len(unit_labels)) - start + offsets) / (end - start)
    last = np.full(labels.max() + 1, -1)
    np.maximum.at(last, labels, ranks)
    return positions[ranks], np.isin(ranks, last)
