"""The unknown and conformal thresholds, as order statistics of held-out scores."""

import math
from fractions import Fraction

import numpy as np

from voltakit.arrays import Floats, Ints, Keys
from voltakit.data.units import count_units, unit_weights

UNBOUNDED = float(np.finfo(np.float32).max)  # stands for infinity, which JSON cannot hold


def conformal_quantile(scores: Floats, level: float, units: Keys | None = None, margin: float = 0) -> float:
    """The ⌈(n+1)·level⌉-th smallest score: a new exchangeable one stays at or under it that often.

    With `units`, n counts those and each row weighs its share of one, which keeps the promise for a row of a new unit.
    `margin` raises the level, but only as far as the largest score.
    """
    order = np.argsort(scores)
    reached = np.cumsum(np.ones(len(scores)) if units is None else unit_weights(units)[order])
    ranks = (round(reached.max(initial=0)) + 1) * np.array([level, level + margin])
    least, raised = reached.searchsorted(ranks - 1e-6)  # in floats, 100 × 0.07 is above 7
    value = float(scores[order[min(raised, len(scores) - 1)]]) if least < len(scores) else math.inf
    return value if math.isfinite(value) else UNBOUNDED


def units_needed(level: float) -> int:
    """The fewest held-out units that give a bounded threshold."""
    exact = Fraction(str(level))
    return math.ceil(exact / (1 - exact))


def conformal_thresholds(
    set_scores: Floats, labels: Ints, units: Keys, coverage: float, per_class: bool, margin: float = 0
) -> Floats:
    """One threshold for each class, from the [N, K] scores of held-out rows."""
    classes = set_scores.shape[1]
    of_truth = set_scores[np.arange(len(labels)), labels]
    if not per_class:
        return np.full(classes, conformal_quantile(of_truth, coverage, units, margin), np.float32)
    thresholds = np.empty(classes, np.float32)
    for group in class_groups(labels, units, classes, units_needed(coverage)):
        rows = np.isin(labels, group)
        threshold = conformal_quantile(of_truth[rows], coverage, units[rows], margin)
        if threshold == UNBOUNDED:  # too few even together, and a class in every set would tell nothing
            threshold = max(conformal_quantile(of_truth, coverage, units, margin), of_truth[rows].max(initial=0))
        thresholds[group] = threshold
    return thresholds


def class_groups(labels: Ints, units: Keys, classes: int, needed: int) -> list[Ints]:
    """Each class alone, apart from those with fewer units than that, which are pooled in a last group."""
    is_rare = units_by_class(labels, units, classes) < needed
    return [*np.flatnonzero(~is_rare)[:, None], *filter(len, [np.flatnonzero(is_rare)])]


def units_by_class(labels: Ints, units: Keys, classes: int) -> Ints:
    return np.array([count_units(units[labels == number]) for number in range(classes)])


def outlier_threshold(scores: Floats, level: float) -> float:
    """For rows too few to rank. Any scores with one peak stay within so many deviations that often.

    That is the one-sided Vysochanskij–Petunin inequality.
    """
    if len(scores) < 3:
        return UNBOUNDED
    wide = scores.astype(np.float64)
    return float(max(wide.mean() + math.sqrt(max(4 / 9 / (1 - level) - 1, 1)) * wide.std(ddof=1), wide.max()))
