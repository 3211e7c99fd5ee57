"""Muon (Jordan et al. 2024): momentum whose step moves a matrix equally in all its directions.

In the few hundred steps of a tuning it learns more than Adam, and disturbs the OOD score less. torch's own version
takes no convolution kernels and insists on bfloat16, which most CPUs emulate slowly.
"""

from typing import Any, final

import torch
from torch import Tensor

MOMENTUM = 0.9
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5


@final
class Muon(torch.optim.Optimizer):
    """A group's `lr` is the size of a step as a share of the matrix's own, so that one rate suits any network."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in (each for each in group["params"] if each.grad is not None):
                if not (state := self.state[matrix]):
                    state.update(momentum=torch.zeros_like(matrix), norm=matrix.norm())
                ahead = matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
                size = state["norm"] * (group["lr"] / min(ahead.shape) ** 0.5)
                matrix.sub_(size * orthogonalised(ahead.to(self.dtype)).float().view_as(matrix))


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values near 1, by Newton–Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (linear, cubic, quintic), matrix = QUINTIC, matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
