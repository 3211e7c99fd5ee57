"""The rows that `calibrate` works on: choosing them, running a model on them, and giving each its role."""

import base64
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Digests, Ints, Pixels
from voltakit.data.dataset import Column, Dataset, Images, Rows
from voltakit.data.digests import DIGEST_TYPE, digest_arrays
from voltakit.data.labels import class_numbers, sorted_classes
from voltakit.data.load import load_dataset
from voltakit.data.splits import Role, Split, find_identities, find_units, unit_ranks
from voltakit.errors import VoltakitError
from voltakit.progress import progress_bar
from voltakit.runtime.batches import map_images, report_unreadable, stack_alike
from voltakit.runtime.predictor import TABLE_BATCH
from voltakit.runtime.threads import usable_cores
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

FEWEST_UNITS = 20
TEST_EVERY = 4
ROWS_FOR_A_ROLE = 500  # with fewer, the roles share their rows
FOLDS = 5
FINGERPRINT = "S4"

Run = Callable[[NDArray[Any]], Sequence[NDArray[Any]]]


@dataclass(frozen=True)
class Answered:
    """The usable rows, with the arrays that a model gave for them."""

    inputs: Images | Rows
    labels: Ints
    units: Ints
    arrays: list[NDArray[Any]]


def open_rows(data: str | Path, label: str | None, group: str | None, columns: tuple[Column, ...] | None) -> Dataset:
    """Of data that comes split, the validation part, which leaves the test part to `bench`; else the test part."""
    dataset = load_dataset(data, label=label, group=group, columns=columns)
    if isinstance(dataset.inputs, Rows) and columns is None:
        raise VoltakitError(f"The model takes images, and {data} is a table. Give class folders of images.")
    if isinstance(dataset.inputs, Images) and columns is not None:
        raise VoltakitError(f"The model takes a table, and {data} holds images. Give a table with its columns.")
    if dataset.parts is None:
        return dataset
    for part in ("val", "test"):
        if part in dataset.parts:
            logger.info("Using the %s part of %s.", part, data)
            return dataset.take(np.flatnonzero(dataset.parts == part))
    logger.warning("%s has only a train part. Calibration fails on rows that the model was trained on.", data)
    return dataset


def answer_rows(dataset: Dataset, classes: Sequence[str], run: Run) -> Answered:
    """Run the model once on every row of one of its classes."""
    assert dataset.labels is not None
    labels = class_numbers(dataset.labels, classes)
    if strangers := sorted_classes(dataset.labels[labels < 0]):
        if (labels < 0).all():
            raise VoltakitError(
                f"No class of the data ({listing(strangers)}) is one of the model's ({listing(classes)}). "
                "Name them alike."
            )
        logger.warning("Left out, as the model has no such class: %s.", listing(strangers))
    rows = np.flatnonzero(labels >= 0)
    inputs = dataset.inputs.take(rows)
    if isinstance(inputs, Rows):
        answers = [run(inputs.values[start : start + TABLE_BATCH]) for start in range(0, len(inputs), TABLE_BATCH)]
        contents = inputs.digests()
    else:
        read, answers, contents = _answer_images(inputs, run)
        rows = rows[read]
    identities = find_identities(contents, inputs.values if isinstance(inputs, Rows) else None)
    units = find_units(identities, None if dataset.groups is None else dataset.groups[rows])
    if (count := len(np.unique(units))) < FEWEST_UNITS:
        raise VoltakitError(
            f"The data has {counted(count, 'distinct row')} or groups that can be used. "
            f"Calibration needs at least {FEWEST_UNITS}, and a few hundred to work well."
        )
    if len(np.unique(labels[rows])) < 2:
        raise VoltakitError(f"All rows have the class {classes[labels[rows[0]]]!r}. Add rows of the model's others.")
    arrays = [np.concatenate(parts) for parts in zip(*answers, strict=True)]
    return Answered(dataset.inputs.take(rows), labels[rows], units, arrays)


def assign_roles(rows: Answered, roles: Sequence[Role], seed: int) -> Split:
    """A quarter of each class is for the figures. The rest is dealt to `roles`, or to folds if it is too little."""
    rng = np.random.default_rng(seed)
    pool = unit_ranks(rows.labels, rows.units, rng) % TEST_EVERY != TEST_EVERY - 1
    ranks = unit_ranks(rows.labels[pool], rows.units[pool], rng)
    split = Split(np.full(len(pool), Role.TEST, np.int8), np.full(len(pool), -1, np.int8))
    if ranks.max() + 1 >= ROWS_FOR_A_ROLE * len(roles):
        split.roles[pool] = np.array(roles)[ranks % len(roles)]
    else:
        split.roles[pool], split.folds[pool] = Role.FIT, ranks % FOLDS
    return split


def fingerprints(digests: Digests) -> str:
    """Enough of each row's hash to know it again, as text for a file's metadata."""
    return base64.b64encode(np.unique(digests.astype(FINGERPRINT)).tobytes()).decode()


def has_fingerprint(digests: Digests, known: str) -> NDArray[np.bool_]:
    return np.isin(digests.astype(FINGERPRINT), np.frombuffer(base64.b64decode(known), FINGERPRINT))


def _answer_images(images: Images, run: Run) -> tuple[Ints, list[Sequence[NDArray[Any]]], Digests]:
    def work(pictures: Iterator[Pixels]) -> list[tuple[Sequence[NDArray[Any]], Digests]]:
        return [(run(stack), digest_arrays(stack)) for stack in stack_alike(pictures)]

    batches = []
    with progress_bar("Running the model", len(images)) as advance:
        for batch in map_images(images, work, batch_size=4, workers=usable_cores()):
            batches.append(batch)
            advance(len(batch.indices) + len(batch.errors))
    report_unreadable([error for batch in batches for error in batch.errors.values()], len(images))
    stacks = [stack for batch in batches for stack in batch.result]
    contents = np.concatenate([digests for _, digests in stacks], dtype=DIGEST_TYPE)
    return np.concatenate([batch.indices for batch in batches]), [arrays for arrays, _ in stacks], contents
