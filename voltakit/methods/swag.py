"""SWAG (Maddox et al. 2019): a Gaussian over weights, from SGD's iterates at a constant rate.

    w = mean + √½ (σ · e₁ + D e₂ / √(R − 1))     σ from running moments, D the last R deviations

It starts from the trained plain network. The samples are drawn once and shipped. The first layer stays at its
mean: it holds most of the weights, and thirty copies of it would outweigh the backbone.
"""

import copy
from collections import deque
from typing import cast, final

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from voltakit.methods.softmax import Softmax
from voltakit.methods.stack import Stack
from voltakit.model.network import Network, NetworkOutput, average_samples
from voltakit.model.specs import Shape
from voltakit.training.loop import Minibatch, Trainer

SAMPLES, RANK, SNAPSHOTS = 30, 20, 40
BUDGET, LEARNING_RATE = 0.3, 0.02


@final
class Moments:
    def __init__(self, size: int, device: torch.device) -> None:
        self.count = 0
        self.mean, self.squares = torch.zeros(2, size, device=device)
        self.deviations: deque[Tensor] = deque(maxlen=RANK)

    def add(self, weights: Tensor) -> None:
        self.count += 1
        before = weights - self.mean
        self.mean = self.mean + before / self.count
        self.deviations.append(weights - self.mean)
        self.squares = self.squares + before * self.deviations[-1]  # Welford's update

    def sample(self) -> Tensor:
        deviations = torch.stack(list(self.deviations))
        diagonal = (self.squares / self.count).sqrt() * torch.randn_like(self.mean)
        low_rank = torch.randn_like(deviations[:, 0]) @ deviations / (len(deviations) - 1) ** 0.5
        weights: Tensor = self.mean + (diagonal + low_rank) * torch.tensor(0.5).sqrt()
        return weights


@final
class Swag(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.samples = Stack([Softmax(shape)] * SAMPLES, share_first=True)

    def forward(self, inputs: Tensor) -> NetworkOutput:
        logits, embeddings = self.samples(inputs[None])
        return average_samples(logits, embeddings.mean(0))

    def fit(self, trainer: Trainer) -> None:
        plain = cast(Softmax, trainer.trained(Softmax))
        moments = Moments(len(parameters_to_vector(plain.parameters())), trainer.device)
        gap = max(1, round(BUDGET * trainer.steps / SNAPSHOTS))

        def loss(batch: Minibatch) -> Tensor:
            return functional.cross_entropy(plain(batch.inputs).logits, batch.labels)

        optimiser = torch.optim.SGD(plain.parameters(), LEARNING_RATE, momentum=0.9, weight_decay=1e-4, fused=True)
        for step in trainer.descend(plain, loss, optimiser, gap * SNAPSHOTS):
            if (step + 1) % gap == 0:
                moments.add(parameters_to_vector(plain.parameters()).detach())

        def with_weights(weights: Tensor) -> Softmax:
            network = copy.deepcopy(plain)
            vector_to_parameters(weights, network.parameters())
            return network

        sampled = [with_weights(moments.sample()) for _ in range(SAMPLES)]
        sampled[0].encoder.hidden[0] = with_weights(moments.mean).encoder.hidden[0]
        self.samples = Stack(sampled, share_first=True)
