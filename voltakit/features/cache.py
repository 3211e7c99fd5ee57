"""The HDF5 feature cache.

Each engine has a folder of shards. A shard appears whole and never changes, so a killed writer loses only
its last seconds, and any number of processes share the cache without locks.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from voltakit.arrays import Digests, Floats, Ints
from voltakit.errors import VoltakitError
from voltakit.storage import cache_folder, staged

LAYOUT = 1  # raise it when decoding or preprocessing changes what an unchanged image gives


@dataclass(frozen=True)
class Entries:
    features: Floats
    pictures: Digests  # of the decoded pixels, so that one picture saved in two ways is known as one


class FeatureCache:
    def __init__(self, key: str) -> None:
        self.folder = cache_folder("features") / f"{key}-v{LAYOUT}"

    def find(self, digests: Digests) -> Iterator[tuple[Ints, Entries]]:
        """Yield, shard by shard, which of these digests are stored, and their entries."""
        wanted, wanted_of_row = np.unique(digests, return_inverse=True)
        for shard in sorted(self.folder.glob("*.h5")):
            try:
                with h5py.File(shard, "r", locking=False) as file:
                    stored = file["digests"][:]
                    place = np.searchsorted(wanted, stored).clip(max=len(wanted) - 1)
                    hits = np.flatnonzero(wanted[place] == stored)
                    if not len(hits):
                        continue
                    features, pictures = file["features"][:], file["pictures"][:]
            except (OSError, KeyError, RuntimeError):  # damaged: its images are extracted again
                continue
            source = np.full(len(wanted), -1)
            source[place[hits]] = hits
            rows = np.flatnonzero(source[wanted_of_row] >= 0)
            chosen = source[wanted_of_row[rows]]
            yield rows, Entries(features[chosen], pictures[chosen])

    def add(self, digests: Digests, entries: Entries) -> None:
        arrays = {"digests": digests, "features": entries.features, "pictures": entries.pictures}
        # Built in memory: HDF5 does not recover cleanly from a write that fails.
        with h5py.File.in_memory() as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, chunks=array.shape, fletcher32=True)
            file.flush()
            image = file.id.get_file_image()
        with writing_to_cache(self.folder / f"{uuid.uuid4().hex}.h5") as draft:
            draft.write_bytes(image)


@contextmanager
def writing_to_cache(target: Path) -> Iterator[Path]:
    try:
        with staged(target) as draft:
            yield draft
    except OSError as error:
        raise VoltakitError(
            f"Cannot write to the cache in {cache_folder()}: {error.strerror}. "
            "Free some space there, or set VOLTAKIT_CACHE to a writable folder."
        ) from error
