"""Hyperbolic prototypes (Khrulkov et al. 2020), with feature clipping (Guo et al. 2022).

    u = exp₀(clip(h)),   logit_k = −d(u, p_k) / τ     on the Poincaré ball of curvature −c

The prototypes are learned in the tangent space at the origin, so the ordinary optimiser serves.
"""

import math
from typing import final

import torch
from torch import Tensor

from voltakit.methods.prototypes import PrototypeNetwork
from voltakit.model.network import NetworkOutput
from voltakit.model.specs import Shape

CURVATURE = 0.5
LONGEST = 2.0  # near the ball's rim gradients vanish and float32 fails
FIRST_TEMPERATURE = 0.2


def to_ball(tangent: Tensor) -> Tensor:
    length = tangent.norm(dim=1, keepdim=True).clamp_min(1e-6)
    root = math.sqrt(CURVATURE)
    point: Tensor = torch.tanh(root * length.clamp_max(LONGEST)) * tangent / (root * length)
    return point


def ball_distances(points: Tensor, others: Tensor) -> Tensor:
    squares, other_squares = points.square().sum(1, keepdim=True), others.square().sum(1)
    gaps = (squares + other_squares - 2 * (points @ others.T)).clamp_min(1e-6)
    excess = 2 * CURVATURE * gaps / ((1 - CURVATURE * squares) * (1 - CURVATURE * other_squares))
    return (1 + excess + (excess * (excess + 2)).sqrt()).log() / math.sqrt(CURVATURE)  # acosh(1 + excess)


@final
class Hyperbolic(PrototypeNetwork):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, FIRST_TEMPERATURE)

    def forward(self, inputs: Tensor) -> NetworkOutput:
        embedding = self.encoder(inputs)
        distances = ball_distances(to_ball(embedding), to_ball(self.prototypes))
        return NetworkOutput(-distances / self.log_temperature.exp(), embedding)
