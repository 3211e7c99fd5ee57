"""Choosing the rows that a file is measured on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voltakit.arrays import Ints
from voltakit.data.dataset import Column, Dataset, Images, Rows
from voltakit.data.labels import class_numbers, sorted_classes
from voltakit.data.load import load_dataset
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError
from voltakit.evaluation.names import short_names
from voltakit.run.folder import Run
from voltakit.run.recall import Recall, locate
from voltakit.runtime.metadata import Metadata
from voltakit.wording import listing

logger = logging.getLogger(__name__)

HELD_OUT, OTHER_CLASSES = "held-out classes", "other classes"  # unfamiliar sets that come with the data


@dataclass(frozen=True)
class BenchData:
    name: str
    inputs: Images | Rows
    labels: Ints
    trained_labels: Ints  # what the trained model said of each row; −1 where the run does not tell
    unfamiliar: dict[str, Images | Rows]


def choose_data(
    metadata: Metadata, run: Run | None, data: str | Path | None, label: str | None, ood: Sequence[str | Path]
) -> BenchData | None:
    """The given data, or else the test rows of the file's run. None if there are neither."""
    label = label or metadata.label_column
    unfamiliar = open_unfamiliar(ood, label, metadata.columns)
    if data is not None:
        dataset = load_dataset(data, label=label, columns=metadata.columns).for_testing()
        return _given_rows(dataset, short_names([data])[0], metadata, run, unfamiliar)
    if run is None or run.record.test is None:
        if ood:
            raise VoltakitError("--ood needs familiar input to compare with. Pass that with --data.")
        logger.warning("Found no test rows for this file, so only its speed is measured. Pass --data for the rest.")
        return None
    rows, recall = run.rows(), Recall(run)
    tested, inputs = recall.find(rows.split.rows(Role.TEST), source=-1)
    if not ood and (extra := recall.source(len(recall.sources) - 1)[0].unfamiliar):
        unfamiliar[HELD_OUT] = extra.inputs
    return BenchData("the run's test rows", inputs, rows.labels[tested], rows.predictions[tested], unfamiliar)


def open_unfamiliar(
    ood: Sequence[str | Path], label: str | None, columns: tuple[Column, ...] | None
) -> dict[str, Images | Rows]:
    return {
        name: load_dataset(source, label=label, columns=columns, labelled=False).for_testing().inputs
        for name, source in zip(short_names(ood), ood, strict=True)
    }


def _given_rows(
    dataset: Dataset, name: str, metadata: Metadata, run: Run | None, unfamiliar: dict[str, Images | Rows]
) -> BenchData:
    assert dataset.labels is not None
    labels = class_numbers(dataset.labels, metadata.classes)
    usable = labels >= 0
    if strangers := sorted_classes(dataset.labels[~usable]):
        if not usable.any():
            raise VoltakitError(
                f"No class of the data ({listing(strangers)}) is one of the model's ({listing(metadata.classes)})."
            )
        logger.warning("Measured as unfamiliar input, as the model has no such class: %s.", listing(strangers))
        unfamiliar = unfamiliar | {OTHER_CLASSES: dataset.inputs.take(np.flatnonzero(~usable))}

    trained_labels = np.full(len(labels), -1)
    if run is not None:
        rows, digests = run.rows(), dataset.inputs.digests()
        if len(tested := rows.split.rows(Role.TEST)):
            places = locate(digests, rows.digests[tested])
            trained_labels = np.where(places >= 0, rows.predictions[tested][places], -1)
        seen = usable & rows.were_used(digests, (Role.FIT, Role.TUNE, Role.CALIBRATE))
        if seen.sum() == usable.sum():
            logger.warning("The model was trained on all of these rows, so the figures flatter it.")
        elif seen.any():
            logger.warning("Left out %d rows that the model was trained on.", seen.sum())
            usable &= ~seen
    kept = np.flatnonzero(usable)
    return BenchData(name, dataset.inputs.take(kept), labels[kept], trained_labels[kept], unfamiliar)
