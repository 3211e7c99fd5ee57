"""The outputs of every exported file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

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
    is_accepted: Bools

    def __len__(self) -> int:
        return len(self.label)

    @property
    def likeliest(self) -> Ints:
        """The label that equal costs would give."""
        return np.where(self.confidence < self.probabilities.max(1), self.probabilities.argmax(1), self.label)

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        """A file of format 1 has no `is_accepted`, and accepts nothing."""
        return super().of({"is_accepted": np.zeros(len(arrays["label"]), bool), **arrays})

    @classmethod
    def blank(cls, rows: int, classes: int) -> Self:
        return cls(
            probabilities=np.zeros((rows, classes), np.float32),
            label=np.zeros(rows, np.int32),
            confidence=np.zeros(rows, np.float32),
            ood_score=np.zeros(rows, np.float32),
            is_unknown=np.zeros(rows, bool),
            prediction_set=np.zeros((rows, classes), bool),
            is_accepted=np.zeros(rows, bool),
        )
