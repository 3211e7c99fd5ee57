"""Names for the array types that cross between layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Names = NDArray[np.str_]
Pixels = NDArray[np.uint8]
Digests = NDArray[np.bytes_]  # dtype S16: the first 128 bits of a SHA-256
Keys = NDArray[np.uint64]  # shorter hashes, which are quick to sort


@dataclass(frozen=True)
class NamedArrays:
    """A record of arrays. Its fields have the names that the tensors have in a graph or a file."""

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**{field.name: np.asarray(arrays[field.name]) for field in fields(cls)})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})
