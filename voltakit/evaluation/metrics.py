"""Accuracy, calibration and OOD figures, from a model's outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Bools, Floats, Ints, Keys
from voltakit.runtime.outputs import Outputs

ECE_BINS = 15
FLOOR_DRAWS = 1000
FLOOR_SLICES = 20  # for each ECE bin
SMALLEST_PROBABILITY = 1e-12  # keeps the NLL finite where float32 rounds a probability to 0


@dataclass(frozen=True)
class Quality:
    """How a model does on labelled, familiar input."""

    rows: int
    independent_rows: float  # how many the rows are worth, where copies and groups share their luck
    accuracy: float
    ece: float
    ece_floor: float  # the mean ECE of a perfectly calibrated model with these confidences
    ece_floor_p95: float  # and the ECE that it stays under 19 times in 20
    nll: float
    brier: float
    coverage: float
    set_size: float
    false_unknown: float
    aurc: float
    balanced_accuracy: float  # the mean recall of the classes that have rows
    majority: float  # the accuracy of always answering the commonest class
    accepted: float
    accepted_error: float  # 0 where nothing is accepted
    cost: float  # of the mistakes, for each row


@dataclass(frozen=True)
class Detection:
    """How well the OOD score tells one unfamiliar set from the familiar input."""

    rows: int
    auroc: float
    aupr: float  # with OOD as the positive class
    fpr95: float  # the share of OOD input let through where 95% of familiar input is (ID positive, as ODIN)
    caught: float  # the share called unknown at the model's own threshold


def quality(outputs: Outputs, labels: Ints, units: Keys | None = None, costs: Sequence[float] = ()) -> Quality:
    rows = np.arange(len(labels))
    # Kish's effective sample size, taking the rows of a unit to be right or wrong together.
    worth = len(rows) if units is None else len(rows) ** 2 / float((np.unique(units, return_counts=True)[1] ** 2).sum())
    correct = outputs.label == labels
    of_truth = outputs.probabilities[rows, labels].astype(np.float64)
    squares = np.einsum("nk,nk->n", outputs.probabilities, outputs.probabilities)
    floor = calibrated_eces(outputs.confidence) * math.sqrt(len(rows) / worth)
    counts, hits = np.bincount(labels), np.bincount(labels, correct)
    return Quality(
        rows=len(labels),
        independent_rows=float(worth),
        accuracy=float(correct.mean()),
        ece=ece(outputs.confidence, correct),
        ece_floor=float(floor.mean()),
        ece_floor_p95=float(np.quantile(floor, 0.95)),
        nll=float(row_nll(outputs, labels).mean()),
        brier=float((squares - 2 * of_truth + 1).mean()),
        coverage=float(outputs.prediction_set[rows, labels].mean()),
        set_size=int(np.count_nonzero(outputs.prediction_set)) / len(labels),
        false_unknown=float(outputs.is_unknown.mean()),
        aurc=float(risk_by_coverage(outputs.confidence, correct).mean()),
        balanced_accuracy=float((hits[counts > 0] / counts[counts > 0]).mean()),
        majority=float(counts.max() / len(labels)),
        accepted=float(outputs.is_accepted.mean()),
        accepted_error=float((outputs.is_accepted & ~correct).sum() / max(1, outputs.is_accepted.sum())),
        cost=float(((counts - hits) * (np.array(costs[: len(counts)]) if costs else 1)).sum() / len(labels)),
    )


def row_nll(outputs: Outputs, labels: Ints) -> Floats:
    of_truth = outputs.probabilities[np.arange(len(labels)), labels].astype(np.float64)
    nlls: Floats = -np.log(of_truth.clip(min=SMALLEST_PROBABILITY))
    return nlls


def detection(familiar: Outputs, unfamiliar: Outputs) -> Detection:
    inside, outside = sort_scores(familiar.ood_score), sort_scores(unfamiliar.ood_score)
    return Detection(
        rows=len(outside),
        auroc=auroc(inside, outside),
        aupr=aupr(inside, outside),
        fpr95=fpr95(inside, outside),
        caught=float(unfamiliar.is_unknown.mean()),
    )


def bin_of(confidence: Floats, bins: int) -> Ints:
    """Equal-width bins, with a confidence of 1 in the last."""
    return np.minimum((confidence.astype(np.float64) * bins).astype(np.intp), bins - 1)


def ece(confidence: Floats, correct: Bools, bins: int = ECE_BINS) -> float:
    gaps = np.bincount(bin_of(confidence, bins), weights=correct - confidence.astype(np.float64))
    return float(np.abs(gaps).sum() / len(confidence))


def calibrated_hits(confidence: Floats) -> tuple[Ints, Floats]:
    """Redraw correctness from the confidences: the right answers in each bin, [draws, bins], and their mean.

    Rows in a thin slice of confidence are drawn as one binomial, so the cost does not grow with the rows.
    """
    slices = ECE_BINS * FLOOR_SLICES
    place = bin_of(confidence, slices)
    counts, sums = np.bincount(place, minlength=slices), np.bincount(place, confidence, slices)
    chance = (sums / counts.clip(min=1)).clip(0, 1)
    hits = np.random.default_rng(0).binomial(counts, chance, (FLOOR_DRAWS, slices))
    return hits.reshape(FLOOR_DRAWS, ECE_BINS, -1).sum(2), sums.reshape(ECE_BINS, -1).sum(1)


def calibrated_eces(confidence: Floats) -> Floats:
    """ECEs that a perfectly calibrated model with these confidences scores by chance."""
    hits, expected = calibrated_hits(confidence)
    eces: Floats = np.abs(hits - expected).sum(1) / len(confidence)
    return eces


def risk_by_coverage(confidence: Floats, correct: Bools) -> Floats:
    """The error rate among the 1, 2, ..., N most confident rows. Tied rows share their errors."""
    order = np.argsort(-confidence)
    errors = np.cumsum(~correct[order])
    tie_ends = np.append(np.flatnonzero(np.diff(confidence[order])), len(order) - 1)
    kept = np.arange(1, len(order) + 1)
    risks: Floats = np.interp(kept, np.append(0, tie_ends + 1), np.append(0, errors[tie_ends])) / kept
    return risks


def sort_scores(scores: Floats) -> Floats:
    """Ascending, as the three functions below need them. A score that is not a number is the least familiar."""
    return np.sort(np.where(np.isnan(scores), np.inf, scores))


def auroc(inside: Floats, outside: Floats) -> float:
    below = np.searchsorted(inside, outside, "left").sum() + np.searchsorted(inside, outside, "right").sum()
    return float(below / (2 * len(inside) * len(outside)))


def aupr(inside: Floats, outside: Floats) -> float:
    true_alarms = len(outside) - np.searchsorted(outside, outside, "left")
    false_alarms = len(inside) - np.searchsorted(inside, outside, "left")
    return float((true_alarms / (true_alarms + false_alarms)).mean())


def fpr95(inside: Floats, outside: Floats) -> float:
    threshold = inside[math.ceil(0.95 * len(inside)) - 1]
    return float(np.searchsorted(outside, threshold, "right") / len(outside))


def sign_test(gains: Floats | Ints, units: Keys) -> float:
    """The exact two-sided p-value that units gain as often as they lose. With a row to a unit it is McNemar's test."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], gains)
    fewer, count = min((totals > 0).sum(), (totals < 0).sum()), np.count_nonzero(totals)
    log_choices = np.cumsum(np.log((count - np.arange(fewer)) / (1 + np.arange(fewer))))
    return min(1.0, 2 * float(np.exp(np.append(0, log_choices) - count * math.log(2)).sum()))


def wilson_interval(share: float, rows: float) -> tuple[float, float]:
    """The 95% interval of a share measured on so many rows."""
    pseudo = 1.96**2
    centre = (share * rows + pseudo / 2) / (rows + pseudo)
    half = math.sqrt(pseudo * (rows * share * (1 - share) + pseudo / 4)) / (rows + pseudo)
    return max(0.0, centre - half), min(1.0, centre + half)
