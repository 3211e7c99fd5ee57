"""The head of someone else's model. Their logits pass through, and only distances are fitted beside them."""

from dataclasses import replace
from typing import final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voltakit.arrays import Floats, Ints
from voltakit.calibration.evidence import Readout
from voltakit.calibration.fitting import Constants
from voltakit.calibration.policy import Policy
from voltakit.model.decision import Decision
from voltakit.model.distance import ClassDistance
from voltakit.model.head import Head, read_out
from voltakit.model.network import NetworkOutput
from voltakit.runtime.outputs import Outputs

FIT_ROWS = 4096  # at a time


def for_each_class(logits: Tensor) -> Tensor:
    """A single logit is the log odds of the second of two classes."""
    return torch.cat([-logits / 2, logits / 2], 1) if logits.shape[1] == 1 else logits


def at_face_value(readout: Readout, policy: Policy) -> Outputs:
    """What a model with no thresholds offers: no unknown, and the fewest classes whose probabilities add up."""
    outputs, _ = Decision(policy).decide(readout, Constants.neutral(readout, policy))
    order = np.argsort(-outputs.probabilities, axis=1, kind="stable")
    ordered, sets = np.take_along_axis(outputs.probabilities, order, 1), np.zeros_like(outputs.prediction_set)
    np.put_along_axis(sets, order, ordered.cumsum(1) - ordered < policy.coverage, 1)
    return replace(outputs, is_unknown=np.zeros_like(outputs.is_unknown), prediction_set=sets)


@final
class WrappedHead(Head):
    """Its features are their logits and their embedding, side by side."""

    def __init__(self, logits: int, width: int, distance: ClassDistance | None = None) -> None:
        super().__init__()
        self.logits, self.width, self.distance = logits, width, distance

    def fitted(self, features: Floats, labels: Ints, shrink_for: int) -> "WrappedHead":
        """With distances to the classes of these rows; classes that have none cost nothing."""
        seen, places = np.unique(labels, return_inverse=True)
        points = functional.normalize(torch.from_numpy(features[:, self.logits :]))
        batches = zip(points.split(FIT_ROWS), torch.from_numpy(places).split(FIT_ROWS), strict=True)
        return WrappedHead(self.logits, self.width, ClassDistance.fit(batches, len(seen), shrink_for))

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        logits = for_each_class(features[:, : self.logits])
        embedding = features if self.distance is None else features[:, self.logits :]
        distances = None if self.distance is None else self.distance(functional.normalize(embedding))
        return read_out(NetworkOutput(logits, embedding), distances, torch.zeros_like(logits[:, 0]))
