"""What wrapping a model and refitting a file share: choosing their rows, and what they hand to `calibrate`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from voltakit.arrays import Bools, Ints
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Column, Dataset, check_kind
from voltakit.data.labels import match_classes
from voltakit.data.load import load_dataset
from voltakit.data.splits import Role, Shares
from voltakit.data.units import count_units
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine
from voltakit.run.plan import Plan
from voltakit.run.planning import make_plan
from voltakit.runtime.outputs import Outputs
from voltakit.targets.target import Shippable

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


def open_rows(data: str | Path, label: str | None, group: str | None, columns: tuple[Column, ...] | None) -> Dataset:
    """Of data that comes split, the validation part, which leaves the test part to `bench`; else the test part."""
    dataset = load_dataset(data, label=label, group=group, columns=columns).first_part("val", "test")
    check_kind(dataset.inputs, columns)
    if dataset.parts is not None and dataset.parts[0] == "train":
        logger.warning("%s has only a train part. Calibration fails on rows that the model was trained on.", data)
    elif dataset.parts is not None:
        logger.info("Using the %s part of %s.", dataset.parts[0], data)
    return replace(dataset, parts=None)


def plan_rows(dataset: Dataset, classes: Sequence[str], engine: Engine | None, seed: int, shares: Shares) -> Plan:
    assert dataset.labels is not None
    usable = np.flatnonzero(match_classes(dataset.labels, classes, "Left out") >= 0)
    plan = make_plan([dataset.take(usable)], engine, seed, shares, classes)
    if (count := count_units(plan.units)) < FEWEST_UNITS or not len(plan.split.rows(Role.TEST)):
        raise VoltakitError(
            f"The data has {count} distinct rows or groups that can be used. "
            f"Calibration needs at least {FEWEST_UNITS}, and a few hundred to work well."
        )
    return plan
