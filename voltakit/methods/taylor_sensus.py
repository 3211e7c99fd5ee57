"""Our adaptation to classification of the Taylor-Sensus network (arXiv 2409.07942), a regression method.

From the last hidden layer h it predicts the noise in h, σᵢ², and the noise in the output, σₒ². The last layer is
linear, so its first-order Taylor term is exact and needs no autograd:

    variance_k = Σ_j W_kj² σᵢ,j² + σₒ,k²
    logit_k = w(h) · f_k / √(1 + π · variance_k / 8)     the probit approximation of the mean over the noise

Noise-aware contrast trains σᵢ² to explain how far h moves when noise is added to the input. The weight w(h)
comes from a Gaussian density estimate: 1 where training rows are, and falling with the distance beyond.
"""

import math
from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.model.distance import ClassDistance
from voltakit.model.network import Encoder, Network, NetworkOutput
from voltakit.model.specs import Shape
from voltakit.training.loop import Minibatch, Trainer

CONTRAST_ROWS, CONTRAST_NOISE, CONTRAST_WEIGHT = 32, 0.3, 0.1
DENSE_SHARE = 0.99  # of training rows get the full weight


@final
class TaylorSensus(Network):
    reach: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.encoder = Encoder(shape)
        self.classify = nn.Linear(shape.embedding, shape.classes)
        self.input_noise = nn.Linear(shape.embedding, shape.embedding)
        self.output_noise = nn.Linear(shape.embedding, shape.classes)
        self.density = ClassDistance.blank(shape.embedding, shape.classes)
        self.register_buffer("reach", torch.tensor(1.0))

    def variances(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Of h, and of the logits."""
        direction = functional.layer_norm(hidden.detach(), [self.classify.in_features])
        of_hidden = functional.softplus(self.input_noise(direction)) + 1e-4
        of_output = functional.softplus(self.output_noise(direction) - 2)
        return of_hidden, of_hidden @ self.classify.weight.square().T + of_output

    def mean_logits(self, hidden: Tensor, variance: Tensor) -> Tensor:
        logits: Tensor = self.classify(hidden)
        return (logits - logits.mean(1, keepdim=True)) / (1 + math.pi / 8 * variance).sqrt()

    def forward(self, inputs: Tensor) -> NetworkOutput:
        hidden = self.encoder(inputs)
        weight = self.reach / torch.maximum(self.density(hidden)[0], self.reach)
        return NetworkOutput(weight[:, None] * self.mean_logits(hidden, self.variances(hidden)[1]), hidden)

    def fit(self, trainer: Trainer) -> None:
        def loss(batch: Minibatch) -> Tensor:
            hidden = self.encoder(batch.inputs)
            of_hidden, of_logits = self.variances(hidden)
            with torch.no_grad():
                some = batch.inputs[:CONTRAST_ROWS]
                moved = self.encoder(some + CONTRAST_NOISE * torch.randn_like(some)) - hidden[:CONTRAST_ROWS]
            contrast: Tensor = (of_hidden[:CONTRAST_ROWS].log() + moved.square() / of_hidden[:CONTRAST_ROWS]).mean()
            fit = functional.cross_entropy(self.mean_logits(hidden, of_logits), batch.labels)
            return fit + CONTRAST_WEIGHT * contrast

        trainer.optimise(self, loss)
        with torch.no_grad():
            points = ((self.encoder(encoded.inputs), labels) for encoded, labels in trainer.in_order())
            self.density = ClassDistance.fit(points, trainer.shape.classes).to(self.reach.device)
            distances = torch.cat([self.density(self.encoder(encoded.inputs))[0] for encoded, _ in trainer.in_order()])
            self.reach = distances.kthvalue(math.ceil(DENSE_SHARE * len(distances))).values.clamp_min(1e-6)
