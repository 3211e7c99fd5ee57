"""Evidential deep learning (Sensoy et al. 2018): "ENN" read as an evidential neural network.

    α = softplus(f) + 1,   S = Σ α,   p = α / S,   score = K / S
    loss = ψ(S) − ψ(α_y) + λ · KL(Dir(α with α_y set to 1) ‖ Dir(1))

λ rises from 0 over the training. The paper takes it to 1; ours ends at 1/K, as the KL term sums over the classes
and otherwise drives all evidence for some of them to nothing.
"""

import math
from typing import final

import torch
from torch import Tensor
from torch.nn import functional

from voltakit.methods.softmax import Softmax
from voltakit.model.network import Network, NetworkOutput
from voltakit.model.specs import Shape
from voltakit.training.loop import Minibatch, Trainer


def evidential_loss(alpha: Tensor, labels: Tensor, weight: float) -> Tensor:
    fit = alpha.sum(1).digamma() - alpha.gather(1, labels[:, None])[:, 0].digamma()
    misleading = alpha.scatter(1, labels[:, None], 1.0)
    total = misleading.sum(1, keepdim=True)
    terms = (misleading - 1) * (misleading.digamma() - total.digamma()) - misleading.lgamma()
    divergence = total[:, 0].lgamma() - math.lgamma(alpha.shape[1]) + terms.sum(1)
    return (fit + weight * divergence).mean()


@final
class Evidential(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.classes = shape.classes
        self.plain = Softmax(shape)

    def forward(self, inputs: Tensor) -> NetworkOutput:
        output = self.plain(inputs)
        alpha = functional.softplus(output.logits) + 1
        return NetworkOutput(alpha.log(), output.embedding, score=self.classes / alpha.sum(1))

    def fit(self, trainer: Trainer) -> None:
        def loss(batch: Minibatch) -> Tensor:
            alpha = torch.exp(self(batch.inputs).logits)
            return evidential_loss(alpha, batch.labels, batch.progress / self.classes)

        trainer.optimise(self, loss)
