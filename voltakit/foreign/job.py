"""What wrapping a model and refitting a file share: choosing their rows, and what they hand to `calibrate`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from voltakit.arrays import Bools, Ints
from voltakit.calibration.evidence import Read, read_rows
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Column, Dataset, check_kind
from voltakit.data.labels import match_classes
from voltakit.data.load import Source, load_dataset
from voltakit.data.reading import Reading
from voltakit.data.splits import Role, Shares
from voltakit.data.units import count_units
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine
from voltakit.run.plan import Plan
from voltakit.run.planning import make_plan
from voltakit.runtime.outputs import Outputs
from voltakit.storage.spool import pieces
from voltakit.targets.target import Shippable
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

FEWEST_UNITS = 20


@dataclass(frozen=True)
class Job:
    classifier: Shippable
    plan: Plan
    policy: Policy
    before: Outputs  # what the given model says of the test rows
    same_labels: Callable[[Ints], Bools]  # compares the new file's labels for the test rows with the given model's
    distance_rows: int = 0


def open_rows(
    data: Source,
    label: str | None,
    group: str | None,
    columns: tuple[Column, ...] | None,
    reading: Reading,
) -> Dataset:
    """Of data that comes split, the validation part, which leaves the test part to `bench`; else the test part."""
    dataset = load_dataset(data, label=label, group=group, columns=columns, reading=reading).first_part("val", "test")
    check_kind(dataset.inputs, columns)
    name = data if isinstance(data, str | Path) else "the data"
    if dataset.parts is not None and dataset.parts[0] == "train":
        logger.warning("%s has only a train part. Calibration fails on rows that the model was trained on.", name)
    elif dataset.parts is not None:
        logger.info("Using the %s part of %s.", dataset.parts[0], name)
    return replace(dataset, parts=None)


def plan_rows(dataset: Dataset, classes: Sequence[str], engine: Engine | None, seed: int, shares: Shares) -> Plan:
    assert dataset.labels is not None
    usable = np.flatnonzero(match_classes(dataset.labels, classes, "Left out") >= 0)
    return _enough(make_plan([dataset.take(usable)], engine, seed, shares, classes))


def without_unanswerable(plan: Plan, read: Read) -> Plan:
    """Of a table. Enough rows with gaps that make them unknown would raise the threshold until they no longer did."""
    assert plan.features is not None
    assert plan.columns is not None
    gaps = np.concatenate([np.isnan(plan.features[rows]) for rows in pieces(plan.features)])
    if not (dropped := gaps.any(1) & (read_rows(read, plan.features).excess > 0)).any():
        return plan
    logger.warning(
        "Left out %s with gaps in %s. The model cannot take such gaps, or too few rows show how it fares with them, "
        "so the file calls such rows unknown.",
        counted(int(dropped.sum()), "row"),
        listing([plan.columns[place].name for place in np.flatnonzero(gaps[dropped].any(0))]),
    )
    return _enough(plan.take(np.flatnonzero(~dropped)))


def _enough(plan: Plan) -> Plan:
    if (count := count_units(plan.units)) < FEWEST_UNITS or not len(plan.split.rows(Role.TEST)):
        raise VoltakitError(
            f"The data has {count} distinct rows or groups that can be used. "
            f"Calibration needs at least {FEWEST_UNITS}, and a few hundred to work well."
        )
    return plan
