"""The six outputs of every exported file."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voltakit.arrays import Bools, Floats, Ints, NamedArrays


@dataclass(frozen=True)
class Outputs(NamedArrays):
    """One row for each input, named and typed as in the file."""

    probabilities: Floats
    label: Ints
    confidence: Floats
    ood_score: Floats
    is_unknown: Bools
    prediction_set: Bools

    def __len__(self) -> int:
        return len(self.label)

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
