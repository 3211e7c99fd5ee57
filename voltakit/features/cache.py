"""The HDF5 feature cache.

Each engine has a folder of shards. A shard appears whole and never changes, so a killed writer loses only
its last seconds, and any number of processes share the cache without locks.
"""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import h5py
import numpy as np

from voltakit.arrays import Digests, Floats, Ints, NamedArrays, Pixels
from voltakit.storage.cache import cache_folder, write_to_cache

LAYOUT = 2  # raise it when decoding or preprocessing changes what an unchanged image gives


@dataclass(frozen=True)
class Entries(NamedArrays):
    features: Floats
    pictures: Digests  # of the decoded pixels, so that one picture saved in two ways is known as one
    sketches: Pixels  # which tell altered copies


class FeatureCache:
    def __init__(self, key: str) -> None:
        self.folder = cache_folder("features") / f"{key}-v{LAYOUT}"

    def find(self, digests: Digests) -> Iterator[tuple[Ints, Entries]]:
        """Yield, shard by shard, which of these digests are stored, and their entries."""
        order = np.argsort(digests)
        wanted = digests[order]
        for shard in sorted(self.folder.glob("*.h5")):
            try:
                with h5py.File(shard, "r", locking=False) as file:
                    stored, places = np.unique(file["digests"][:], return_index=True)
                    first, end = (np.searchsorted(wanted, stored, side) for side in ("left", "right"))
                    if (first == end).all():
                        continue
                    entries = Entries.of(file)
            except (OSError, KeyError, RuntimeError):  # damaged: its images are extracted again
                continue
            # An entry serves every copy of its image. The work is that of the shard, however many are wanted.
            copies = end - first
            rows = order[np.repeat(end - copies.cumsum(), copies) + np.arange(copies.sum())]
            in_order = np.argsort(rows)
            yield rows[in_order], entries.take(np.repeat(places, copies)[in_order])

    def add(self, digests: Digests, entries: Entries) -> None:
        # Built in memory: HDF5 does not recover cleanly from a write that fails.
        with h5py.File.in_memory() as file:
            for name, array in ({"digests": digests} | vars(entries)).items():
                file.create_dataset(name, data=array, chunks=array.shape, fletcher32=True)
            file.flush()
            image = file.id.get_file_image()
        write_to_cache(self.folder / f"{uuid.uuid4().hex}.h5", image)
