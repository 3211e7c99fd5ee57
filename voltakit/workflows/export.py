"""`export`: from a run folder to one calibrated, verified file."""

from dataclasses import dataclass
from pathlib import Path

from voltakit.arguments import user_path
from voltakit.calibration.agreement import Verification
from voltakit.calibration.costs import Costs, class_costs
from voltakit.data.load import Source
from voltakit.data.photos.frames import parse_fixed_shape
from voltakit.errors import VoltakitError
from voltakit.evaluation.precision import MAX_DROP, PrecisionCost
from voltakit.run.folder import find_run
from voltakit.run.recall import recall_training
from voltakit.runtime.metadata import Metadata
from voltakit.ship import ship
from voltakit.targets.kits import check_kit, write_kit
from voltakit.targets.registry import find_target
from voltakit.targets.target import Form
from voltakit.training.classifiers import load_classifier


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
    max_error: float | None = None,
    cost: Costs | None = None,
    data: Source | None = None,
) -> ExportResult:
    """Write a run as one file, with its constants fitted on what that file computes, and check the saved file.

    `run` defaults to the newest under `runs/`. `data` is the training data, if it has moved.
    `kit` names a starter app to write beside the file.
    """
    found, target = find_run(run), find_target(format)
    record, shape = found.record, parse_fixed_shape(fixed_size, batch)
    form = Form(precision or (record.precision if record.precision in target.precisions else "fp32"), shape)
    policy = record.policy.with_changes(
        keep=keep, coverage=coverage, per_class=per_class, max_error=max_error, costs=class_costs(cost, record.classes)
    )
    path = user_path(out) if out else found.folder
    if path.is_dir():
        marks = [form.precision] * form.is_lossy + (["x".join(map(str, shape[:3]))] if shape else [])
        path /= "-".join(["model", *marks]) + target.suffixes[0]
    target.check_output(path, form)
    if not 0 <= max_drop <= 1:
        raise VoltakitError(f"--max-drop is a share of the accuracy, such as 0.01, not {max_drop}.")
    if record.columns and form != Form():
        raise VoltakitError("--precision and --fixed-size apply to a backbone, and a table model has none.")
    if kit is not None:
        check_kit(kit, format, record.columns is not None, path.parent, batch=shape[0] if shape else 1)

    shipped = ship(load_classifier(found), recall_training(found, data), target, policy, path, form, max_drop)
    shipped.calibration.warn_of_few_rows(record.classes)
    found.note_export(path)
    kit_files = [] if kit is None else write_kit(kit, path)
    return ExportResult(path, path.stat().st_size, shipped.metadata, shipped.verification, shipped.cost, kit_files)
