"""The six outputs of every exported file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from voltakit.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Outputs:
    """One row for each input, named and typed as in the file."""

    probabilities: Floats
    label: Ints
    confidence: Floats
    ood_score: Floats
    is_unknown: Bools
    prediction_set: Bools

    def __len__(self) -> int:
        return len(self.label)

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(getattr(self, name)[rows] for name in OUTPUT_NAMES))

    @classmethod
    def blank(cls, rows: int, classes: int) -> Self:
        return cls(
            probabilities=np.zeros((rows, classes), np.float32),
            label=np.zeros(rows, np.int32),
            confidence=np.zeros(rows, np.float32),
            ood_score=np.zeros(rows, np.float32),
            is_unknown=np.zeros(rows, bool),
            prediction_set=np.zeros((rows, classes), bool),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in OUTPUT_NAMES))


OUTPUT_NAMES = [field.name for field in fields(Outputs)]
