"""The head of someone else's table model: their scores as logits, and beside them how unfamiliar the row is."""

from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from voltakit.arrays import Bools, Floats, Ints
from voltakit.calibration.temperature import fit_temperature
from voltakit.foreign.head import FIT_ROWS, for_each_class
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import EXCESS_WEIGHT, TableEncoding
from voltakit.model.head import read_out
from voltakit.model.network import NetworkOutput
from voltakit.storage.spool import Stored

# What a probability of 0 is taken to be. A forest's zero means "under one vote", and a softmax's next to nothing.
FLOORS = (1e-30, 1e-12, 1e-7, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1)
LEAST_GAIN = 0.005  # in NLL, for a higher floor, which blurs the small probabilities
ROUNDING = 1e-4
LARGEST_LOGIT, LEAD = 1e4, 1e-3
FEWEST_ROWS = 5  # to learn a column's gaps from, and to hide a row in the mean of a class


@final
class TableHead(nn.Module):
    """`scores` ends in the place of their label. With a `floor` the others are probabilities, and else logits."""

    def __init__(self, encoding: TableEncoding, distance: ClassDistance, floor: float | None) -> None:
        super().__init__()
        self.encoding, self.distance, self.floor = encoding, distance, floor

    def forward(self, features: Tensor, scores: Tensor) -> dict[str, Tensor]:
        encoded, has_failed = self.encoding(features), ~scores.isfinite().all(1, keepdim=True)
        logits = as_logits(torch.where(has_failed, 0, scores[:, :-1]), self.floor)
        logits = _with_label_first(torch.where(has_failed, 0, logits), scores[:, -1:])
        # Their confidence has no say in the score: a linear model is surest of the rows that are farthest away.
        score = (self.distance(encoded.geometry)[0] + 1).log()
        excess = encoded.excess + EXCESS_WEIGHT * has_failed[:, 0].float()
        return read_out(NetworkOutput(logits, encoded.geometry, score=score), None, excess)


def as_logits(scores: Tensor, floor: float | None) -> Tensor:
    if floor is None:
        return for_each_class(scores).clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
    probabilities = torch.cat([1 - scores, scores], 1) if scores.shape[1] == 1 else scores
    # In two steps, since the exporter drops the addition of a number that is close to 0.
    return (probabilities.clamp_min(0) + floor).clamp_min(floor).log()


def fit_floor(scores: Floats, labels: Ints) -> float | None:
    """The floor with the lowest NLL at its best temperature, or None if these are no probabilities."""
    if scores.min() < -ROUNDING or scores.max() > 1 + ROUNDING:
        return None

    def loss(floor: float) -> float:
        logits = as_logits(torch.from_numpy(scores), floor)
        scaled = logits / fit_temperature(logits.numpy(), labels).temperature
        return float(nn.functional.cross_entropy(scaled, torch.from_numpy(labels)))

    losses = [loss(floor) for floor in FLOORS]
    return next(floor for floor, each in zip(FLOORS, losses, strict=True) if each <= min(losses) + LEAST_GAIN)


def fit_distance(encoding: TableEncoding, values: Stored, labels: Ints, rows: Ints, shrink_for: int) -> ClassDistance:
    counts = np.bincount(labels[rows])
    pooled = np.where(counts[labels[rows]] < FEWEST_ROWS, counts.argmax(), labels[rows])
    seen, places = np.unique(pooled, return_inverse=True)
    parts = (slice(start, start + FIT_ROWS) for start in range(0, len(rows), FIT_ROWS))
    batches = (
        (encoding(torch.from_numpy(values[rows[part]])).geometry, torch.from_numpy(places[part])) for part in parts
    )
    return ClassDistance.fit(batches, len(seen), shrink_for)


def gap_costs(gaps: Bools, takes_gaps: Sequence[bool]) -> Tensor:
    """A row is unknown with a gap where these rows had next to none, or with more gaps than any of them."""
    is_usual = (gaps.sum(0) >= FEWEST_ROWS) & takes_gaps
    most = gaps[:, is_usual].sum(1).max()
    return torch.tensor(np.column_stack([2.0 * ~is_usual, is_usual / (most + 0.5)]), dtype=torch.float32)


def _with_label_first(logits: Tensor, place: Tensor) -> Tensor:
    is_label = torch.arange(logits.shape[1], dtype=torch.float32) == place
    rival = logits.masked_fill(is_label, -LARGEST_LOGIT).amax(1, keepdim=True)
    return torch.where(is_label, torch.maximum(logits, rival + LEAD), logits)
