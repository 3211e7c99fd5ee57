"""Content hashes, which key the feature cache and tell duplicates."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Digests

DIGEST_BYTES = 16


def digest_array(array: NDArray[Any]) -> bytes:
    hasher = hashlib.sha256(str(array.shape).encode())
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.digest()[:DIGEST_BYTES]


def digest_rows(rows: NDArray[Any]) -> Digests:
    return np.array([digest_array(row) for row in rows], dtype=f"S{DIGEST_BYTES}")
