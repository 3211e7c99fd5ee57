"""The finished parts of a comparison, kept in the cache until all of it is done."""

import hashlib
import shutil
from collections.abc import Iterable

import numpy as np

from voltakit.data.spool import Stored, pieces
from voltakit.storage import cache_folder, write_to_cache

CHECKSUM_BYTES = 32


class Checkpoints:
    def __init__(self, settings: object, arrays: Iterable[Stored]) -> None:
        """The settings and arrays are all that the results depend on."""
        hasher = hashlib.sha256(repr(settings).encode())
        for array in arrays:
            for rows in pieces(array):
                hasher.update(np.ascontiguousarray(array[rows]).data)
        self.folder = cache_folder("comparisons") / hasher.hexdigest()[:24]

    def get(self, name: str) -> bytes | None:
        path = self.folder / name
        stored = path.read_bytes() if path.exists() else b""
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == checksum else None

    def put(self, name: str, content: bytes) -> None:
        write_to_cache(self.folder / name, hashlib.sha256(content).digest() + content)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
