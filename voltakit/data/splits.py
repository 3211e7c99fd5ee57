"""Which rows fit the head, which tune it, which set the thresholds, and which are kept for the test.

Each class's units are put in the order of a hash of their names, and the first so many are drawn. Rows that come or go
therefore change only the roles of the few units at the end of a draw.
"""

import logging
import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from voltakit.arrays import Bools, Floats, Ints, Keys, NamedArrays, Names
from voltakit.data.digests import scramble
from voltakit.data.units import count_units
from voltakit.errors import VoltakitError

logger = logging.getLogger(__name__)

TEN_FOLDS_BELOW = 2000  # rows
LEAST_VALIDATION_PART = 2000  # units; a smaller one joins the training rows
FEWEST_UNITS = 6
WITHHELD_SHARE, WITHHELD_UNITS, WITHHELD_FOLDS = 0.2, (40, 1000), 4


class Role(IntEnum):
    """Runs store these numbers."""

    FIT = 0
    TUNE = 1
    CALIBRATE = 2
    TEST = 3
    UNUSED = 4


@dataclass(frozen=True)
class Shares:
    """How much of the data each role gets."""

    test: float
    held_out: float  # of the rest, for tuning and the thresholds together
    cross_fit_below: int  # units
    most_test_rows: float = math.inf
    held_out_rows: tuple[float, float] = (0, math.inf)


TRAINING = Shares(0.15, 0.16, 8000, most_test_rows=10_000, held_out_rows=(2000, 40_000))
WITH_DISTANCES, CONSTANTS_ONLY = Shares(0.25, 2 / 3, 1500), Shares(0.25, 1, 1000)  # for a model that is trained


@dataclass(frozen=True)
class Split(NamedArrays):
    roles: Ints
    folds: Ints  # where cross-fitted, the fold that holds each FIT row out; otherwise −1

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def rows(self, *roles: Role) -> Ints:
        return np.flatnonzero(np.isin(self.roles, roles))

    def held_out(self) -> Ints:
        """The rows that calibration sees."""
        return np.flatnonzero((self.folds >= 0) | np.isin(self.roles, (Role.TUNE, Role.CALIBRATE)))

    def fitting_rows(self) -> list[Ints]:
        """The rows of the head that ships, then those of each fold's head, which leaves its fold out."""
        fitting = self.rows(Role.FIT)
        return [fitting, *(fitting[self.folds[fitting] != fold] for fold in range(self.fold_count))]


def split_rows(labels: Ints, units: Keys, parts: Names | None, seed: int, shares: Shares = TRAINING) -> Split:
    """Split by class, moving whole units. The user's test rows stay as given; their twins leave training."""
    roles, folds = np.full(len(labels), Role.FIT, np.int8), np.full(len(labels), -1, np.int8)

    def hold_out(given: Bools, role: Role) -> None:
        twins = (roles == Role.FIT) & ~given & np.isin(units, units[given])
        roles[given], roles[twins] = role, Role.UNUSED
        if twins.any():
            logger.warning(
                "Left %d rows out of training: each is a copy of a held-out row or shares its group.", twins.sum()
            )

    def draw(source: Role, role: Role, share: float) -> None:
        if len(rows := np.flatnonzero(roles == source)):
            positions, is_last = _positions(labels[rows], units[rows], salt=len(Role) * seed + role)
            drawn = positions < share
            # Fitting keeps some of each class, unless every drawn unit is the last of one.
            spares = source == Role.FIT and share < 1 and (drawn & ~is_last).any()
            roles[rows[drawn & ~is_last if spares else drawn]] = role

    if parts is not None and (parts == "test").any():
        hold_out(parts == "test", Role.TEST)
    else:
        draw(Role.FIT, Role.TEST, min(shares.test, shares.most_test_rows / len(labels)))
    pool = roles == Role.FIT
    if (unit_count := count_units(units[pool])) < FEWEST_UNITS or len(np.unique(labels[pool])) < 2:
        raise VoltakitError(
            f"Only {unit_count} distinct rows or groups are left to fit on once the test rows are set aside. "
            f"That needs at least {FEWEST_UNITS}, of two classes or more, and 20 a class to work well."
        )

    if parts is not None and count_units(units[(validation := pool & (parts == "val"))]) >= LEAST_VALIDATION_PART:
        hold_out(validation, Role.TUNE)
    elif unit_count >= shares.cross_fit_below:
        draw(Role.FIT, Role.TUNE, np.clip(shares.held_out * pool.sum(), *shares.held_out_rows) / pool.sum())
    draw(Role.TUNE, Role.CALIBRATE, 0.5)
    if not (roles == Role.CALIBRATE).any():
        count = min(unit_count, 10 if pool.sum() < TEN_FOLDS_BELOW else 5)
        folds[pool] = deal_folds(labels[pool], units[pool], count, seed)
    return Split(roles, folds)


def withhold(split: Split, labels: Ints, units: Keys, seed: int) -> Split:
    """For a backbone that learns from the fitting rows: only those that it is kept from may be cross-fitted."""
    if not split.fold_count:
        return split
    pool, folds = split.rows(Role.FIT), np.full_like(split.folds, -1)
    count, (positions, _) = (
        count_units(units[pool]),
        _positions(labels[pool], units[pool], len(Role) * seed + Role.UNUSED),
    )
    share = min(0.5, np.clip(WITHHELD_SHARE * count, *WITHHELD_UNITS) / count)
    rows = pool[positions <= max(share, np.unique(positions)[1])]
    folds[rows] = deal_folds(labels[rows], units[rows], min(WITHHELD_FOLDS, count_units(units[rows])), seed)
    return Split(split.roles, folds)


def deal_folds(labels: Ints, units: Keys, count: int, seed: int) -> Ints:
    return _ranks(labels, units, len(Role) * seed)[0] % count


def _ranks(labels: Ints, units: Keys, salt: int) -> tuple[Ints, Ints]:
    """Order the units by class, and by their hash within one: each row's unit's place, and the class at each place."""
    names, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order, ranks = np.lexsort((scramble(names, salt), labels[first])), np.empty(len(names), np.int64)
    ranks[order] = np.arange(len(names))
    return ranks[unit_of_row], labels[first[order]]


def _positions(labels: Ints, units: Keys, salt: int) -> tuple[Floats, Bools]:
    """A number in [0, 1) for each row, equal within a unit and spread evenly within a class.

    And for each row, whether its unit is the last that holds some class.
    """
    ranks, classes = _ranks(labels, units, salt)
    start, end = (np.searchsorted(classes, classes, side) for side in ("left", "right"))
    positions: Floats = (np.arange(len(classes)) - start + scramble(classes, salt) / 2.0**64) / (end - start)
    last = np.full(labels.max() + 1, -1)
    np.maximum.at(last, labels, ranks)
    return positions[ranks], np.isin(ranks, last)
