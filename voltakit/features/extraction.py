"""Features for a set of images: from the cache where it has them, else from an engine."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Digests, Ints, Pixels
from voltakit.data.dataset import Images, Inputs, Rows
from voltakit.data.digests import DIGEST_TYPE, digest_array
from voltakit.data.photos.copies import sketch
from voltakit.errors import VoltakitError
from voltakit.features.cache import Entries, FeatureCache
from voltakit.features.engines import Engine
from voltakit.progress import progress_bar
from voltakit.runtime.batches import map_images, report_unreadable
from voltakit.storage.spool import Stored, allocate, take_rows

SHARD_SECONDS = 10  # the most work that a kill can cost
SHARD_ROWS = 8192


@dataclass(frozen=True)
class Extraction:
    """One row for each readable input."""

    rows: Ints  # their places among the inputs
    features: Stored
    digests: Digests | None = None  # this, the pictures and the sketches are of images only
    pictures: Digests | None = None
    sketches: Stored | None = None
    extracted: int = 0  # how many were not in the cache


def extract(inputs: Inputs, engine: Engine | None) -> Extraction:
    """A table is its own features, and has no engine."""
    if isinstance(inputs, Rows):
        return Extraction(np.arange(len(inputs)), inputs.values)
    assert engine is not None
    digests, arrays = inputs.digests(), dict[str, Stored]()
    found, extracted, errors = np.zeros(len(inputs), bool), 0, list[str]()
    for rows, entries, is_new in _all_shards(inputs, digests, engine, errors):
        for name, array in vars(entries).items():
            if name not in arrays:
                arrays[name] = allocate((len(inputs), *array.shape[1:]), array.dtype)
            arrays[name][rows] = array
        found[rows], extracted = True, extracted + is_new * len(rows)
    report_unreadable(errors, len(inputs))
    rows = np.flatnonzero(found)
    features, pictures, sketches = (take_rows(arrays[name], rows) for name in ("features", "pictures", "sketches"))
    return Extraction(rows, features, digests[rows], pictures[:], sketches, extracted)


def extract_into_cache(images: Images, engine: Engine) -> None:
    """Unreadable images are left for `extract` to report."""
    for _ in _all_shards(images, images.digests(), engine, errors=[]):
        pass


def _all_shards(
    images: Images, digests: Digests, engine: Engine, errors: list[str]
) -> Iterator[tuple[Ints, Entries, bool]]:
    """Rows, their entries and whether those are new: first what the cache has, then the rest, which it gets."""
    cache, cached = FeatureCache(engine.key), np.zeros(len(images), bool)
    for rows, entries in cache.find(digests):
        cached[rows] = True
        yield rows, entries, False
    if len(missing := np.flatnonzero(~cached)):
        for positions, entries in _extract_shards(images.take(missing), engine, errors):
            if engine.cached:
                cache.add(digests[missing[positions]], entries)
            yield missing[positions], entries, True


def _extract_shards(images: Images, engine: Engine, errors: list[str]) -> Iterator[tuple[Ints, Entries]]:
    with engine.started() as embed, progress_bar("Extracting features", len(images)) as advance:

        def work(stacks: Iterator[Pixels]) -> Entries:
            pictures, sketches = list[bytes](), list[Pixels]()

            def noted(stack: Pixels) -> Pixels:
                pictures.extend(map(digest_array, stack))
                sketches.extend(map(sketch, stack))
                return stack

            if not np.isfinite(features := embed(map(noted, stacks))).all():
                raise VoltakitError("The model's outputs are not finite. Check its weights, and any --mean and --std.")
            return Entries(features, np.array(pictures, DIGEST_TYPE), np.array(sketches))

        held: list[tuple[Ints, Entries]] = []
        due = time.monotonic() + SHARD_SECONDS
        for batch in map_images(
            images, work, batch_size=engine.batch_size, workers=engine.workers, min_side=engine.min_side
        ):
            errors.extend(batch.errors.values())
            if batch.result is not None:
                held.append((batch.indices, batch.result))
            advance(len(batch.indices) + len(batch.errors))
            if held and (time.monotonic() > due or len(held) * engine.batch_size >= SHARD_ROWS):
                yield _join(held)
                held, due = [], time.monotonic() + SHARD_SECONDS
        if held:
            yield _join(held)


def _join(batches: list[tuple[Ints, Entries]]) -> tuple[Ints, Entries]:
    indices, entries = zip(*batches, strict=True)
    return np.concatenate(indices), Entries.join(entries)
