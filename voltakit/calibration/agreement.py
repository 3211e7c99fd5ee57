"""Whether a saved file's outputs are the ones meant. It needs no torch."""

from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Floats
from voltakit.calibration.fitting import Constants
from voltakit.errors import VoltakitError
from voltakit.runtime.outputs import Outputs

PROBABILITY_TOLERANCE = 1e-3
SCORE_TOLERANCE = 1e-2  # relative, for scores beyond ±1


@dataclass(frozen=True)
class Verification:
    rows: int
    largest_difference: float  # of any probability


def check_agreement(
    found: Outputs, wanted: Outputs, set_scores: Floats, constants: Constants, cure: str
) -> Verification:
    """Raise unless they agree. A decision may differ only at its very threshold."""
    differences = np.abs(found.probabilities - wanted.probabilities)
    score_slack = SCORE_TOLERANCE * np.maximum(1, np.abs(wanted.ood_score))
    tied = wanted.confidence - np.sort(wanted.probabilities)[:, -2] <= 2 * PROBABILITY_TOLERANCE
    at_unknown = np.abs(wanted.ood_score.astype(np.float64) - constants.unknown_threshold) <= score_slack
    at_conformal = np.abs(set_scores - constants.conformal_threshold) <= 2 * PROBABILITY_TOLERANCE
    agreement = {
        "probabilities": (differences <= PROBABILITY_TOLERANCE).all(1),
        "confidence": np.abs(found.confidence - wanted.confidence) <= PROBABILITY_TOLERANCE,
        "ood_score": np.abs(found.ood_score - wanted.ood_score) <= score_slack,
        "label": (found.label == wanted.label) | tied,
        "is_unknown": (found.is_unknown == wanted.is_unknown) | at_unknown,
        "prediction_set": ((found.prediction_set == wanted.prediction_set) | at_conformal).all(1) | tied,
    }
    if wrong := [f"{name} on {(~agrees).sum()}" for name, agrees in agreement.items() if not agrees.all()]:
        raise VoltakitError(
            f"The file disagrees with the trained model ({', '.join(wrong)} of {len(found)} held-out rows), "
            f"so it was not written. {cure}"
        )
    return Verification(len(found), float(differences.max()))
