"""Fitting a voltakit file's temperature and thresholds again, through its own graph and without torch."""

import logging
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Dataset
from voltakit.data.splits import CONSTANTS_ONLY, Role
from voltakit.errors import VoltakitError
from voltakit.foreign.classes import near_chance
from voltakit.foreign.graph import load_graph
from voltakit.foreign.job import Job, plan_rows, without_unanswerable
from voltakit.run.folder import find_origin
from voltakit.run.seen import find_seen, fingerprints_of_run, has_role
from voltakit.runtime.fingerprints import Fingerprints, FittedOn
from voltakit.runtime.metadata import Description, Metadata
from voltakit.targets.onnx.parts import ExportedFile
from voltakit.targets.registry import open_model

logger = logging.getLogger(__name__)

LEAST_ACCURACY = 2 / 3  # of a model that is near chance


def refit(path: Path, old: Metadata, dataset: Dataset, changes: dict[str, Any], seed: int) -> Job:
    if old.fixed_shape:
        raise VoltakitError(f"{path} takes one fixed size, and cannot be refitted. Export it without --fixed-size.")
    run, digests = find_origin(path, old.run_id), dataset.inputs.digests()
    # Rows that the weights were fitted on look more familiar than new ones will.
    seen = find_seen(replace(old, fitted_on=FittedOn(old.fitted_on.weights)), run, digests)
    if seen.by_weights.all():
        raise VoltakitError("The model was fitted on this data. Calibrate it on new data.")
    if seen.by_weights.any():
        logger.warning("Left out %d of %d rows, as the model was fitted on them.", seen.by_weights.sum(), len(digests))
    if seen.unchecked:
        logger.warning("Cannot tell whether %s was trained on these rows: %s.", path.name, seen.unchecked)

    file = ExportedFile(
        load_graph(path), Description(**{each.name: getattr(old, each.name) for each in fields(Description)})
    )
    policy = msgspec.convert(old.calibration, Policy).with_changes(**changes)
    if old.max_error is None:
        file.add_acceptance(policy)
    plan = plan_rows(
        dataset.take(np.flatnonzero(~seen.by_weights)), old.classes, file.lowered.engine, seed, CONSTANTS_ONLY
    )
    plan = without_unanswerable(plan, file.lowered.read) if old.columns else plan
    evidence = plan.evidence([file.lowered.read])
    if poor := near_chance(answers := evidence.readout.logits.argmax(1), evidence.labels):
        # Where one class fills the data, a model that is nearly always right is near chance too.
        if (answers == evidence.labels).mean() < LEAST_ACCURACY:
            raise VoltakitError(f"{poor}, so no file was written. Check the labels, or train again on this data.")
        logger.warning("%s. Check the labels, or train again on this data.", poor)

    held, weights = plan.digests[plan.split.held_out()], old.fitted_on.weights
    if weights is None and run is not None:
        weights = fingerprints_of_run(run).weights
    fitted_on = FittedOn(weights, Fingerprints.of_photos(held))
    if old.columns:
        test_rows = run is None or bool(has_role(run.plan, held, Role.TEST).any())
        fitted_on = FittedOn(weights, Fingerprints.of_table(digests), test_rows)
    file.description = replace(file.description, fitted_on=fitted_on)
    _, before = open_model(path, for_many=True).answer_all(
        plan.inputs(plan.split.rows(Role.TEST)), "Running the old file"
    )
    return Job(file, plan, policy, before, lambda labels: labels == before.likeliest)
