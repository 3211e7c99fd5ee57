"""Checking a saved file against the model that it was made from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from voltakit.calibration.fitting import READOUT_NAMES, Readout
from voltakit.deploy.classifier import Classifier
from voltakit.errors import VoltakitError
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.predictor import Model

PROBABILITY_TOLERANCE = 1e-3
SCORE_TOLERANCE = 1e-2  # relative, for scores beyond ±1


@dataclass(frozen=True)
class Verification:
    rows: int
    largest_difference: float  # of any probability


@torch.no_grad()
def verify(saved: Model, classifier: Classifier, batches: Iterable[NDArray[Any]]) -> Verification:
    """Raise unless the file gives the classifier's outputs. A decision may differ only at its very threshold."""
    answers, readouts = [], []
    for batch in batches:
        answers.append(saved(batch))
        tensors = classifier.head(classifier.features(torch.from_numpy(batch)))[: len(READOUT_NAMES)]
        readouts.append(Readout(*(tensor.numpy() for tensor in tensors)))
    found, constants = Outputs.join(answers), classifier.constants
    wanted, set_scores = classifier.decision.decide(Readout.join(readouts), constants)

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
            "so it was not written. Try the other format or another backbone."
        )
    return Verification(len(found), float(differences.max()))
