"""Features for a set of images: from the cache where it has them, else from an engine."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Bools, Digests, Ints, Pixels
from voltakit.data.dataset import Images
from voltakit.data.digests import digest_array
from voltakit.features.cache import Entries, FeatureCache
from voltakit.features.engines import Engine
from voltakit.progress import progress_bar
from voltakit.runtime.batches import map_images, report_unreadable, stack_alike
from voltakit.storage.spool import Stored, allocate

SHARD_SECONDS = 10  # the most work that a kill can cost
SHARD_ROWS = 8192


@dataclass(frozen=True)
class Extraction:
    """One row for each image; those of unreadable images hold zeros."""

    features: Stored
    digests: Digests
    pictures: Digests
    readable: Bools
    extracted: int  # how many were not in the cache


def extract(images: Images, engine: Engine) -> Extraction:
    digests, errors = images.digests(), list[str]()
    features: Stored = np.zeros((len(images), 0), np.float32)
    pictures, found, extracted = np.zeros_like(digests), np.zeros(len(images), bool), 0
    for rows, entries, is_new in _all_shards(images, digests, engine, errors):
        if not features.shape[1]:
            features = allocate((len(images), entries.features.shape[1]), np.float32)
        features[rows], pictures[rows], found[rows] = entries.features, entries.pictures, True
        extracted += is_new * len(rows)
    report_unreadable(errors, len(images))
    return Extraction(features, digests, pictures, found, extracted)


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
            cache.add(digests[missing[positions]], entries)
            yield missing[positions], entries, True


def _extract_shards(images: Images, engine: Engine, errors: list[str]) -> Iterator[tuple[Ints, Entries]]:
    with engine.started() as embed, progress_bar("Extracting features", len(images)) as advance:

        def work(decoded: Iterator[Pixels]) -> Entries | None:
            pictures: list[bytes] = []

            def stacks() -> Iterator[Pixels]:
                for stack in stack_alike(decoded):
                    pictures.extend(digest_array(picture) for picture in stack)
                    yield stack

            features = embed(stacks())
            return Entries(features, np.array(pictures, "S16")) if pictures else None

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
    return np.concatenate([indices for indices, _ in batches]), Entries(
        np.concatenate([entries.features for _, entries in batches]),
        np.concatenate([entries.pictures for _, entries in batches]),
    )
