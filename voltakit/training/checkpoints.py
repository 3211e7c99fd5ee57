"""The finished parts of a comparison, kept in the cache until all of it is done."""

import hashlib
import shutil
from collections.abc import Iterable

import numpy as np

from voltakit.storage.cache import cache_folder, remember, remembered
from voltakit.storage.spool import Stored, pieces


class Checkpoints:
    def __init__(self, settings: object, arrays: Iterable[Stored]) -> None:
        """The settings and arrays are all that the results depend on."""
        hasher = hashlib.sha256(repr(settings).encode())
        for array in arrays:
            for rows in pieces(array):
                hasher.update(np.ascontiguousarray(array[rows]).data)
        self.folder = cache_folder("comparisons") / hasher.hexdigest()[:24]

    def get(self, name: str) -> bytes | None:
        return remembered(self.folder / name)

    def put(self, name: str, content: bytes) -> None:
        remember(self.folder / name, content)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
