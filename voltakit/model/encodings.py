"""From backbone features or raw table values to what a network and the distance score work on."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.arrays import Floats, Ints
from voltakit.data.dataset import Column
from voltakit.runtime.metadata import ColumnLimits
from voltakit.storage.spool import Stored

SAMPLE_ROWS = 50_000  # enough for a mean or a quantile
WIDE = 128  # a table with this many numbers is treated like an embedding
BINS, EXTREME_ROWS = 8, 5
MOST_FLAGS, COLUMN_FLAGS = 1024, 256  # in all, and for one column; the distance score grows with their square
LARGEST_VALUE = 1e30
EXCESS_WEIGHT = 1e4  # outweighs any method's own score


class Encoded(NamedTuple):
    inputs: Tensor  # for the network, each of about unit scale
    geometry: Tensor  # for the distance score
    excess: Tensor


class Fitted(nn.Module):
    """A module that is nothing but tensors worked out from the training rows."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.contiguous())


class Encoding(Fitted, ABC):
    @property
    @abstractmethod
    def size(self) -> int:
        """Of a row of features."""

    @abstractmethod
    def forward(self, features: Tensor) -> Encoded: ...


@final
class EmbeddingEncoding(Encoding):
    mean: Tensor
    scale: Tensor

    @property
    def size(self) -> int:
        return len(self.mean)

    @classmethod
    def fit(cls, features: Stored, rows: Ints) -> Self:
        sample = torch.from_numpy(features[_some(rows)])
        deviation = sample.std(0)
        # The floor keeps a feature that is nearly dead in training from swamping the others later.
        return cls(mean=sample.mean(0), scale=1 / deviation.clamp_min(0.1 * deviation.mean() + 1e-12))

    def forward(self, features: Tensor) -> Encoded:
        inputs = (features - self.mean) * self.scale
        return Encoded(inputs, functional.normalize(features), torch.zeros_like(features[:, 0]))


