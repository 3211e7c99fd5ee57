"""Content hashes, which key the feature cache and tell duplicates. Runs store them, so they never change."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Digests
from voltakit.storage.spool import Stored, pieces

DIGEST_BYTES = 16
DIGEST_TYPE = f"S{DIGEST_BYTES}"


def digest_array(array: NDArray[Any]) -> bytes:
    hasher = hashlib.sha256(str(array.shape).encode())
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.digest()[:DIGEST_BYTES]


def digest_arrays(arrays: Iterable[NDArray[Any]]) -> Digests:
    return np.fromiter(map(digest_array, arrays), dtype=DIGEST_TYPE)


def digest_rows(rows: Stored) -> Digests:
    """The SHA-256 of each row of a table as little-endian float32, with one zero and one NaN."""
    digests = np.empty(len(rows), dtype=DIGEST_TYPE)
    for piece in pieces(rows):
        block = rows[piece].astype("<f4", order="C")
        block[block == 0] = 0
        block.view("<u4")[np.isnan(block)] = 0x7FC00000
        packed = block.view(f"V{block.shape[1] * block.itemsize}").ravel().tolist()
        digests[piece] = [hashlib.sha256(row).digest() for row in packed]
    return digests
