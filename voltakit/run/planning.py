"""From the user's data to a Plan: its classes, which rows are copies, and the split."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arguments import user_path
from voltakit.arrays import Ints, Keys, Names
from voltakit.data.dataset import Dataset, Inputs, Rows, check_kind
from voltakit.data.digests import short_keys
from voltakit.data.labels import class_numbers, match_classes, sorted_classes
from voltakit.data.load import Source, load_dataset
from voltakit.data.photos.copies import find_copies
from voltakit.data.photos.copy_names import original_names
from voltakit.data.reading import AS_SAVED, Reading
from voltakit.data.splits import TRAINING, Shares, split_rows
from voltakit.data.units import find_units, first_alike, keyed_by_name, observations
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine
from voltakit.features.extraction import Extraction, extract
from voltakit.run.plan import Plan
from voltakit.storage.spool import join_rows, pieces, take_rows
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

MOST_INFINITE_SHARE = 0.01
RARE_CLASS = 10  # rows


def open_sources(
    data: Source, test: Source | None, label: str | None, group: str | None, reading: Reading = AS_SAVED
) -> list[Dataset]:
    """The training data, then the test data if it is apart."""
    training = load_dataset(data, label=label, group=group, reading=reading)
    parts = training.part_of_each()
    if not (parts == "train").any():
        raise VoltakitError(
            f"{training.source} has no train part. Add one, or give the folder that holds the class folders."
        )
    if test is None and "test" not in parts and "val" in parts:
        logger.info("There is no test part, so the validation part serves as the test.")
        training = replace(training, parts=(parts := np.where(parts == "val", "test", parts)))
    assert training.labels is not None
    _check_classes(training.labels[parts != "test"])
    if isinstance(training.inputs, Rows):
        _check_finite(training.inputs)
    if test is None:
        return [training]
    # A folder has no column of groups. Its photos still pull their copies' groups out of training.
    group = None if isinstance(test, str | Path) and not user_path(test).is_file() else group
    held = load_dataset(
        test, label=training.label_column, group=group, columns=training.columns, reading=reading
    ).for_testing()
    check_kind(held.inputs, training.columns)
    return [training.take(np.flatnonzero(parts != "test")), replace(held, parts=np.broadcast_to("test", len(held)))]


def make_plan(
    sources: Sequence[Dataset], engine: Engine | None, seed: int, shares: Shares = TRAINING, classes: Sequence[str] = ()
) -> Plan:
    """`engine` is None for a table. Without `classes`, they are those of the rows that are not for the test."""
    found = [extract(source.inputs, engine) for source in sources]
    sources = [
        each.take(part.rows) if len(part.rows) < len(each) else each for each, part in zip(sources, found, strict=True)
    ]
    names, parts = _joined([each.labels for each in sources]), _joined([each.part_of_each() for each in sources])
    classes = tuple(classes) or sorted_classes(names[parts != "test"])
    if (is_test := parts == "test").any():
        match_classes(names[is_test], classes, "Left out of the test")
    labels = class_numbers(names, classes)
    places = np.flatnonzero(labels >= 0)

    def kept(arrays: Sequence[Any]) -> Any:
        return take_rows(join_rows(arrays), places)

    features, extracted = kept([part.features for part in found]), sum(part.extracted for part in found)
    if engine is None:
        digests = kept([source.inputs.digests() for source in sources])[:]
        same = copies = observations(kept([source.inputs.keys() for source in sources])[:], features)
    else:
        if engine.cached:
            logger.info("Features: %d extracted, %d from the cache.", extracted, len(labels) - extracted)
        digests = kept([part.digests for part in found])[:]
        copies, same = photo_copies([source.inputs for source in sources], found, places)
    units = copies
    if sources[0].groups is not None:
        groups = _joined([np.full(len(each), "") if each.groups is None else each.groups for each in sources])
        units = find_units(copies, groups[places])
    split = split_rows(labels[places], units, parts[places] if len(places) < len(parts) else parts, seed, shares)
    key = engine.key if engine else None
    plan = Plan(
        classes, sources[0].columns, digests, labels[places], units, split, sources, places, features, key, extracted
    )
    _tell_of_copies(plan, copies, same)
    return plan


def photo_copies(
    inputs: Sequence[Inputs], found: Sequence[Extraction], places: Ints | None = None
) -> tuple[Keys, Keys]:
    """For the joined photos, or those at `places`: a key shared by all versions of one, and one by identical ones."""
    rows = np.arange(sum(map(len, inputs))) if places is None else places

    def kept(name: str) -> Any:
        return take_rows(join_rows([getattr(part, name) for part in found]), rows)

    keys, same = short_keys(kept("digests")[:]), short_keys(kept("pictures")[:])
    originals = original_names([each.name(row) for each in inputs for row in range(len(each))])
    altered = find_copies(kept("features"), kept("sketches"))
    return find_units(keys, None, [same, altered, keyed_by_name(keys, np.array(originals)[rows])]), same


def _joined(arrays: Sequence[Any]) -> NDArray[Any]:
    return np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)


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


def _tell_of_copies(plan: Plan, copies: Keys, same: Keys) -> None:
    """`copies` is equal for all versions of an input, and `same` only for identical ones."""
    sizes = np.unique(copies, return_counts=True)[1]
    if len(sizes) == len(copies):
        return
    logger.info(
        "Found %s among %s, in %s of up to %d. Each set stays on one side of every split, and counts once.",
        counted(len(copies) - len(sizes), "copy", "copies"),
        *(
            counted(len(copies), "row" if plan.columns else "photo"),
            counted(int((sizes > 1).sum()), "set"),
            sizes.max(),
        ),
    )
    first = first_alike(same)
    if len(conflicts := np.flatnonzero(plan.labels != plan.labels[first])):
        pairs = (" and ".join(plan.inputs(np.array([at])).name(0) for at in (first[row], row)) for row in conflicts[:5])
        logger.warning("%d inputs stand twice with different labels, such as %s.", len(conflicts), "; ".join(pairs))
