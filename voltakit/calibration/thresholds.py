"""The unknown and conformal thresholds, as order statistics of held-out scores."""

import math
from fractions import Fraction

import numpy as np

from voltakit.arrays import Floats, Ints

UNBOUNDED = float(np.finfo(np.float32).max)  # stands for infinity, which JSON cannot hold


def conformal_quantile(scores: Floats, level: float) -> float:
    """The ⌈(n+1)·level⌉-th smallest score: a new exchangeable one stays at or under it that often."""
    rank = math.ceil((len(scores) + 1) * Fraction(str(level)))  # in floats, 100 × 0.07 is above 7
    if rank > len(scores):
        return UNBOUNDED
    value = float(np.partition(scores, rank - 1)[rank - 1])
    return value if math.isfinite(value) else UNBOUNDED


def rows_needed(level: float) -> int:
    """The fewest held-out rows that give a bounded threshold."""
    exact = Fraction(str(level))
    return math.ceil(exact / (1 - exact))


def conformal_thresholds(set_scores: Floats, labels: Ints, coverage: float, per_class: bool) -> Floats:
    """One threshold for each class, from the [N, K] scores of held-out rows."""
    classes = set_scores.shape[1]
    of_truth = set_scores[np.arange(len(labels)), labels]
    if not per_class:
        return np.full(classes, conformal_quantile(of_truth, coverage), np.float32)
    return np.array([conformal_quantile(of_truth[labels == k], coverage) for k in range(classes)], np.float32)
