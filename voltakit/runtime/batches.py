"""Decoding images and running a model on them, a batch for each worker thread."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from voltakit.arrays import Ints, Pixels
from voltakit.data.dataset import Images
from voltakit.errors import UnreadableImageError, VoltakitError

logger = logging.getLogger(__name__)

STACK_BYTES = 8_000_000  # large photos go through one at a time, which bounds memory
MAX_UNREADABLE_SHARE = 0.05

Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch(Generic[Result]):
    indices: Ints  # the images that were read
    result: Result | None  # None if there were none
    errors: dict[int, str]  # the others, and why not


def readable(images: Images) -> Iterator[Pixels]:
    """For a glance at a sample. Unreadable images are reported where all of them are gone through."""
    for index in range(len(images)):
        with suppress(UnreadableImageError):
            yield images.read(index)


def stack_alike(pictures: Iterable[Pixels]) -> Iterator[Pixels]:
    """Join neighbours of one size into [N, H, W, 3] arrays."""
    held: list[Pixels] = []
    for picture in pictures:
        if held and picture.shape != held[0].shape:
            yield _stack(held)
        held.append(picture)
        if len(held) * picture.nbytes >= STACK_BYTES:
            yield _stack(held)
    if held:
        yield _stack(held)


def _stack(held: list[Pixels]) -> Pixels:
    stacked = held[0][None] if len(held) == 1 else np.stack(held)
    held.clear()
    return stacked


def map_images(
    images: Images,
    function: Callable[[Iterator[Pixels]], Result],
    *,
    batch_size: int,
    workers: int,
    min_side: int | None = None,
) -> Iterator[Batch[Result]]:
    """Call `function` on each batch's readable images, in stacks of one size, and yield the results in order.

    A worker decodes a batch and then runs it, so one worker's decoding overlaps another's model.
    """

    def work(start: int) -> Batch[Result]:
        read: list[int] = []
        errors: dict[int, str] = {}

        def pictures() -> Iterator[Pixels]:
            for index in range(start, min(start + batch_size, len(images))):
                try:
                    yield images.read(index, min_side)
                    read.append(index)
                except UnreadableImageError as error:
                    errors[index] = str(error)

        stacks = stack_alike(pictures())
        first = next(stacks, None)
        result = None if first is None else function(chain([first], stacks))
        return Batch(np.array(read, dtype=np.int64), result, errors)

    return map_in_order(work, range(0, len(images), batch_size), workers)


def map_in_order(work: Callable[[int], Result], starts: range, workers: int) -> Iterator[Result]:
    """Like a pool's `map`, but only a little ahead of the reader, so that results never pile up."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for start in starts:
            pending.append(pool.submit(work, start))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def report_unreadable(errors: list[str], total: int) -> None:
    """Name every skipped image, and stop where so many are missing that figures would mislead."""
    for error in errors:
        logger.warning("Skipped: %s", error)
    if len(errors) == total > 0 or len(errors) > max(3, MAX_UNREADABLE_SHARE * total):
        raise VoltakitError(
            f"{len(errors)} of {total} images are unreadable, more than {MAX_UNREADABLE_SHARE:.0%}. "
            "Replace or remove the files named above."
        )
    if errors:
        logger.warning("Skipped %d unreadable of %d images.", len(errors), total)
