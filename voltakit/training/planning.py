"""From the user's data to features, class numbers and units that can be split."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from voltakit.arrays import Digests, Ints, Names
from voltakit.data.dataset import Column, Dataset, Images, Rows
from voltakit.data.labels import class_numbers, sorted_classes
from voltakit.data.load import load_dataset
from voltakit.data.splits import Role, find_identities, find_units, first_rows, split_rows
from voltakit.errors import VoltakitError
from voltakit.features.engines import fastest_engine
from voltakit.features.extraction import Extraction, extract
from voltakit.model.backbones import Backbone
from voltakit.storage.spool import Stored, join_rows, pieces, take_rows
from voltakit.training.heads import Problem
from voltakit.wording import listing

logger = logging.getLogger(__name__)

MOST_INFINITE_SHARE = 0.01
RARE_CLASS = 10  # rows


@dataclass(frozen=True)
class Sources:
    """The training data, then the test data if it is apart, each with a part for every row."""

    datasets: list[Dataset]

    @property
    def columns(self) -> tuple[Column, ...] | None:
        inputs = self.datasets[0].inputs
        return inputs.columns if isinstance(inputs, Rows) else None

    def with_test_rows(self, seed: int) -> "Sources":
        """Set the test rows aside now, for a choice that has to be made before there are features."""
        training = self.datasets[0]
        assert training.labels is not None
        assert training.parts is not None
        if len(self.datasets) > 1 or "test" in training.parts:
            return self
        labels = class_numbers(training.labels, sorted_classes(training.labels))
        roles = split_rows(labels, find_units(training.inputs.digests(), training.groups), None, seed).roles
        return Sources([replace(training, parts=np.where(roles == Role.TEST, "test", training.parts))])

    def training_images(self) -> tuple[Images, Ints]:
        """The images that are not for the test, and their class numbers."""
        training = self.datasets[0].take(np.flatnonzero(self.datasets[0].parts != "test"))
        assert isinstance(training.inputs, Images)
        assert training.labels is not None
        return training.inputs, class_numbers(training.labels, sorted_classes(training.labels))


@dataclass(frozen=True)
class Prepared:
    sources: Sources
    classes: tuple[str, ...]
    features: Stored
    labels: Ints
    digests: Digests
    units: Ints
    parts: Names
    origins: Ints  # each row's place among the rows of the sources, joined
    extracted: int

    def inputs(self, rows: Ints) -> Images | Rows:
        """The raw inputs of rows that all come from one source."""
        places, (training, *tests) = self.origins[rows], self.sources.datasets
        return (
            training.inputs.take(places) if places[0] < len(training) else tests[0].inputs.take(places - len(training))
        )

    def problem(self, seed: int) -> Problem:
        split = split_rows(self.labels, self.units, self.parts, seed)
        return Problem(self.features, self.labels, len(self.classes), self.sources.columns, split)


def open_sources(data: str | Path, test: str | Path | None, label: str | None, group: str | None) -> Sources:
    training = load_dataset(data, label=label, group=group)
    parts = np.full(len(training), "train") if training.parts is None else training.parts
    if not (parts == "train").any():
        raise VoltakitError(f"{data} has no train part. Add one, or give the folder that holds the class folders.")
    if test is None and "test" not in parts and "val" in parts:
        logger.info("There is no test part, so the validation part serves as the test.")
        parts = np.where(parts == "val", "test", parts)
    sources = Sources([replace(training, parts=parts)])
    if test is not None:
        held = load_dataset(test, label=training.label_column, group=group, columns=sources.columns).for_testing()
        if isinstance(held.inputs, Rows) != isinstance(training.inputs, Rows):
            raise VoltakitError("The data and --test must both be images or both be tables.")
        kept = sources.datasets[0].take(np.flatnonzero(parts != "test"))
        sources = Sources([kept, replace(held, parts=np.full(len(held), "test"))])
    assert training.labels is not None
    _check_classes(training.labels[parts != "test"])
    if isinstance(training.inputs, Rows):
        _check_finite(training.inputs)
    return sources


def featurise(inputs: Images | Rows, backbone: Backbone | None, device: torch.device) -> Extraction:
    if isinstance(inputs, Rows) != (backbone is None):
        raise VoltakitError("All the data must be of one kind: images, or tables.")
    if isinstance(inputs, Rows):
        digests = inputs.digests()
        return Extraction(inputs.values, digests, digests, np.ones(len(inputs), bool), 0)
    assert backbone is not None
    return extract(inputs, fastest_engine(backbone, device))


def prepare(sources: Sources, backbone: Backbone | None, device: torch.device) -> Prepared:
    extractions = [featurise(dataset.inputs, backbone, device) for dataset in sources.datasets]

    def joined(owners: list[Dataset] | list[Extraction], name: str) -> np.ndarray:
        arrays = [getattr(owner, name) for owner in owners]
        return np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)

    names, parts = joined(sources.datasets, "labels"), joined(sources.datasets, "parts")
    readable = joined(extractions, "readable")
    extracted = sum(extraction.extracted for extraction in extractions)
    if sources.columns is None:
        logger.info("Features: %d extracted, %d from the cache.", extracted, readable.sum() - extracted)
    classes = sorted_classes(names[readable & (parts != "test")])
    labels = class_numbers(names, classes)
    if strangers := sorted_classes(names[readable & (labels < 0)]):
        if not (labels[parts == "test"] >= 0).any():
            raise VoltakitError(
                f"No class of the test data ({listing(strangers)}) is in the training data ({listing(classes)}). "
                "Spell them alike."
            )
        logger.warning("Left out of the test, as they are not in the training data: %s.", listing(strangers))
    origins = np.flatnonzero(readable & (labels >= 0))
    kept = slice(None) if len(origins) == len(labels) else origins  # a slice copies nothing

    features = take_rows(join_rows([extraction.features for extraction in extractions]), origins)
    identities = find_identities(joined(extractions, "pictures")[kept], features if sources.columns else None)
    groups = None if sources.datasets[0].groups is None else joined(sources.datasets, "groups")[kept]
    prepared = Prepared(
        sources,
        classes,
        features=features,
        labels=labels[kept],
        digests=joined(extractions, "digests")[kept],
        units=find_units(identities, groups),
        parts=parts[kept],
        origins=origins,
        extracted=extracted,
    )
    _report_duplicates(prepared, identities)
    return prepared


def _check_classes(names: Names) -> None:
    classes, counts = np.unique(names, return_counts=True)
    if len(classes) < 2:
        raise VoltakitError(f"All rows have the class {listing(classes.tolist())}. Add rows of at least one other.")
    if rare := classes[counts < RARE_CLASS].tolist():
        logger.warning("Under %d rows, so they will be learned poorly: %s.", RARE_CLASS, listing(rare))


def _check_finite(table: Rows) -> None:
    """An infinity makes its row unknown, so many of them would use up the share that may be."""
    counts = np.sum([np.isinf(table.values[rows]).sum(0) for rows in pieces(table.values)], axis=0)
    if counts.sum() > MOST_INFINITE_SHARE * len(table):
        names = [column.name for column, count in zip(table.columns, counts, strict=True) if count]
        raise VoltakitError(f"{counts.sum():,} cells of {listing(names)} are infinite. Blank them, or give numbers.")


def _report_duplicates(prepared: Prepared, identities: Ints) -> None:
    labels = prepared.labels
    first = first_rows(identities)[identities]
    repeats = np.flatnonzero(first != np.arange(len(first)))
    if len(repeats):
        logger.info("%d rows repeat another. Copies stay on one side of every split.", len(repeats))

    def name(row: int) -> str:
        return prepared.inputs(np.array([row])).name(0)

    conflicts = repeats[labels[repeats] != labels[first[repeats]]]
    if len(conflicts):
        examples = "; ".join(f"{name(first[row])} and {name(row)}" for row in conflicts[:5])
        logger.warning("%d inputs stand twice with different labels, such as %s.", len(conflicts), examples)
