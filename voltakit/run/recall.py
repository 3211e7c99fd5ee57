"""Finding a run's rows again, by content, in the data that it was trained on, with the labels that they have now."""

import csv
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from voltakit.arrays import Digests, Ints
from voltakit.data.dataset import IN_MEMORY, Dataset, Rows
from voltakit.data.digests import locate, numbered, scramble, short_keys
from voltakit.data.labels import class_numbers
from voltakit.data.load import Source, load_dataset
from voltakit.data.photos.images import ImageArray, ImageFiles
from voltakit.data.reading import AS_SAVED
from voltakit.data.splits import Role
from voltakit.errors import UnknownEncodingError, VoltakitError
from voltakit.run.folder import Run
from voltakit.run.plan import Plan
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

LEAST_FOUND_SHARE = 0.8
KEPT_DATA = "data-"


def keep_data_from_memory(sources: Sequence[Dataset], folder: Path) -> None:
    """Data that has no file of its own is saved with the run, since `export` and `bench` read it again."""
    for index, source in enumerate(sources):
        inputs, labels, path = source.inputs, np.asarray(source.labels), folder / f"{KEPT_DATA}{index}"
        if source.source != IN_MEMORY:
            continue
        if isinstance(inputs, ImageFiles):
            paths = (str(Path(each).absolute()) for each in inputs.paths)
            with path.with_suffix(".csv").open("w", encoding="utf-8", newline="") as stream:
                csv.writer(stream).writerows([("file", "label"), *zip(paths, labels, strict=True)])
        elif isinstance(inputs, Rows):
            np.savez(path, features=inputs.values[:], labels=labels)
        elif isinstance(inputs, ImageArray):
            np.savez(path, images=inputs.stored(), labels=labels)
        else:
            raise VoltakitError("Photos that are bytes in a table in memory cannot be read again. Save it as Parquet.")


def recall_training(run: Run, moved: Source | None = None) -> Plan:
    """The rows of the training data that are still there. `moved` stands in for its path."""
    stored = run.plan.take(run.rows_from(0))
    plan, relabelled = _recall(run, stored, moved, 0, stored.split.held_out())
    if relabelled > 1 - LEAST_FOUND_SHARE:
        raise VoltakitError(f"{relabelled:.0%} of the labels are not those that the model learned. Train again.")
    return plan


def recall_test(run: Run) -> Plan:
    stored = run.plan.take(run.rows_from(-1))
    plan, _ = _recall(run, stored, None, len(run.record.sources) - 1, stored.split.rows(Role.TEST))
    return plan.take(plan.split.rows(Role.TEST))


def _recall(run: Run, stored: Plan, moved: Source | None, index: int, needed: Ints) -> tuple[Plan, float]:
    """The rows that were found, and the share of them whose label has changed."""
    source, label, reading = run.record.sources[index], run.record.label_column, run.record.reading
    if moved is None and source == IN_MEMORY:
        moved, label, reading = next(run.folder.glob(f"{KEPT_DATA}{index}.*"), run.folder / KEPT_DATA), None, AS_SAVED
    elif moved is not None and reading.images and not Path(reading.images).is_dir():
        reading = replace(reading, images=None)  # they have moved too, so they are sought near the table
    load = partial(load_dataset, source if moved is None else moved, label=label, columns=stored.columns)
    try:
        try:
            dataset = load(reading=reading)
        except UnknownEncodingError:  # format 1 took any such table for Western
            dataset = load(reading=replace(reading, encoding="cp1252"))
    except VoltakitError as error:
        cause = str(error).split(". ")[0].rstrip(".")
        raise VoltakitError(f"This run's data is needed, but {cause}. If it moved, pass --data.") from error
    assert dataset.labels is not None
    labels = class_numbers(dataset.labels, stored.classes)
    places = _match(stored, dataset.inputs.digests(), labels)
    now = np.where(places >= 0, labels[places], -1)
    if (renamed := (places >= 0) & (now < 0) & ~np.isin(stored.labels, labels)).any():
        names = listing([stored.classes[label] for label in np.unique(stored.labels[renamed])])
        logger.warning(
            "The data has other names for %s now. The model keeps the old ones until it is trained again.", names
        )
        now[renamed] = stored.labels[renamed]
    if (found := now[needed] >= 0).mean() < LEAST_FOUND_SHARE:
        raise VoltakitError(
            f"Only {found.sum()} of the {len(needed)} rows needed from {dataset.source} are still there "
            "unchanged. Pass the original data with --data, or train again."
        )
    if not found.all():
        logger.warning("Going on without %d rows that have changed or left %s.", (~found).sum(), dataset.source)
    if len(changed := np.flatnonzero((now >= 0) & (now != stored.labels))):
        logger.warning(
            "%s changed since training, first that of %s. The new ones count; train again to learn them.",
            *(counted(len(changed), "label has", "labels have"), dataset.inputs.name(int(places[changed[0]]))),
        )
    plan = replace(stored, labels=now, sources=[dataset], places=places).take(np.flatnonzero(now >= 0))
    return plan, len(changed) / len(plan.labels)


def _match(stored: Plan, digests: Digests, labels: Ints) -> Ints:
    """Each stored row's place in the data, or −1. Of equal inputs, those that kept their label are paired first."""
    if np.array_equal(stored.digests, digests):
        return np.arange(len(digests))
    then, now = short_keys(stored.digests), short_keys(digests)
    places = locate(numbered(then + scramble(stored.labels, 1)), numbered(now + scramble(labels, 1)))
    lost, free = np.flatnonzero(places < 0), np.flatnonzero(np.bincount(places + 1, minlength=len(now) + 1)[1:] == 0)
    places[lost] = np.append(free, -1)[locate(numbered(then[lost]), numbered(now[free]))]
    return places
