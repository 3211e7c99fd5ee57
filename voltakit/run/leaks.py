"""Columns that give the label away, such as one that is filled in only after the outcome is known."""

import logging

import numpy as np

from voltakit.arrays import Floats, Ints
from voltakit.data.splits import Role
from voltakit.run.plan import Plan
from voltakit.wording import listing

logger = logging.getLogger(__name__)

FEWEST_ROWS, MOST_ROWS = 30, 4000
MOST_ERRORS = 0.01  # of those that guessing would make


def warn_of_leaks(plan: Plan) -> None:
    if not plan.columns or plan.features is None:
        return
    rng = np.random.default_rng(0)
    rows = rng.permutation(plan.split.rows(Role.FIT))[:MOST_ROWS]
    rows = rng.permutation(rows[np.unique(plan.units[rows], return_index=True)[1]])  # copies would vouch for each other
    values, labels = plan.features[rows], plan.labels[rows]
    if names := [column.name for column, cells in zip(plan.columns, values.T, strict=True) if _decides(cells, labels)]:
        logger.warning(
            "The label can be read off %s alone. If that is not known when you predict, leave it out with --ignore.",
            listing(names),
        )


def _decides(cells: Floats, labels: Ints) -> bool:
    """Whether neighbours in this column's order nearly always share their class."""
    order, shares = np.argsort(cells, kind="stable"), np.bincount(labels) / len(labels)
    by_chance = len(labels) * (1 - shares @ shares)
    cells, labels = np.nan_to_num(cells[order], nan=np.inf), labels[order]
    tied = cells[1:] == cells[:-1]
    alone = ~np.append(tied, False) & ~np.append(False, tied)
    # The class may change between two values that each have several rows, and once between any two classes.
    errors = ((labels[1:] != labels[:-1]) & (tied | alone[1:] | alone[:-1])).sum()
    borders = np.count_nonzero(shares) - 1 if alone.any() else 0
    return bool(by_chance >= FEWEST_ROWS / 2 + 3 * borders and errors - borders <= MOST_ERRORS * by_chance)
