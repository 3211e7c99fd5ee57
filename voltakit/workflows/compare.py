"""`compare`: every method on the same features, splits and training budget."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voltakit.arguments import as_list
from voltakit.calibration.costs import Costs, class_costs
from voltakit.data.labels import sorted_classes
from voltakit.data.load import SAMPLE, Source
from voltakit.data.reading import Reading
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError, check_choice
from voltakit.evaluation.comparison import Comparison, MethodResult, Recommendation
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.rows import HELD_OUT, open_ood_sets
from voltakit.evaluation.shift import shifted_sets
from voltakit.evaluation.trials import Trials, best_on_validation, compare_with_reference, mean_shift, validation_nll
from voltakit.features.extraction import extract
from voltakit.methods.registry import METHODS, Method
from voltakit.model.backbones import load_backbone
from voltakit.model.devices import resolve_device
from voltakit.model.specs import Crop
from voltakit.report.comparison_page import write_comparison_report
from voltakit.report.page import check_report_path
from voltakit.run.planning import make_plan, open_sources
from voltakit.training.examples import Examples, open_examples
from voltakit.training.experiment import Experiment
from voltakit.training.extraction import fastest_engine

REFERENCE = "volta"
# Methods with other options, as `train` takes them. The first is the paper's model as far as it is known.
VARIANTS = {
    "volta-plain": ("volta", {"calibrator": "scalar", "score": "top-probability"}),
    "conformal-raps": ("conformal", {"set_score": "raps"}),
}
ENTRIES = METHODS | {name: replace(METHODS[base], **changes) for name, (base, changes) in VARIANTS.items()}  # type: ignore[arg-type]


def compare(
    data: Source = SAMPLE,
    *,
    test: Source | None = None,
    label: str | None = None,
    ignore: str | Sequence[str] | None = None,
    use: str | Sequence[str] | None = None,
    images: str | Path | None = None,
    encoding: str | None = None,
    header: bool = True,
    ood: str | Path | Sequence[str | Path] = (),
    methods: str | Sequence[str] | Mapping[str, Method] = (),
    seeds: int = 3,
    shift: str | Path | None = None,
    shift_rows: int = 200,
    backbone: str = "balanced",
    weights: str | Path | None = None,
    crop: Crop = "none",
    group: str | None = None,
    keep: float = 0.95,
    coverage: float = 0.9,
    per_class: bool = True,
    max_error: float = 0.05,
    cost: Costs | None = None,
    unknown: Source | Sequence[Source] | None = None,
    timing: bool = True,
    device: str = "auto",
    report: str | Path | None = None,
) -> Comparison:
    """Compare methods (by default all) with VOLTA. Called again after an interruption, it goes on from there.

    `methods` are names, or a mapping of your own names to Methods. `timing` exports each once, for its cost.
    """
    entries = _choose_entries(methods)
    if not 1 <= seeds <= 100:
        raise VoltakitError(f"--seeds must be from 1 to 100, not {seeds}.")
    promises: dict[str, Any] = {"keep": keep, "coverage": coverage, "per_class": per_class, "max_error": max_error}
    entries[REFERENCE].policy().with_changes(**promises)  # refuses bad ones before any long work
    reading = Reading.of(images, encoding, header, ignore, use)
    torch_device, sources = resolve_device(device), open_sources(data, test, label, group, reading)
    training = sources[0]
    assert training.labels is not None
    class_costs(cost, sorted_classes(training.labels))
    if shift:  # refuses a bad one before any long work
        shifted_sets(shift, training.inputs, np.zeros(len(training), int), sorted_classes(training.labels), shift_rows)
    if report:
        report = check_report_path(report)
    unfamiliar = open_ood_sets(as_list(ood), training.label_column, training.columns, reading)
    if not unfamiliar and training.unfamiliar:
        unfamiliar = {HELD_OUT: training.unfamiliar.inputs}
    rejects = open_examples(unknown, training, reading)
    embedder = None if training.columns else load_backbone(backbone, weights, crop)

    # The test rows are drawn once, so that every method and seed is measured on the same ones.
    plan = make_plan(sources, engine := fastest_engine(embedder, torch_device), seed=0)
    if len(tested := plan.split.rows(Role.TEST)) < 2:
        raise VoltakitError("The data is too small to spare test rows. Pass --test.")
    inputs = plan.inputs(tested)
    sets = shifted_sets(shift, inputs, plan.labels[tested], plan.classes, shift_rows, crop != "none") if shift else []
    ood_sets = {name: extract(rows, engine).features for name, rows in unfamiliar.items()}
    shifted = [
        (each, found.features, each.labels[found.rows]) for each in sets if (found := extract(each.inputs, engine))
    ]
    promises["costs"] = class_costs(cost, plan.classes)
    example = inputs.example() if timing else None
    examples = Examples.of_inputs(rejects, plan, engine) if rejects else None
    trials, costs = Experiment(plan, embedder, torch_device, promises, ood_sets, shifted, example, examples).run(
        entries, seeds
    )
    tests = compare_with_reference(trials, list(unfamiliar))
    comparison = Comparison(
        data=Path(training.source).name,
        backbone=embedder.spec.title if embedder and embedder.spec else None,
        classes=plan.classes,
        test_rows=len(tested),
        seeds=seeds,
        ood=list(unfamiliar),
        methods=[
            MethodResult(
                name=name,
                figures={figure: [trial.figures[figure] for trial in done] for figure in done[0].figures},
                tests=tests[name],
                validation_nll=validation_nll(done),
                cost=costs.get(name),
                shift=mean_shift(done),
                confidence=done[0].rows["confidence"],
                raw_confidence=done[0].rows["confidence_raw"],
                correct=done[0].rows["correct"],
            )
            for name, done in trials.items()
        ],
        recommendation=_recommend(trials),
        machine=describe_machine(),
    )
    if report:
        write_comparison_report(comparison, Path(report))
    return comparison


def _choose_entries(methods: str | Sequence[str] | Mapping[str, Method]) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        return {REFERENCE: ENTRIES[REFERENCE], **methods}
    names = as_list(methods) or list(ENTRIES)
    for name in names:
        check_choice("method", name, ENTRIES)
    return {name: ENTRIES[name] for name in [REFERENCE, *names]}


def _recommend(trials: Trials) -> Recommendation:
    best, tied = best_on_validation(trials)
    chosen = REFERENCE if REFERENCE in tied else best
    rivals = [name for name in [best, *tied] if name != chosen]
    if len(trials) == 1:
        text = f"Only {best} was measured."
    elif not rivals:
        text = f"Ship {best}: on validation rows its probabilities are better than every other's, beyond noise."
    else:
        reason = "the default" if chosen == REFERENCE else f"which beats {REFERENCE} there beyond noise"
        text = f"On validation rows the differences in NLL between {chosen} and {', '.join(rivals)} are noise. "
        text += f"Ship {chosen}, {reason}."
    base, changes = VARIANTS.get(chosen, (chosen, {}))
    options = [word for name, value in changes.items() for word in (f"--{name.replace('_', '-')}", value)]
    return Recommendation(chosen, rivals, text, ["--method", base, *options])
