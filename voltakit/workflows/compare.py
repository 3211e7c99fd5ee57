"""`compare`: every method on the same features, splits and training budget."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from voltakit.arguments import as_list
from voltakit.data.labels import sorted_classes
from voltakit.data.load import SAMPLE
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError, check_choice
from voltakit.evaluation.comparison import Comparison, Cost, MethodResult, Recommendation
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.rows import HELD_OUT, open_unfamiliar
from voltakit.evaluation.shift import shifted_sets
from voltakit.evaluation.trials import (
    Trial,
    Trials,
    best_on_validation,
    compare_with_reference,
    mean_shift,
    validation_nll,
)
from voltakit.methods.registry import METHODS, Method
from voltakit.methods.softmax import Softmax
from voltakit.model.backbones import Backbone, load_backbone
from voltakit.model.devices import resolve_device
from voltakit.report.comparison_page import write_comparison_report
from voltakit.report.page import check_report_path
from voltakit.storage.spool import take_rows
from voltakit.training.checkpoints import Checkpoints
from voltakit.training.heads import Heads, choose_trainers
from voltakit.training.planning import Prepared, featurise, open_sources, prepare
from voltakit.training.trial import Challenges, measure_cost, measure_trial

logger = logging.getLogger(__name__)

REFERENCE = "volta"
# Methods with other options, as `train` takes them. The first is the paper's model as far as it is known.
VARIANTS = {
    "volta-plain": ("volta", {"calibrator": "scalar", "score": "top-probability"}),
    "conformal-raps": ("conformal", {"set_score": "raps"}),
}
ENTRIES = METHODS | {name: replace(METHODS[base], **changes) for name, (base, changes) in VARIANTS.items()}  # type: ignore[arg-type]


@dataclass(frozen=True)
class Arena:
    """What all methods and seeds share."""

    prepared: Prepared
    challenges: Challenges
    backbone: Backbone | None
    device: torch.device
    example: NDArray[Any] | None  # to time the files on; None for no timing
    promises: dict[str, float]


def compare(
    data: str | Path = SAMPLE,
    *,
    test: str | Path | None = None,
    label: str | None = None,
    ood: str | Path | Sequence[str | Path] = (),
    methods: str | Sequence[str] | Mapping[str, Method] = (),
    seeds: int = 3,
    shift: str | Path | None = None,
    shift_rows: int = 200,
    backbone: str = "balanced",
    weights: str | Path | None = None,
    group: str | None = None,
    keep: float = 0.95,
    coverage: float = 0.9,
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
    promises = {"keep": keep, "coverage": coverage}
    entries[REFERENCE].policy().with_changes(**promises)  # refuses bad ones before any long work
    torch_device, sources = resolve_device(device), open_sources(data, test, label, group)
    training = sources.datasets[0]
    if shift and training.labels is not None:  # refuses a bad one before any long work
        shifted_sets(shift, training.inputs, np.zeros(len(training), int), sorted_classes(training.labels), shift_rows)
    if report:
        check_report_path(Path(report))
    unfamiliar = open_unfamiliar(as_list(ood), training.label_column, sources.columns)
    if not unfamiliar and training.unfamiliar:
        unfamiliar = {HELD_OUT: training.unfamiliar.inputs}
    embedder = None if sources.columns else load_backbone(backbone, Path(weights) if weights else None)

    # The test rows are drawn once, so that every method and seed is measured on the same ones.
    prepared = prepare(sources, embedder, torch_device)
    tested = prepared.problem(seed=0).split.rows(Role.TEST)
    if len(tested) < 2:
        raise VoltakitError("The data is too small to spare test rows. Pass --test.")
    prepared = replace(
        prepared, parts=np.where(np.isin(np.arange(len(prepared.parts)), tested), "test", prepared.parts)
    )
    inputs, labels = prepared.inputs(tested), prepared.labels[tested]
    sets = list(shifted_sets(shift, inputs, labels, prepared.classes, shift_rows)) if shift else []
    outside = {name: featurise(rows, embedder, torch_device) for name, rows in unfamiliar.items()}
    moved = [(shifted, featurise(shifted.inputs, embedder, torch_device)) for shifted in sets]
    challenges = Challenges(
        {name: take_rows(found.features, np.flatnonzero(found.readable)) for name, found in outside.items()},
        [(shifted, found.features[found.readable], shifted.labels[found.readable]) for shifted, found in moved],
    )
    arena = Arena(prepared, challenges, embedder, torch_device, inputs.example() if timing else None, promises)

    trials, costs = _run_trials(arena, entries, seeds)
    tests = compare_with_reference(trials, list(unfamiliar))
    comparison = Comparison(
        data=Path(data).name or str(data),
        backbone=None if embedder is None else embedder.spec.title,
        classes=prepared.classes,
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


def _run_trials(arena: Arena, entries: dict[str, Method], seeds: int) -> tuple[Trials, dict[str, Cost]]:
    prepared, challenges = arena.prepared, arena.challenges
    checkpoints = Checkpoints(
        (entries, arena.promises, list(challenges.unfamiliar), str(arena.device), describe_machine()),
        [
            *(prepared.features, prepared.labels, prepared.units, prepared.parts == "test", prepared.parts == "val"),
            *challenges.unfamiliar.values(),
            *(features for _, features, _ in challenges.shifted),
        ],
    )
    trials: dict[str, list[Trial]] = {name: [] for name in entries}
    costs: dict[str, Cost] = {}
    for seed in range(seeds):
        problem, trainers = prepared.problem(seed), None
        for name, method in entries.items():
            timed = seed == 0 and arena.example is not None
            stored, cost = checkpoints.get(f"{name}-{seed}"), checkpoints.get(f"{name}-cost") if timed else None
            if stored is None or (timed and cost is None):
                logger.info("Seed %d of %d: %s", seed + 1, seeds, name)
                # The plain network chooses the budget, so that the choice favours no method under test.
                trainers = trainers or choose_trainers(problem, Softmax, seed, arena.device)
                policy = method.policy(fitted_rows=len(trainers[0].rows)).with_changes(**arena.promises)
                heads = Heads.train(method.build, trainers, policy.score == "joined")
                stored = measure_trial(heads, policy, problem, challenges).to_bytes()
                checkpoints.put(f"{name}-{seed}", stored)
                if timed and arena.example is not None:
                    measured = measure_cost(heads, policy, problem, arena.backbone, arena.example)
                    checkpoints.put(f"{name}-cost", cost := json.dumps(asdict(measured)).encode())
            trials[name].append(Trial.from_bytes(stored))
            if cost is not None:
                costs[name] = Cost(**json.loads(cost))
    checkpoints.discard()
    return trials, costs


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
