"""Temperature scaling, with one temperature or one that varies with a few cues of each input.

    T(x) = temperature · exp(slopes · (cues(x) − centre))

Dividing a row's logits by any positive number leaves its label unchanged.
"""

from dataclasses import dataclass
from typing import final

import numpy as np

from voltakit.arrays import Floats, Ints

SLOPE_PRIOR = 0.1  # expected change of log T for one deviation of a cue; few rows then give one temperature
LOG_LIMIT = 9.0
MAX_STEPS = 60
TOLERANCE = 1e-7  # in NLL
SURE_STEP = 0.01  # what is left after so short a step is of the order of its square
FIRST_ROWS = 2000
BLOCK_CELLS = 200_000


@dataclass(frozen=True)
class Temperature:
    temperature: float
    centre: Floats
    slopes: Floats


def fit_temperature(
    logits: Floats, labels: Ints, cues: Floats | None = None, weights: Floats | None = None
) -> Temperature:
    """Minimise the held-out NLL by damped Newton steps on log(1/T). A row counts as much as its weight."""
    rows = len(labels)
    weights = np.ones(rows) if weights is None else weights
    shares = weights / weights.sum()
    cues = np.zeros((rows, 0)) if cues is None else cues.astype(np.float64)
    centre, spread = cues.mean(0), cues.std(0) + 1e-6
    design = np.column_stack([np.ones(rows), (cues - centre) / spread])
    ridge = np.array([0.0] + [1 / (SLOPE_PRIOR**2 * weights.sum())] * cues.shape[1])
    gaps = _Gaps(logits, labels, weights)

    def evaluate(point: Floats) -> tuple[float, Floats, float]:
        """The loss, the Newton step from here, and the gain that the step promises."""
        sharpness = np.exp(design @ point)
        total, mean, variance = gaps.moments(sharpness)
        loss = shares @ (np.log(total) - sharpness * gaps.target) + 0.5 * ridge @ point**2
        gradient = design.T @ (shares * sharpness * (mean - gaps.target)) + ridge * point
        curvature = (design.T * (shares * sharpness**2 * variance)) @ design + np.diag(ridge + 1e-12)
        step = np.linalg.solve(curvature, gradient)
        return float(loss), step / max(1.0, np.abs(step).max()), float(gradient @ step / 2)

    point: Floats = np.zeros(design.shape[1])
    if (stride := rows // FIRST_ROWS) >= 4:  # from the fit on a sample, all the rows need only a step or two
        first = fit_temperature(logits[::stride], labels[::stride], cues[::stride], weights[::stride])
        point = -np.append(np.log(first.temperature), first.slopes * spread)
    loss, step, promised = evaluate(point)
    for _ in range(MAX_STEPS):
        trial = (point - step).clip(-LOG_LIMIT, LOG_LIMIT)
        if promised < 100 * TOLERANCE and np.abs(step).max() < SURE_STEP:
            point = trial
            break
        found = evaluate(trial)
        if (gain := loss - found[0]) >= 0:
            point, (loss, step, promised) = trial, found
        else:
            step = step / 2
        if abs(gain) < TOLERANCE or np.abs(step).max() < 1e-4:
            break
    return Temperature(float(np.exp(-point[0])), centre, -point[1:] / spread)


def scaled_nll(logits: Floats, labels: Ints) -> float:
    """The NLL at the best single temperature, by which two models compare however overconfident each is."""
    gaps = (logits - logits.max(1, keepdims=True)) / fit_temperature(logits, labels).temperature
    return float((np.log(np.exp(gaps).sum(1)) - gaps[np.arange(len(labels)), labels]).mean())


@final
class _Gaps:
    """Each logit less its row's largest, in blocks that stay in the processor's cache.

    Within a block the classes come first, so that sums over few classes are fast.
    """

    def __init__(self, logits: Floats, labels: Ints, weights: Floats) -> None:
        step, store = max(1, BLOCK_CELLS // logits.shape[1]), np.empty(logits.shape, np.float32)
        truth, rival = np.empty((2, len(labels)))
        self.blocks: list[tuple[slice, Floats]] = []
        for rows in (slice(start, start + step) for start in range(0, len(labels), step)):
            gaps = store[rows].reshape(logits.shape[1], -1)
            gaps[:] = logits[rows].T
            gaps -= gaps.max(0)
            true_cells = labels[rows], np.arange(gaps.shape[1])
            truth[rows], gaps[true_cells] = gaps[true_cells], -np.inf
            rival[rows], gaps[true_cells] = gaps.max(0), truth[rows]
            self.blocks.append((rows, gaps))
        # Rows that are all right would drive the confidence to 1. With the true logit moved a little towards its
        # best rival's they give (n+1)/(n+2), as in Platt's scaling, and the pull fades as real errors appear.
        doubt = 1 / ((weights.sum() + 2) * (1 + weights[rival > truth].sum()))
        self.target: Floats = (1 - doubt) * truth + doubt * rival

    def moments(self, sharpness: Floats) -> tuple[Floats, Floats, Floats]:
        """For each row, the softmax's denominator, and the mean and variance of the gaps under it."""
        total, first, second = np.empty((3, len(sharpness)))
        factors = sharpness.astype(np.float32)
        floors = np.full_like(factors, -60)  # denormal numbers are slow, and so is a scalar's maximum
        for rows, gaps in self.blocks:
            weighted = gaps * factors[rows]
            np.maximum(weighted, floors[rows], out=weighted)
            total[rows] = np.exp(weighted, out=weighted).sum(0)
            weighted *= gaps
            first[rows], second[rows] = weighted.sum(0), np.einsum("kn,kn->n", weighted, gaps)
        return total, first / total, second / total - (first / total) ** 2
