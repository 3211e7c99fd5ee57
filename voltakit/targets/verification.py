"""Checking a saved file against the model that it was made from."""

from collections.abc import Iterable
from typing import Any

import torch
from numpy.typing import NDArray

from voltakit.calibration.agreement import Verification, check_agreement
from voltakit.calibration.fitting import READOUT_NAMES, Readout
from voltakit.model.classifier import Classifier
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.predictor import Model


@torch.no_grad()
def verify(saved: Model, classifier: Classifier, batches: Iterable[NDArray[Any]]) -> Verification:
    """Raise unless the file gives the classifier's outputs."""
    answers, readouts = [], []
    for batch in batches:
        answers.append(saved(batch))
        tensors = classifier.head(classifier.features(torch.from_numpy(batch)))[: len(READOUT_NAMES)]
        readouts.append(Readout(*(tensor.numpy() for tensor in tensors)))
    found, constants = Outputs.join(answers), classifier.constants
    wanted, set_scores = classifier.decision.decide(Readout.join(readouts), constants)
    return check_agreement(found, wanted, set_scores, constants, "Try the other format or another backbone.")
