"""The head of someone else's model. Their logits pass through, and only distances are fitted beside them."""

from typing import final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voltakit.arrays import Floats, Ints
from voltakit.model.distance import ClassDistance
from voltakit.model.head import Head, read_out
from voltakit.model.network import NetworkOutput

FIT_ROWS = 4096  # at a time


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
        logits = features[:, : self.logits]
        if self.logits == 1:  # the log odds of the second of two classes
            logits = torch.cat([-logits / 2, logits / 2], 1)
        embedding = features if self.distance is None else features[:, self.logits :]
        distances = None if self.distance is None else self.distance(functional.normalize(embedding))
        return read_out(NetworkOutput(logits, embedding), distances, torch.zeros_like(logits[:, 0]))
