"""Choosing the rows that files are scored on: none that a file was fitted on, and the same ones for all."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np

from voltakit.arrays import Bools, Ints, Keys
from voltakit.data.dataset import Column, Inputs, Rows, check_kind
from voltakit.data.digests import locate, numbered, short_keys
from voltakit.data.labels import match_classes
from voltakit.data.load import Source, load_dataset
from voltakit.data.reading import Reading
from voltakit.data.splits import Role
from voltakit.data.units import observations
from voltakit.errors import VoltakitError
from voltakit.evaluation.names import source_names
from voltakit.run.folder import Run
from voltakit.run.recall import recall_test
from voltakit.run.seen import find_seen
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs

logger = logging.getLogger(__name__)

HELD_OUT, OTHER_CLASSES = "held-out classes", "other classes"  # OOD sets that come with the data


@dataclass(frozen=True)
class ChosenRows:
    name: str
    source: tuple[str, str | None]  # the data's path, and its label column
    places: Ints  # in that data
    inputs: Inputs
    labels: Ints
    units: Keys
    trained_labels: Ints  # what the trained model said of each row; −1 where the run does not tell
    ood_sets: dict[str, Inputs]
    outputs: Outputs | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    flattered: bool = False
    unchecked: str | None = None

    def keep(self, kept: Bools, reason: str) -> Self:
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        return replace(
            self,
            **{name: vars(self)[name][rows] for name in ("places", "labels", "units", "trained_labels")},
            inputs=self.inputs.take(rows),
            outputs=None if self.outputs is None else self.outputs.take(rows),
            left_out=self.left_out | {reason: len(kept) - len(rows)},
        )


def open_ood_sets(
    ood: Sequence[Source], label: str | None, columns: tuple[Column, ...] | None, reading: Reading
) -> dict[str, Inputs]:
    sets = {}
    for name, source in zip(source_names(ood), ood, strict=True):
        sets[name] = (
            load_dataset(source, label=label, columns=columns, labelled=False, reading=reading).for_testing().inputs
        )
        check_kind(sets[name], columns)
    return sets


def choose_rows(
    metadata: Metadata, run: Run | None, data: Source | None, label: str | None, ood: Sequence[Source], reading: Reading
) -> ChosenRows | None:
    """The given data, or else the test rows of the file's run. None if there are neither."""
    ood_sets = open_ood_sets(ood, label or metadata.label_column, metadata.columns, reading)
    places: Ints
    if data is not None:
        dataset = load_dataset(
            data, label=label or metadata.label_column, columns=metadata.columns, reading=reading
        ).for_testing()
        check_kind(inputs := dataset.inputs, metadata.columns)
        assert dataset.labels is not None
        name, places, digests = source_names([data])[0], np.arange(len(dataset)), inputs.digests()
        labels, units = (
            match_classes(dataset.labels, metadata.classes, "Measured as unfamiliar input"),
            short_keys(digests),
        )
        units = observations(units, inputs.values) if isinstance(inputs, Rows) else units
        if (labels < 0).any():
            ood_sets[OTHER_CLASSES] = inputs.take(np.flatnonzero(labels < 0))
    elif run is not None and run.record.test is not None:
        plan = recall_test(run)
        assert plan.places is not None
        name, dataset, inputs = "the run's test rows", plan.sources[0], plan.inputs(np.arange(len(plan.labels)))
        places, digests, labels, units = plan.places, plan.digests, plan.labels, plan.units
        if not ood and dataset.unfamiliar:
            ood_sets[HELD_OUT] = dataset.unfamiliar.inputs
    elif ood:
        raise VoltakitError("--ood needs familiar input to compare with. Pass that with --data.")
    else:
        logger.warning("Found no test rows for this file, so only its speed is measured. Pass --data for the rest.")
        return None

    seen, trained_labels = find_seen(metadata, run, digests), np.full(len(labels), -1)
    if run is not None:
        tested = run.plan.split.rows(Role.TEST)
        found = locate(short_keys(digests), short_keys(run.plan.digests[tested]))
        trained_labels[found >= 0] = run.predictions[tested[found[found >= 0]]]
        if seen.repeats_by_nature:
            units = numbered(short_keys(digests))
        elif data is not None:
            units[found >= 0] = run.plan.units[tested[found[found >= 0]]]
    rows = ChosenRows(
        name, (dataset.source, label or metadata.label_column), places, inputs, labels, units, trained_labels, ood_sets
    )
    rows = replace(rows, unchecked=seen.unchecked if data is not None else None).keep(
        labels >= 0, "it lacks their class"
    )
    unseen = ~(seen.by_weights | seen.by_constants | (data is None and metadata.fitted_on.test_rows))[labels >= 0]
    return rows.keep(unseen, "it was fitted on them") if unseen.any() else replace(rows, flattered=True)


def common_rows(chosen: Sequence[ChosenRows]) -> list[tuple[ChosenRows, Keys]] | None:
    """Each file's rows that all the others have too, with keys that pair them up. None if there are none."""
    same_source = len({rows.source for rows in chosen}) == 1
    keys = [rows.places.astype(np.uint64) if same_source else numbered(rows.inputs.keys()) for rows in chosen]
    if not len(common := reduce(np.intersect1d, keys)) or len({rows.source[1] for rows in chosen}) > 1:
        return None
    shared = [np.isin(each, common) for each in keys]
    reason = "another file cannot be scored on them"
    return [(rows.keep(kept, reason), each[kept]) for rows, each, kept in zip(chosen, keys, shared, strict=True)]
