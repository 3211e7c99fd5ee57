"""Linear probes: a quick reading of how well some features tell the classes apart."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from voltakit.arrays import Bools, Floats, Ints
from voltakit.model.encodings import EmbeddingEncoding

PENALTY = 10.0  # on the squared weights, against the loss summed over the rows
ITERATIONS = 40


class Probe(nn.Module):
    """Logistic regression on standardised features. If `balanced`, each class counts alike, however few its rows."""

    def __init__(
        self, features: Floats, labels: Ints, classes: int, penalty: float = PENALTY, balanced: bool = False
    ) -> None:
        super().__init__()
        self.encoding = EmbeddingEncoding.fit(features, np.arange(len(features)))
        self.weight = nn.Parameter(torch.zeros(features.shape[1], classes))
        self.bias = nn.Parameter(torch.zeros(classes))
        inputs, targets = self.encoding(torch.from_numpy(features)).inputs, torch.from_numpy(labels).long()
        weights = 1 / targets.bincount(minlength=classes).clamp_min(1) if balanced else None
        optimiser = torch.optim.LBFGS(self.parameters(), max_iter=ITERATIONS, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            total = functional.cross_entropy(inputs @ self.weight + self.bias, targets, weights)
            (total := total + penalty / len(labels) * self.weight.square().sum()).backward()
            return total.detach()

        optimiser.step(loss)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.encoding(features).inputs @ self.weight + self.bias
        return logits

    @torch.no_grad()
    def logits(self, features: Floats) -> Floats:
        logits: Floats = self(torch.from_numpy(features)).numpy()
        return logits


def out_of_fold(features: Floats, labels: Ints, folds: Ints, *others: Floats) -> Floats:
    """Each row's probabilities from a probe that left its fold out: for `features`, then for each of `others`.

    The others are further features of the same rows, on which nothing is fitted. The shape is [1 + others, N, K].
    """
    logits = np.zeros((1 + len(others), len(labels), labels.max() + 1), np.float32)
    for held in _held_out(folds):
        probe = Probe(features[~held], labels[~held], logits.shape[2])
        logits[:, held] = [probe.logits(each[held]) for each in (features, *others)]
    return torch.from_numpy(logits).softmax(2).numpy()


def _held_out(folds: Ints) -> Iterator[Bools]:
    return (held for fold in np.unique(folds) if (~(held := folds == fold)).sum() > 1)
