"""Temperature scaling, with one temperature or one that varies with a few cues of each input.

    T(x) = temperature · exp(slopes · (cues(x) − centre))

Dividing a row's logits by any positive number leaves its label unchanged.
"""

from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Floats, Ints

SLOPE_PRIOR = 0.1  # expected change of log T for one deviation of a cue; few rows then give one temperature
LOG_LIMIT = 9.0
MAX_STEPS = 60
TOLERANCE = 1e-7  # in NLL


@dataclass(frozen=True)
class Temperature:
    temperature: float
    centre: Floats
    slopes: Floats


def fit_temperature(logits: Floats, labels: Ints, cues: Floats | None = None) -> Temperature:
    """Minimise the held-out NLL by damped Newton steps on log(1/T)."""
    rows = len(labels)
    cues = np.zeros((rows, 0)) if cues is None else cues.astype(np.float64)
    centre, spread = cues.mean(0), cues.std(0) + 1e-6
    design = np.column_stack([np.ones(rows), (cues - centre) / spread])
    ridge = np.array([0.0] + [1 / (SLOPE_PRIOR**2 * rows)] * cues.shape[1])

    gaps = np.array(logits.T, np.float32, order="C")  # classes first: sums over few classes are then fast
    gaps -= gaps.max(0)
    target = _target_gaps(gaps, labels)
    weighted = np.empty_like(gaps)

    def evaluate(weights: Floats) -> tuple[float, Floats]:
        """The loss, and the Newton step from here."""
        sharpness = np.exp(design @ weights)
        np.multiply(gaps, sharpness.astype(np.float32), out=weighted)
        np.maximum(weighted, -60, out=weighted)  # denormal numbers are slow
        np.exp(weighted, out=weighted)
        total = weighted.sum(0).astype(np.float64)
        np.multiply(weighted, gaps, out=weighted)
        mean = weighted.sum(0) / total
        variance = np.einsum("kn,kn->n", weighted, gaps) / total - mean**2
        loss = (np.log(total) - sharpness * target).mean() + 0.5 * ridge @ weights**2
        gradient = design.T @ (sharpness * (mean - target)) / rows + ridge * weights
        curvature = (design.T * (sharpness**2 * variance)) @ design / rows + np.diag(ridge + 1e-12)
        step = np.linalg.solve(curvature, gradient)
        return float(loss), step / max(1.0, np.abs(step).max())

    weights: Floats = np.zeros(design.shape[1])
    loss, step = evaluate(weights)
    for _ in range(MAX_STEPS):
        trial = (weights - step).clip(-LOG_LIMIT, LOG_LIMIT)
        trial_loss, trial_step = evaluate(trial)
        gain = loss - trial_loss
        weights, loss, step = (trial, trial_loss, trial_step) if gain >= 0 else (weights, loss, step / 2)
        if abs(gain) < TOLERANCE or np.abs(step).max() < 1e-4:
            break
    return Temperature(float(np.exp(-weights[0])), centre, -weights[1:] / spread)


def _target_gaps(gaps: Floats, labels: Ints) -> Floats:
    """Each row's true logit, moved a little towards its best rival's.

    Rows that are all right would otherwise drive the confidence to 1. As in Platt's scaling they now give
    (n+1)/(n+2), and the pull fades as real errors appear.
    """
    columns = np.arange(len(labels))
    truth = gaps[labels, columns]
    gaps[labels, columns] = -np.inf
    rival = gaps.max(0)
    gaps[labels, columns] = truth
    doubt = 1 / ((len(labels) + 2) * (1 + np.count_nonzero(rival > truth)))
    targets: Floats = (1 - doubt) * truth.astype(np.float64) + doubt * rival
    return targets
