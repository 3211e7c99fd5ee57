"""Mahalanobis (Lee et al. 2018), on the plain network's last hidden layer h.

    score = min_k (h − μ_k)ᵀ Σ⁻¹ (h − μ_k)

The paper also perturbs the input and weighs several layers, with settings chosen on OOD data. We have none.
"""

from typing import final

import torch
from torch import Tensor

from voltakit.methods.softmax import Softmax
from voltakit.model.distance import ClassDistance
from voltakit.model.network import Network, NetworkOutput
from voltakit.model.specs import Shape
from voltakit.training.loop import Trainer


@final
class Mahalanobis(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.plain: Network = Softmax(shape)
        self.distance = ClassDistance.blank(shape.embedding, shape.classes)

    def forward(self, inputs: Tensor) -> NetworkOutput:
        output: NetworkOutput = self.plain(inputs)
        return output._replace(score=self.distance(output.embedding)[0])

    def fit(self, trainer: Trainer) -> None:
        self.plain = trainer.trained(Softmax)
        with torch.no_grad():
            points = ((self.plain(encoded.inputs).embedding, labels) for encoded, labels in trainer.in_order())
            self.distance = ClassDistance.fit(points, trainer.shape.classes)
