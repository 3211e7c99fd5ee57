"""Paired tests between two methods measured on the same rows over the same seeds."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import stats

from voltakit.arrays import Bools, Floats, Keys
from voltakit.evaluation.comparison import PairedTest
from voltakit.evaluation.metrics import ECE_BINS, bin_of, sort_scores

MOST_DRAWS, FEWEST_DRAWS, MOST_WEIGHTS = 1000, 50, 20_000_000

# A figure as [rows, terms]: it is the sum of the absolute column means, on the rows or any resampling of them.
Terms = Floats


def mean_terms(values: Floats | Bools) -> Terms:
    return values[:, None].astype(np.float32)


def by_unit(terms: Terms, units: Keys, every_unit: Keys | None = None) -> Terms:
    """The same figure with one row for each unit, so that a resampling draws whole units."""
    every_unit = np.unique(units) if every_unit is None else every_unit
    sums = np.zeros((len(every_unit), terms.shape[1]), np.float32)
    np.add.at(sums, every_unit.searchsorted(units), terms)
    return sums * np.float32(len(every_unit) / len(units))


def ece_terms(confidence: Floats, correct: Bools) -> Terms:
    terms = np.zeros((len(correct), ECE_BINS), np.float32)
    terms[np.arange(len(correct)), bin_of(confidence, ECE_BINS)] = correct - confidence
    return terms


def auroc_terms(inside: Floats, outside: Floats) -> list[Terms]:
    """The AUROC as a mean over the familiar rows, and again over the unfamiliar ones (DeLong's placements)."""

    def share_below(scores: Floats, others: Floats) -> Floats:
        ordered = sort_scores(others)
        shares: Floats = (
            (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / 2 / len(others)
        )
        return shares

    return [mean_terms(1 - share_below(inside, outside)), mean_terms(share_below(outside, inside))]


@lru_cache(8)
def _resamplings(rows: int) -> Floats:
    """[1 + draws, rows] weights: the rows as they are, then bootstrap draws of them."""
    rng, draws = np.random.default_rng(0), int(np.clip(MOST_WEIGHTS // rows, FEWEST_DRAWS, MOST_DRAWS))
    weights = np.ones((1 + draws, rows), np.float32)
    for draw in weights[1:]:
        draw[:] = np.bincount(rng.integers(rows, size=rows), minlength=rows)
    return weights / rows


def resample(by_seed: Sequence[Sequence[Terms]]) -> Floats:
    """[seeds, samples, 1 + draws] values of a figure, from its terms in each independent sample of rows."""
    return np.array([[np.abs(_resamplings(len(terms)) @ terms).sum(1) for terms in seed] for seed in by_seed], float)


def paired_test(method: Floats, reference: Floats) -> PairedTest:
    """From two results of `resample`. Its p-values are not yet corrected for other tests."""
    differences = method - reference
    by_seed = differences[:, 0, 0]
    mean, seeds = float(by_seed.mean()), len(by_seed)
    row_variance = float(differences.mean(0)[:, 1:].var(1).sum())
    seed_variance = float(by_seed.var(ddof=1)) / seeds if seeds > 1 else 0.0
    error = (row_variance + seed_variance) ** 0.5
    # Welch and Satterthwaite: only the seeds' part of the variance rests on few values.
    freedom = (seeds - 1) * (1 + row_variance / seed_variance) ** 2 if seed_variance > 1e-20 else np.inf
    reach = float(stats.t.ppf(0.975, freedom)) * error
    p_seeds = _two_sided(mean, seed_variance**0.5, seeds - 1) if seeds > 1 else None
    return PairedTest(mean, mean - reach, mean + reach, _two_sided(mean, error, freedom), p_seeds)


def _two_sided(mean: float, error: float, freedom: float) -> float:
    return float(2 * stats.t.sf(abs(mean) / max(error, 1e-12), freedom))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, which bounds the chance of any false finding among all the tests."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return list(corrected.clip(max=1).tolist())
