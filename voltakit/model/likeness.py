"""Two further signals for the OOD score, each the largest of a few linear functions."""

from typing import final

from torch import Tensor

from voltakit.model.encodings import Fitted


@final
class ClassDirections(Fitted):
    """Minus the cosine to the nearest class's mean. Unlike a Mahalanobis distance, it needs few rows to be steady."""

    directions: Tensor  # [D, K], of length 1

    def forward(self, points: Tensor) -> Tensor:
        return -(points @ self.directions).amax(1)


@final
class ExampleLikeness(Fitted):
    """How far an input leans towards the nearest set of `--unknown` examples. It is 0 for nearly all familiar input."""

    weights: Tensor  # [D, sets]
    offsets: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs @ self.weights + self.offsets).amax(1).relu()
