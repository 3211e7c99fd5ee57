"""The confidence from which an answer may be used unreviewed, by Learn then Test (Angelopoulos et al. 2021).

Thresholds are put in order from strict to lenient, before any label is looked at. Each is tested with an exact
binomial bound, and the last one before the first failure is taken. Stopping there is what lets every test use the
whole of the allowed risk.
"""

import math

import numpy as np

from voltakit.arrays import Bools, Floats, Ints

RISK = 0.1  # that the calibration rows are so lucky that the promised error rate is passed
NOTHING = 2.0  # a threshold that no confidence reaches
SLACK = 1e-6  # rows that tie with a threshold stay above it, whatever a runtime's rounding


def accept_threshold(confidence: Floats, wrong: Bools, weights: Floats, max_error: float) -> float:
    """For the rows that are not unknown. `weights` are their shares of their units, which are what is counted."""
    order = np.argsort(-confidence, kind="stable")
    confidence, weights = confidence[order].astype(np.float64), weights[order]
    counts, errors, expected = (np.cumsum(weights * each) for each in (1, wrong[order], 1 - confidence))
    needed = units_for_errors(max_error, int(weights.sum() + 1e-6))
    if not len(needed):
        return NOTHING
    # A test is likeliest to pass just where one more error has become allowed.
    places = np.append(counts.searchsorted(needed - 1e-5).clip(max=len(counts) - 1), len(counts) - 1)
    thresholds = confidence[places] - SLACK
    places = (-confidence).searchsorted(-thresholds, "right") - 1
    allowed = needed.searchsorted(counts[places] + 1e-5, "right") - 1
    # The strictest ones rest on so few rows that one error fails them, so begin where the confidences expect most room.
    first = int(((allowed + 0.5 - expected[places]) / np.sqrt(expected[places] + 0.25)).argmax())
    passed = int(np.logical_and.accumulate(errors[places][first:] <= allowed[first:] + 1e-5).sum())
    return float(thresholds[first + passed - 1]) if passed else NOTHING


def units_to_accept(max_error: float) -> int:
    """The fewest accepted units, all right, that can show the error rate to be that low."""
    return math.ceil(math.log(RISK) / math.log1p(-max_error))


def units_for_errors(max_error: float, most: int) -> Ints:
    """For 0, 1, 2... errors, the fewest units among which so few would be a surprise at that rate; up to `most`."""
    needed: list[int] = []
    exactly = at_most = 1.0  # the binomial chances of as many errors as there are entries so far
    for units in range(1, most + 1):
        errors = len(needed)
        at_most -= max_error * exactly
        exactly *= (1 - max_error) * units / (units - errors)
        if at_most <= RISK:
            needed.append(units)
            exactly *= (units - errors) / (errors + 1) * max_error / (1 - max_error)
            at_most += exactly
    return np.array(needed, np.int64)