@final
class TableEncoding(Encoding):
    """Numbers are centred, their tails tamed, and also spread over quantile bins; categories are one-hot."""

    middle: Tensor  # for each column: what stands in for a missing value
    low: Tensor
    high: Tensor
    width: Tensor
    numbers: Tensor  # the numeric columns that vary
    spread: Tensor
    bin_columns: Tensor
    bin_starts: Tensor
    bin_widths: Tensor
    flag_columns: Tensor  # a flag is 1 where its column holds its value
    flag_values: Tensor
    gap_columns: Tensor  # the columns that were ever missing
    gap_costs: Tensor  # [D, 2]: a row is unknown once either kind of cost of its gaps adds up to more than 1
    mean: Tensor

    @property
    def size(self) -> int:
        return len(self.middle)

    @classmethod
    def fit(cls, values: Stored, rows: Ints, columns: tuple[Column, ...]) -> Self:
        sample = np.asfortranarray(values[_some(rows)])
        middle, (least, greatest) = np.zeros(len(columns)), _finite_range(values, rows)
        low, high = _rounded_outward(*np.clip([least, greatest], -LARGEST_VALUE, LARGEST_VALUE))
        categorical = sum(column.categories is not None for column in columns)
        most_flags = int(np.clip(MOST_FLAGS // max(categorical, 1), 4, COLUMN_FLAGS))
        numbers, spread, gaps = [], [], []
        bins: list[tuple[int, float, float]] = []
        flags: list[tuple[int, float]] = []
        for index, column in enumerate(columns):
            seen = sample[:, index][np.isfinite(sample[:, index])].astype(np.float64)
            seen = seen.clip(-LARGEST_VALUE, LARGEST_VALUE)
            if 0 < len(seen) < len(sample):
                gaps.append(index)
            if column.categories is not None:
                middle[index], low[index], high[index] = -1, -1, len(column.categories)
                found, counts = np.unique(seen, return_counts=True)
                flags += [(index, value) for value in found[np.argsort(-counts, kind="stable")[:most_flags]]]
            elif len(seen):
                lower, upper = np.quantile(seen, [0.16, 0.84])
                deviation = (upper - lower) / 2 or seen.std()
                # Quantiles are values of single rows, which a file must not hold. So they go onto a grid, and the
                # outer ones stop a few rows short of the extremes.
                edge = min((EXTREME_ROWS - 1) / len(seen), 0.5 / BINS)
                step = _round_step(deviation / 5 or (high[index] - low[index]) / 5)
                knots = np.round(np.quantile(seen, np.linspace(0, 1, BINS + 1).clip(edge, 1 - edge)) / step) * step
                middle[index] = knots[BINS // 2]
                if deviation:
                    numbers.append(index)
                    spread.append(np.round(deviation / step) * step)
                    knots = np.unique(knots.astype(np.float32))
                    bins += [(index, start, width) for start, width in zip(knots, np.diff(knots), strict=False)]
        if len(numbers) >= WIDE:
            bins = []
        width = np.where(least < greatest, high - low, np.maximum(np.abs(high), 1))
        if len(numbers) >= WIDE:  # a unit of an embedding that barely fired in training has no range to speak of
            width = np.maximum(width, np.median(width))

        reals = {"middle": middle, "low": low, "high": high, "width": width, "spread": spread, "mean": [0]}
        reals |= {"bin_starts": [b[1] for b in bins], "bin_widths": [b[2] for b in bins]}
        reals |= {"flag_values": [value for _, value in flags], "gap_costs": np.zeros((len(columns), 2))}
        indices = {"numbers": numbers, "gap_columns": gaps, "bin_columns": [b[0] for b in bins]}
        indices |= {"flag_columns": [index for index, _ in flags]}
        encoding = cls(
            **{name: torch.tensor(array, dtype=torch.float32) for name, array in reals.items()},
            **{name: torch.tensor(array, dtype=torch.int64) for name, array in indices.items()},
        )
        encoding.mean = encoding(torch.from_numpy(values[_some(rows, 10_000)])).inputs.mean(0)
        return encoding

    def limits(self) -> list[ColumnLimits]:
        columns = zip(self.low.tolist(), self.high.tolist(), self.gap_costs.tolist(), strict=True)
        return [{"low": low, "high": high, "gap_costs": costs} for low, high, costs in columns]

    def forward(self, features: Tensor) -> Encoded:
        missing = features.isnan()
        values = torch.where(missing, self.middle, features).clamp(-LARGEST_VALUE, LARGEST_VALUE)
        beyond = (torch.maximum(self.low - values, values - self.high) / self.width).amax(1)
        # Past a whole range's width outside the range, a value is not of the kind that was trained on.
        beyond = torch.maximum(beyond, (missing.float() @ self.gap_costs).amax(1))
        excess = EXCESS_WEIGHT * (beyond - 1).clamp(0.0, LARGEST_VALUE)

        plain, extra = [], []
        if len(self.numbers):
            centred = (values - self.middle).index_select(1, self.numbers)
            standard = (centred / self.spread).clamp(-1e6, 1e6)
            plain.append(standard.sign() * 3 * (1 + standard.abs() / 3).log())
        if len(self.flag_columns):
            plain.append(2 * (values.index_select(1, self.flag_columns) == self.flag_values).float())
        if len(self.bin_columns):
            extra.append(((values.index_select(1, self.bin_columns) - self.bin_starts) / self.bin_widths).clamp(0, 1))
        if len(self.gap_columns):
            extra.append(missing.float().index_select(1, self.gap_columns))
        plain = plain or [torch.zeros_like(values[:, :1])]

        geometry = torch.cat(plain, 1)
        if len(self.numbers) >= WIDE:  # an embedding's direction says more than its length
            geometry = functional.normalize(plain[0] + self.middle.index_select(0, self.numbers) / self.spread)
        return Encoded(torch.cat(plain + extra, 1) - self.mean, geometry, excess)


def _some(rows: Ints, most: int = SAMPLE_ROWS) -> Ints:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _round_step(size: Any) -> Any:
    """The largest power of ten that is at most that."""
    return 10.0 ** np.floor(np.log10(size))


def _rounded_outward(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """To round numbers beyond them: an extreme, such as the top income, is one person's value."""
    step = _round_step(np.where(high > low, high - low, np.maximum(np.abs(high), 1)) / 4)
    return (np.ceil(low / step - 1e-3) - 1) * step, (np.floor(high / step + 1e-3) + 1) * step


def _finite_range(values: Stored, rows: Ints) -> tuple[Floats, Floats]:
    """Of each column over these rows, or 0 where it has no value. In pieces, as a copy may not fit in memory."""
    low, high = np.full(values.shape[1], np.inf), np.full(values.shape[1], -np.inf)
    for start in range(0, len(rows), SAMPLE_ROWS):
        piece = values[rows[start : start + SAMPLE_ROWS]]
        piece[np.isinf(piece)] = np.nan
        low, high = np.fmin(low, np.fmin.reduce(piece)), np.fmax(high, np.fmax.reduce(piece))
    return np.where(low <= high, low, 0), np.where(low <= high, high, 0)
