"""`export`: from a run folder to one calibrated, verified file."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from voltakit.calibration.description import describe_calibration
from voltakit.calibration.fitting import fit_constants, warn_of_few_rows
from voltakit.data.dataset import Images, Rows
from voltakit.deploy.classifier import Classifier
from voltakit.deploy.decision import Decision
from voltakit.deploy.kits import check_kit, write_kit
from voltakit.deploy.onnx_file import write_onnx
from voltakit.deploy.torchscript import check_supported, write_torchscript
from voltakit.deploy.verification import Verification, verify
from voltakit.errors import VoltakitError, check_choice
from voltakit.evaluation.metrics import quality
from voltakit.features.backbone_graph import backbone_graph
from voltakit.features.engines import GraphEngine, TorchEngine
from voltakit.features.extraction import extract
from voltakit.runtime.batches import stack_alike
from voltakit.runtime.metadata import Metadata
from voltakit.storage import staged
from voltakit.workflows.models import SUFFIXES, open_model
from voltakit.workflows.recall import Recall
from voltakit.workflows.runs import find_run
from voltakit.workflows.trained import Trained

VERIFIED_IMAGES, VERIFIED_ROWS = 32, 1024


@dataclass(frozen=True)
class ExportResult:
    path: Path
    size_bytes: int
    metadata: Metadata
    verification: Verification
    kit_files: list[Path]


def export(
    run: str | Path | None = None,
    *,
    format: str = "onnx",
    out: str | Path | None = None,
    kit: str | None = None,
    keep: float | None = None,
    coverage: float | None = None,
    per_class: bool | None = None,
    data: str | Path | None = None,
) -> ExportResult:
    """Write a run as one file, calibrated on that graph's own outputs and checked against the trained model.

    `run` defaults to the newest under `runs/`. `data` is the training data, if it has moved.
    `kit` names a starter app to write beside the file.
    """
    check_choice("format", format, SUFFIXES)
    if format == "torchscript":
        check_supported()
    found = find_run(run)
    record, rows = found.record, found.rows()
    policy = record.policy.with_changes(keep=keep, coverage=coverage, per_class=per_class)
    path = _target(Path(out) if out else found.folder, format)
    if kit is not None:
        check_kit(kit, format, record.columns is not None, path.parent)
    held, inputs = Recall(found, data).find(rows.split.held_out(), source=0)
    trained = Trained.load(found)
    backbone, heads = trained.backbone, trained.heads

    graph = None
    if isinstance(inputs, Rows):
        features = inputs.values
    else:
        assert backbone is not None
        graph = backbone_graph(backbone) if format == "onnx" else None
        engine = GraphEngine(graph) if graph else TorchEngine(backbone, torch.device("cpu"), exact=True)
        features = extract(inputs, engine).features
    held_out, decision = heads.held_out(features, rows.labels[held], rows.split.take(held)), Decision(policy)
    constants = fit_constants(held_out, policy, decision.decide)
    warn_of_few_rows(held_out, policy, record.classes)

    outputs, _ = decision.decide(held_out.readout.take(held_out.calibrates), constants)
    metadata = Metadata(
        classes=record.classes,
        method=record.method,
        precision="fp32",
        run_id=record.id,
        columns=record.columns,
        label_column=record.label_column,
        backbone=None if backbone is None else {"name": backbone.spec.name, "licence": backbone.spec.licence},
        preprocessing=None if backbone is None else backbone.spec.preprocessing(),
        figures=asdict(quality(outputs, held_out.labels[held_out.calibrates])),
        **describe_calibration(held_out, policy, constants),
    )
    classifier = Classifier(backbone, heads.shipped, policy, constants)
    with staged(path) as draft:
        if format == "onnx":
            write_onnx(classifier, graph, torch.from_numpy(features[:2]), metadata, draft)
        else:
            write_torchscript(classifier, torch.from_numpy(next(iter(_samples(inputs)))), metadata, draft)
        verification = verify(open_model(draft), classifier, _samples(inputs))
    found.note_export(path)
    kit_files = [] if kit is None else write_kit(kit, path)
    return ExportResult(path, path.stat().st_size, metadata, verification, kit_files)


def _target(out: Path, format: str) -> Path:
    suffixes = SUFFIXES[format]
    if out.is_dir():
        return out / f"model{suffixes[0]}"
    # This also keeps a slip of the hand from replacing the data or a file of the run.
    if out.suffix.lower() not in suffixes:
        raise VoltakitError(f"The name of a {format} file must end in {' or '.join(suffixes)}, unlike {out}.")
    return out


def _samples(inputs: Images | Rows) -> Iterable[NDArray[Any]]:
    """Held-out inputs from all over the data, in batches of several sizes."""
    count = min(len(inputs), VERIFIED_ROWS if isinstance(inputs, Rows) else VERIFIED_IMAGES)
    for chosen in np.split(np.linspace(0, len(inputs) - 1, count).astype(int), [2, 3, 10]):
        if isinstance(inputs, Images):
            yield from stack_alike(inputs.read(int(index)) for index in chosen)
        elif len(chosen):
            yield inputs.values[chosen]
