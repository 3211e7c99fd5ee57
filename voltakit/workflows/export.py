"""`export`: from a run folder to one calibrated, verified file."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from voltakit.calibration.agreement import Verification
from voltakit.calibration.description import describe_calibration
from voltakit.calibration.fitting import Constants, HeldOut, Policy, fit_constants, warn_of_few_rows
from voltakit.data.dataset import Images, Rows
from voltakit.data.photos.frames import Frames, parse_fixed_shape
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError, check_choice
from voltakit.evaluation.metrics import quality
from voltakit.evaluation.precision import MAX_DROP, PrecisionCost, precision_cost
from voltakit.features.engines import GraphEngine, TorchEngine
from voltakit.features.extraction import extract
from voltakit.model.backbones import Backbone
from voltakit.model.classifier import Classifier
from voltakit.model.decision import Decision
from voltakit.run.folder import Record, find_run
from voltakit.run.recall import Recall
from voltakit.runtime.batches import stack_alike
from voltakit.runtime.metadata import SIGNATURE, Metadata
from voltakit.storage.spool import Stored
from voltakit.storage.writing import check_replaceable, staged
from voltakit.targets.kits import check_kit, write_kit
from voltakit.targets.onnx.backbone import GraphBackbone, Precision, backbone_graph
from voltakit.targets.onnx.fixed_size import fix_batch
from voltakit.targets.onnx.lowering import write_onnx
from voltakit.targets.onnx.rewrite import save_finished
from voltakit.targets.registry import SUFFIXES, open_model
from voltakit.targets.torchscript import check_supported, write_torchscript
from voltakit.targets.verification import verify
from voltakit.training.weights import Trained

VERIFIED_IMAGES, VERIFIED_ROWS = 32, 1024


@dataclass(frozen=True)
class ExportResult:
    path: Path
    size_bytes: int
    metadata: Metadata
    verification: Verification
    cost: PrecisionCost | None  # against fp32, for a lower precision
    kit_files: list[Path]


def export(
    run: str | Path | None = None,
    *,
    format: str = "onnx",
    precision: str | None = None,
    out: str | Path | None = None,
    kit: str | None = None,
    fixed_size: str | None = None,
    batch: int | None = None,
    max_drop: float = MAX_DROP,
    keep: float | None = None,
    coverage: float | None = None,
    per_class: bool | None = None,
    data: str | Path | None = None,
) -> ExportResult:
    """Write a run as one file, calibrated on that graph's own outputs and checked against the trained model.

    `run` defaults to the newest under `runs/`. `data` is the training data, if it has moved.
    `kit` names a starter app to write beside the file.
    """
    found = find_run(run)
    record, rows = found.record, found.rows()
    precision = precision or (record.precision if format == "onnx" else "fp32")
    shape = parse_fixed_shape(fixed_size, batch)
    _check_request(record, format, precision, shape, max_drop)
    policy = record.policy.with_changes(keep=keep, coverage=coverage, per_class=per_class)
    path = _target(Path(out) if out else found.folder, format, precision, shape)
    check_replaceable(path, SIGNATURE)
    if kit is not None:
        check_kit(kit, format, record.columns is not None, path.parent, batch=shape[0] if shape else 1)

    recall, trained = Recall(found, data), Trained.load(found)
    backbone, heads = trained.backbone, trained.heads
    held, inputs = recall.find(rows.split.held_out(), source=0)

    def read(features: Stored) -> HeldOut:
        return heads.held_out(features, rows.labels[held], rows.split.take(held))

    graph, cost, frame = None, None, shape and shape[1:3]
    if isinstance(inputs, Rows) or backbone is None:
        assert isinstance(inputs, Rows)
        features = inputs.values
    elif format == "torchscript":
        features = extract(inputs, TorchEngine(backbone, torch.device("cpu"), exact=True)).features
    else:
        inputs, graph = _framed(inputs, frame), backbone_graph(backbone, frame=frame)
        features = exact = extract(inputs, GraphEngine(graph)).features
        if precision != "fp32":
            fitting = _framed(recall.find(rows.split.rows(Role.FIT), source=0)[1], frame)
            graph = backbone_graph(backbone, precision, frame, fitting)
            features = extract(inputs, GraphEngine(graph)).features
            cost = _cost_of_lowering(read(exact), read(features), policy)
            cost.check(precision, max_drop)
    held_out = read(features)
    constants = fit_constants(held_out, policy, Decision(policy).decide)
    warn_of_few_rows(held_out, policy, record.classes)

    metadata = _describe(record, backbone, precision, shape, held_out, policy, constants)
    # A lowered backbone was held to the trained one above; the file is held to that lowered one.
    classifier = Classifier(GraphBackbone(graph) if cost and graph else backbone, heads.shipped, policy, constants)
    with staged(path) as draft:
        if format == "torchscript":
            write_torchscript(classifier, torch.from_numpy(next(iter(_samples(inputs)))), metadata, draft)
        else:
            write_onnx(classifier, graph, torch.from_numpy(features[:2]), metadata, draft)
        if shape:
            save_finished(fix_batch(onnx.load(draft), shape[0]), metadata, draft)
        verification = verify(open_model(draft), classifier, _samples(inputs))
    found.note_export(path)
    kit_files = [] if kit is None else write_kit(kit, path)
    return ExportResult(path, path.stat().st_size, metadata, verification, cost, kit_files)


def _check_request(record: Record, format: str, precision: str, shape: list[int] | None, max_drop: float) -> None:
    check_choice("format", format, SUFFIXES)
    check_choice("precision", precision, get_args(Precision))
    if not 0 <= max_drop <= 1:
        raise VoltakitError(f"--max-drop is a share of the accuracy, such as 0.01, not {max_drop}.")
    asked = f"--precision {precision}" if precision != "fp32" else "--fixed-size" if shape else None
    if asked and record.backbone is None:
        raise VoltakitError(f"{asked} applies to a backbone, and a table model has none. Export it without.")
    if format == "torchscript":
        check_supported()
        if asked:
            raise VoltakitError(f"TorchScript has no portable form of {asked}. Use --format onnx for it.")


def _target(out: Path, format: str, precision: str, shape: list[int] | None) -> Path:
    suffixes = SUFFIXES[format]
    if out.is_dir():
        marks = [precision] * (precision != "fp32") + ["x".join(map(str, shape[:3])) for shape in [shape] if shape]
        return out / f"{'-'.join(['model', *marks])}{suffixes[0]}"
    if out.suffix.lower() not in suffixes:
        raise VoltakitError(f"The name of a {format} file must end in {' or '.join(suffixes)}, unlike {out}.")
    return out


def _framed(images: Images | Rows, frame: list[int] | None) -> Images:
    assert isinstance(images, Images)
    return Frames(images, *frame) if frame else images


def _cost_of_lowering(exact: HeldOut, lowered: HeldOut, policy: Policy) -> PrecisionCost:
    decide = Decision(policy).decide
    before, _ = decide(exact.readout, fit_constants(exact, policy, decide))
    return precision_cost(before.probabilities, lowered.readout.logits.argmax(1), exact.labels)


def _describe(
    record: Record,
    backbone: Backbone | None,
    precision: str,
    shape: list[int] | None,
    held_out: HeldOut,
    policy: Policy,
    constants: Constants,
) -> Metadata:
    outputs, _ = Decision(policy).decide(held_out.readout.take(held_out.calibrates), constants)
    fixed = {"fixed_shape": shape} if shape else {}
    return Metadata(
        classes=record.classes,
        method=record.method,
        precision=precision,
        run_id=record.id,
        columns=record.columns,
        label_column=record.label_column,
        backbone=None if backbone is None else {"name": backbone.spec.name, "licence": backbone.spec.licence},
        preprocessing=None if backbone is None else backbone.spec.preprocessing() | fixed,
        figures=asdict(quality(outputs, held_out.labels[held_out.calibrates])),
        **describe_calibration(held_out, policy, constants),
    )


def _samples(inputs: Images | Rows) -> Iterable[NDArray[Any]]:
    """Held-out inputs from all over the data, in batches of several sizes."""
    count = min(len(inputs), VERIFIED_ROWS if isinstance(inputs, Rows) else VERIFIED_IMAGES)
    for chosen in np.split(np.linspace(0, len(inputs) - 1, count).astype(int), [2, 3, 10]):
        if isinstance(inputs, Images):
            yield from stack_alike(inputs.read(int(index)) for index in chosen)
        elif len(chosen):
            yield inputs.values[chosen]
