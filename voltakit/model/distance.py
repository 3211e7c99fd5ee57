"""Mahalanobis distance to the nearest class (Lee et al. 2018), and its relative form (Ren et al. 2021).

    distance(x) = min_k (x − μ_k)ᵀ Σ⁻¹ (x − μ_k)         Σ is shared by the classes
    relative(x) = distance(x) − (x − μ)ᵀ Σ₀⁻¹ (x − μ)     μ and Σ₀ ignore the classes

Fitted in float64 and shipped as a whitening matrix. Σ₀ is Σ plus the spread of the class means, which has low
rank, so the relative form costs only a thin matrix more.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Self, final

import torch
from torch import Tensor

from voltakit.model.encodings import Fitted

LEAST_SHRINKAGE, MOST_SHRINKAGE = 0.01, 0.5
BLOCKS, NARROWEST_BLOCK = 4, 64


@final
class ClassDistance(Fitted):
    centre: Tensor
    whitening: Tensor
    means: Tensor  # whitened, [D, K]
    between: Tensor

    @classmethod
    def blank(cls, size: int, classes: int) -> Self:
        """Of the right shapes to load a fitted state into."""
        shapes = {"centre": [size], "whitening": [size, size], "means": [size, classes]}
        return cls(
            **{name: torch.zeros(shape) for name, shape in shapes.items()},
            between=torch.zeros(size, min(size, classes)),
        )

    @classmethod
    def fit(cls, batches: Iterable[tuple[Tensor, Tensor]], classes: int, shrink_for: int | None = None) -> Self:
        """From batches of (points, labels), in one pass.

        A fold's fit takes `shrink_for`, the rows of the fit that it stands in for. Shrunk more than that one, it
        would give smaller distances, and so a threshold that calls too much unknown.
        """
        totals: list[Tensor] = []
        for points, labels in batches:
            if not totals:
                origin = points.double().mean(0)  # sums about a nearby point do not cancel
            shifted = points.double() - origin
            # Unlike index_add_, this sums in one order on a GPU too.
            sums = shifted.new_zeros(classes, len(origin)).index_put_((labels,), shifted, accumulate=True)
            parts = [labels.bincount(minlength=classes).double(), sums, shifted.T @ shifted]
            totals = [total + part for total, part in zip(totals, parts, strict=True)] if totals else parts
        counts, sums, products = (total.cpu() for total in totals)
        counts = counts[:, None]
        rows, size = float(counts.sum()), len(products)
        commonest = counts.argmax()  # it stands in for a class that has no rows here
        means, centre = torch.where(counts > 0, sums / counts, sums[commonest] / counts[commonest]), sums.sum(0) / rows
        covariance = (products - sums.T @ means) / rows

        # Towards a sphere of the same trace, so that the scale of the points does not matter.
        # Points that vary in few directions need little of it (Chen et al. 2010), and it would hide the faint ones.
        effective_rank = float(covariance.trace() ** 2 / covariance.square().sum().clamp_min(1e-300))
        shrinkage = min(size / 2, 2 * (1 + effective_rank)) / (shrink_for or rows)
        shrinkage = min(max(shrinkage, LEAST_SHRINKAGE), MOST_SHRINKAGE)
        variance = max(float(covariance.trace()), 1e-4 * float(products.trace()) / rows, 1e-30) / size
        identity = torch.eye(size, dtype=torch.float64)
        factor = torch.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * variance * identity)
        whitening = torch.linalg.solve_triangular(factor, identity, upper=False).T

        whitened = (means - centre) @ whitening
        _, lengths, axes = torch.linalg.svd(whitened * (counts / rows).sqrt(), full_matrices=False)
        return cls(
            centre=(centre + origin.cpu()).float(),
            whitening=whitening.float(),
            means=whitened.T.float(),
            between=(axes.T * lengths / (1 + lengths**2).sqrt()).float(),
        )

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The squared distance and the relative one."""
        centred, size = points - self.centre, len(self.centre)
        # The matrix is upper triangular, so going by blocks of columns skips most of its zeros.
        blocks = BLOCKS if size >= BLOCKS * NARROWEST_BLOCK else 1
        edges = pairwise(size * block // blocks for block in range(blocks + 1))
        whitened = torch.cat([centred[:, :end] @ self.whitening[:end, start:end] for start, end in edges], 1)
        nearest = (self.means.square().sum(0) - 2 * (whitened @ self.means)).amin(1)
        distance = (whitened.norm(dim=1).square() + nearest).clamp_min(0)
        return distance, nearest + (whitened @ self.between).square().sum(1)
