"""Epinet (Osband et al. 2023): "ENN" read as an epistemic neural network.

    f(x, z) = base(x) + G([z, φ]) z + a · G₀([z, φ]) z,     z ~ N(0, I)

φ is the base's last hidden layer, detached; G₀ is random and frozen. As in the paper's ImageNet study the base
is trained first. The indices z are drawn once and shipped, and the score is their mutual information.
"""

from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.methods.softmax import Softmax
from voltakit.model.network import Network, NetworkOutput, average_samples
from voltakit.model.specs import Shape
from voltakit.training.loop import Minibatch, Trainer

INDEX_SIZE, WIDTH, SAMPLES = 8, 32, 30
PRIOR_SCALE = 2.0
BUDGET = 0.4


@final
class IndexedNetwork(nn.Module):
    """G([z, φ]) z, without ever forming G's K × INDEX_SIZE outputs."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.from_features = nn.Linear(shape.embedding, WIDTH)
        self.from_index = nn.Linear(INDEX_SIZE, WIDTH, bias=False)
        self.out = nn.Linear(WIDTH * INDEX_SIZE, shape.classes, bias=False)

    def forward(self, features: Tensor, index: Tensor) -> Tensor:
        hidden = (self.from_features(features) + self.from_index(index)).relu()
        logits: Tensor = self.out((hidden[..., None] * index[..., None, :]).flatten(-2))
        return logits


@final
class Epinet(Network):
    indices: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.base: Network = Softmax(shape)
        self.learned = IndexedNetwork(shape)
        self.prior = IndexedNetwork(shape).requires_grad_(False)
        self.register_buffer("indices", torch.randn(SAMPLES, 1, INDEX_SIZE))

    def sample_logits(self, base: NetworkOutput, index: Tensor) -> Tensor:
        features = functional.layer_norm(base.embedding, [self.learned.from_features.in_features])
        logits: Tensor = base.logits + self.learned(features, index) + PRIOR_SCALE * self.prior(features, index)
        return logits

    def forward(self, inputs: Tensor) -> NetworkOutput:
        base = self.base(inputs)
        return average_samples(self.sample_logits(base, self.indices), base.embedding)

    def fit(self, trainer: Trainer) -> None:
        self.base = trainer.trained(Softmax).requires_grad_(False)

        def loss(batch: Minibatch) -> Tensor:
            index = torch.randn(len(batch.labels), INDEX_SIZE, device=batch.inputs.device)
            return functional.cross_entropy(self.sample_logits(self.base(batch.inputs), index), batch.labels)

        trainer.optimise(self, loss, BUDGET)
