"""Whether a saved file's outputs are the ones meant. It needs no torch."""

from dataclasses import dataclass

import numpy as np

from voltakit.calibration.evidence import Readout
from voltakit.calibration.fitting import Calibration
from voltakit.errors import VoltakitError
from voltakit.runtime.outputs import Outputs

SCORE_TOLERANCE = 1e-2  # relative, for scores beyond ±1


@dataclass(frozen=True)
class Verification:
    rows: int
    largest_difference: float  # of any probability
    against: str  # what the file was compared with


def check_agreement(
    found: Outputs, readout: Readout, calibration: Calibration, tolerance: float, against: str
) -> Verification:
    """Raise unless the file's outputs follow from that readout. A decision may differ only at its very threshold."""
    constants = calibration.constants
    wanted, set_scores = calibration.decide(readout, constants)
    differences = np.abs(found.probabilities - wanted.probabilities)
    score_slack = SCORE_TOLERANCE * np.maximum(1, np.abs(wanted.ood_score))
    second, first = np.sort(wanted.probabilities * constants.class_costs)[:, -2:].T
    tied = first - second <= 2 * tolerance * constants.class_costs.max()
    at_accept = np.abs(wanted.confidence - constants.accept_threshold) <= tolerance
    at_unknown = np.abs(wanted.ood_score.astype(np.float64) - constants.unknown_threshold) <= score_slack
    at_conformal = np.abs(set_scores - constants.conformal_threshold) <= 2 * tolerance
    agreement = {
        "probabilities": (differences <= tolerance).all(1),
        "confidence": (np.abs(found.confidence - wanted.confidence) <= tolerance)
        | (tied & (found.label != wanted.label)),
        "ood_score": np.abs(found.ood_score - wanted.ood_score) <= score_slack,
        "label": (found.label == wanted.label) | tied,
        "is_unknown": (found.is_unknown == wanted.is_unknown) | at_unknown,
        "prediction_set": ((found.prediction_set == wanted.prediction_set) | at_conformal).all(1) | tied,
        "is_accepted": (found.is_accepted == wanted.is_accepted) | at_accept | at_unknown | tied,
    }
    if wrong := [f"{name} on {(~agrees).sum()}" for name, agrees in agreement.items() if not agrees.all()]:
        raise VoltakitError(
            f"The file disagrees with {against} ({', '.join(wrong)} of {len(found)} held-out rows), "
            "so it was not written. A model must give an input the same answer every time, alone or in a batch. "
            "If this one does, try another format or backbone."
        )
    return Verification(len(found), float(differences.max()), against)
