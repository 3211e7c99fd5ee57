"""`calibrate`: a model that the user already has, as one calibrated file; or a voltakit file, fitted again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from voltakit.arguments import user_path
from voltakit.calibration.agreement import Verification
from voltakit.calibration.costs import Costs, class_costs, parse_costs
from voltakit.calibration.policy import Policy
from voltakit.data.load import Source
from voltakit.data.reading import Reading
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError
from voltakit.evaluation.metrics import Quality, quality
from voltakit.foreign.classes import name_classes
from voltakit.foreign.graph import load_graph, read_stated
from voltakit.foreign.job import Job, open_rows
from voltakit.foreign.options import WrapOptions
from voltakit.foreign.refit import refit
from voltakit.foreign.tables.columns import open_table
from voltakit.foreign.tables.inputs import read_inputs, takes_rows
from voltakit.runtime.metadata import Metadata
from voltakit.ship import ship
from voltakit.storage.writing import staged
from voltakit.targets.registry import target_for, target_of_file
from voltakit.targets.target import Form, Target

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class CalibrateResult:
    """`before` and `after` are measured on the same rows, none of which was fitted on."""

    path: Path
    size_bytes: int
    metadata: Metadata
    refitted: bool  # a voltakit file was given, and not a model to wrap
    before: Quality
    after: Quality
    rows: dict[str, int]  # for the distances, the temperature, the thresholds and the figures
    verification: Verification
    labels_checked: int  # rows on which the saved file gave the labels of the model that was given


def calibrate(
    model: "str | Path | nn.Module",
    data: Source,
    *,
    out: str | Path,
    classes: str | Path | Sequence[str] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    size: int | tuple[int, int] | None = None,
    crop: float | Literal["auto"] | None = "auto",
    interpolation: str = "bilinear",
    bgr: bool | None = None,
    output: str | None = None,
    label: str | None = None,
    group: str | None = None,
    ignore: str | Sequence[str] | None = None,
    use: str | Sequence[str] | None = None,
    images: str | Path | None = None,
    encoding: str | None = None,
    header: bool = True,
    keep: float | None = None,
    coverage: float | None = None,
    per_class: bool | None = None,
    max_error: float | None = None,
    cost: Costs | None = None,
    seed: int = 0,
) -> CalibrateResult:
    """Write `model` to `out`, calibrated on labelled `data` that it was not trained on.

    `model` is an ONNX classifier of images or table rows, a voltakit ONNX file, or a torch module that takes
    float [N, 3, *size]; for a module, an `out` that ends in .pt is TorchScript. The options from `classes` to
    `output` describe a model to wrap, and what they leave open is read from its file or found by trial;
    `crop=None` resizes the whole image. `ignore` and `use` choose a table model's columns. The options from `keep`
    to `cost` default to a voltakit file's own, and otherwise to those of `train`.
    """
    path, out = user_path(model) if isinstance(model, str | Path) else None, user_path(out)
    target, options = _target(path, out), WrapOptions(mean, std, size, crop, interpolation, bgr, output)
    changes = {"keep": keep, "coverage": coverage, "per_class": per_class, "max_error": max_error}
    parse_costs(cost)
    policy = Policy().with_changes(**changes)
    if seed < 0:
        raise VoltakitError(f"--seed must be 0 or more, not {seed}.")

    reading = Reading.of(images, encoding, header, ignore, use)

    if path is not None and (stored := target.stored_metadata(path)):
        if classes is not None or options != WrapOptions() or ignore or use:
            raise VoltakitError(
                f"{path} holds its classes, columns and preprocessing already. Leave those options out."
            )
        old = Metadata.from_json(stored, path)
        dataset = open_rows(data, label or old.label_column, group, old.columns, reading)
        return _write(refit(path, old, dataset, changes, seed), cost, target, out, refitted=True)

    job = _wrapping(path or model, data, classes, options, label, group, reading, policy, seed, target.takes_graphs)
    return _write(job, cost, target, out, refitted=False)


def _wrapping(
    model: object,
    data: Source,
    classes: str | Path | Sequence[str] | None,
    options: WrapOptions,
    label: str | None,
    group: str | None,
    reading: Reading,
    policy: Policy,
    seed: int,
    as_graph: bool,
) -> Job:
    """Only this needs torch, which is loaded once the data has been read."""
    if isinstance(model, Path) and takes_rows((graph := load_graph(model)).graph):
        table = open_table(data, read_inputs(graph.graph), read_stated(graph).columns, label, group, reading)
        if table is not None:
            if options != WrapOptions(output=options.output):
                raise VoltakitError("The model takes a table. Leave out the options that describe photos.")
            from voltakit.foreign.tables.wrap import wrap_table

            return wrap_table(model, graph, table, classes, options.output, policy, seed)

    dataset = open_rows(data, label, group, None, reading)
    from voltakit.foreign.wrap import model_of_file, model_of_module, wrap

    theirs = (
        model_of_file(model, graph, options) if isinstance(model, Path) else model_of_module(model, options, as_graph)
    )
    names = name_classes(classes, dataset, max(2, theirs.logits), theirs.choices.stated.classes)
    return wrap(theirs, dataset, names, policy, seed)


def _target(source: Path | None, out: Path) -> Target:
    target = target_for(out) if source is None else target_of_file(source)
    if source is not None and not target.takes_graphs:
        raise VoltakitError(
            f"{source} is not an ONNX file. Export it as one, or give the module to voltakit.calibrate."
        )
    if source is not None and out.exists() and out.samefile(source):
        raise VoltakitError(f"--out would replace the model {source} itself. Choose another name.")
    target.check_output(out, Form())
    return target


def _write(job: Job, cost: Costs | None, target: Target, out: Path, refitted: bool) -> CalibrateResult:
    """Ship it, run the file on the test rows, and keep it only if it gives the labels of the model that was given."""
    plan, tested = job.plan, job.plan.split.rows(Role.TEST)
    policy = job.policy.with_changes(costs=class_costs(cost, plan.classes))
    with staged(out) as draft:
        shipped = ship(job.classifier, plan, target, policy, draft)
        read, after = target.open(draft, for_many=True).answer_all(plan.inputs(tested), "Checking the file")
        if len(read) < len(tested):
            raise VoltakitError("The data changed while it was being read. Run the command again.")
        if not (same := job.same_labels(after.likeliest)).all():
            raise VoltakitError(
                f"The new file changed the model's label on {(~same).sum()} of {len(same)} rows, so it was not "
                "written. Export the model in evaluation mode, and in fp32 with opset 18 if it still fails."
            )
    shipped.calibration.warn_of_few_rows(plan.classes)
    evidence = shipped.calibration.evidence
    rows = {"distance": job.distance_rows, "temperature": int(evidence.tunes.sum())}
    rows |= {"thresholds": int(evidence.calibrates.sum()), "test": len(tested)}
    before, now = (
        quality(outputs, plan.labels[tested], plan.units[tested], policy.costs) for outputs in (job.before, after)
    )
    size = out.stat().st_size
    return CalibrateResult(out, size, shipped.metadata, refitted, before, now, rows, shipped.verification, len(same))
