"""Fitting a voltakit file's temperature and thresholds again, through its own graph and without torch."""

import logging
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from voltakit.arrays import Floats
from voltakit.calibration.fitting import CONSTANT_NAMES, READOUT_NAMES, Constants, Decide, Policy, Readout
from voltakit.data.dataset import Dataset
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError
from voltakit.foreign.classes import near_chance
from voltakit.run.folder import RunRows, find_origin
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import OUTPUT_NAMES, Outputs
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.rewrite import save_finished, set_constants
from voltakit.targets.onnx.walk import cut, floats
from voltakit.workflows.calibrate_fit import CalibrateResult, Calibration, require_same_labels
from voltakit.workflows.calibrate_rows import answer_rows, assign_roles, has_fingerprint

logger = logging.getLogger(__name__)


def refit(
    path: Path, model: onnx.ModelProto, old: Metadata, dataset: Dataset, changes: dict[str, Any], seed: int, out: Path
) -> CalibrateResult:
    if old.fixed_shape:
        raise VoltakitError(f"{path} takes one fixed size, and cannot be refitted. Export it without --fixed-size.")
    kept = {field.name: old.calibration[field.name] for field in fields(Policy) if field.name in old.calibration}
    policy = Policy(**kept).with_changes(**changes)
    notes = {name: value for name, value in old.calibration.items() if name == "distance_rows"}
    run = find_origin(path, old.run_id)
    run_rows = None if run is None else run.rows()

    reader = open_session(_part(model, list(model.graph.input), READOUT_NAMES), threads=1)
    rows = answer_rows(
        _unseen(dataset, run_rows, notes.get("distance_rows", "")),
        old.classes,
        lambda batch: reader.run([*OUTPUT_NAMES, *READOUT_NAMES], {old.input_name: batch}),
    )
    before, readout = Outputs(*rows.arrays[: len(OUTPUT_NAMES)]), Readout(*rows.arrays[len(OUTPUT_NAMES) :])
    if poor := near_chance(before.label, rows.labels):  # here neither preprocessing nor class order can be wrong
        logger.warning("%s. Check the labels, or train again on this data.", poor)
    split = assign_roles(rows, (Role.TUNE, Role.CALIBRATE), seed)
    calibration = Calibration.fit(rows, split, readout, policy, _decision_of(model), old.classes)

    # `bench` measures a file on its run's test rows, which is fair only if none of them was fitted on here.
    fitted = rows.inputs.take(split.held_out()).digests()
    is_fair = run_rows is not None and not np.isin(fitted, run_rows.digests[run_rows.split.rows(Role.TEST)]).any()
    metadata = replace(old, run_id=old.run_id if is_fair else None, **calibration.describe(notes))
    set_constants(model, calibration.constants.arrays())
    before = before.take(split.rows(Role.TEST))
    return calibration.save(
        out,
        lambda draft: save_finished(model, metadata, draft),
        before,
        lambda labels: require_same_labels(labels == before.label),
        refitted=True,
    )


def _unseen(dataset: Dataset, run_rows: RunRows | None, distance_rows: str) -> Dataset:
    """Without the rows that the file's weights were fitted on, which look more familiar than new ones will."""
    digests = dataset.inputs.digests()
    seen = has_fingerprint(digests, distance_rows)
    if run_rows is not None:
        seen |= run_rows.were_used(digests, (Role.FIT, Role.TUNE))
    if seen.all():
        raise VoltakitError("The model was fitted on all of these rows. Calibrate it on new data.")
    if seen.any():
        logger.warning("Left out %d of %d rows, as the model was fitted on them.", seen.sum(), len(seen))
    return dataset.take(np.flatnonzero(~seen))


def _decision_of(model: onnx.ModelProto) -> Decide:
    session = open_session(_part(model, floats([*READOUT_NAMES, *CONSTANT_NAMES]), ["set_scores"]))

    def decide(readout: Readout, constants: Constants) -> tuple[Outputs, Floats]:
        *outputs, set_scores = session.run([*OUTPUT_NAMES, "set_scores"], readout.arrays() | constants.arrays())
        return Outputs(*outputs), set_scores

    return decide


def _part(model: onnx.ModelProto, inputs: list[onnx.ValueInfoProto], tensors: list[str]) -> bytes:
    """The graph from these inputs to the file's outputs and these named tensors."""
    made = {name for node in model.graph.node for name in node.output}
    if not made.issuperset(tensors):
        raise VoltakitError("The file has lost its named tensors, as optimisers cause. Use it as voltakit wrote it.")
    part = onnx.ModelProto()
    part.CopyFrom(model)
    cut(part.graph, inputs, [*model.graph.output, *floats(tensors)])
    return bytes(part.SerializeToString())
