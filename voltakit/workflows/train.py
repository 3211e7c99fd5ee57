"""`train`: from data to a run folder."""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from voltakit.arguments import user_path
from voltakit.arrays import Ints
from voltakit.calibration.costs import Costs, class_costs
from voltakit.calibration.evidence import read_rows
from voltakit.calibration.fitting import Calibration
from voltakit.calibration.policy import Policy
from voltakit.data.labels import sorted_classes
from voltakit.data.load import SAMPLE, Source
from voltakit.data.reading import Reading
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError
from voltakit.evaluation.by_class import ClassQuality, quality_by_class
from voltakit.evaluation.metrics import Quality, quality
from voltakit.methods.registry import find_method
from voltakit.model.backbones import load_backbone
from voltakit.model.devices import resolve_device
from voltakit.model.head import Head
from voltakit.model.specs import Crop
from voltakit.run.folder import RECORD_FILE, RUNS, Record, write_run
from voltakit.run.leaks import warn_of_leaks
from voltakit.run.plan import Plan
from voltakit.run.planning import make_plan, open_sources
from voltakit.run.recall import keep_data_from_memory
from voltakit.storage.writing import check_writable, staged_folder
from voltakit.training.budget import BudgetSearch, Searcher
from voltakit.training.classifiers import save_weights
from voltakit.training.examples import Catch, Examples, open_examples
from voltakit.training.extraction import extract_my_share, fastest_engine
from voltakit.training.heads import calibrate_heads, choose_trainers
from voltakit.training.ranks import is_one_of_several, join_ranks, leave_rank_zero_alone
from voltakit.training.scoring import train_scored_heads
from voltakit.tuning.stage import Tuner, Tuning, check_options
from voltakit.wording import class_counts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    run: Path
    method: str
    backbone: str | None
    classes: tuple[str, ...]
    rows: dict[str, int]  # for each role: fit, tune, calibrate, test, unused
    folds: int  # 0 unless the data was small enough to be cross-fitted
    extracted: int  # images that were not in the cache
    policy: Policy
    test: Quality | None  # None where the data is too small to spare a test row
    test_classes: dict[str, ClassQuality]  # from the lowest recall up
    automatic: dict[float, float]  # for some error rates, the share of the calibration rows that each accepts
    catch: Catch | None  # of the `unknown` examples
    search: BudgetSearch | None  # what `budget_ms` tried
    tuning: Tuning | None  # what `tune` tried


def train(
    data: Source = SAMPLE,
    *,
    test: Source | None = None,
    label: str | None = None,
    ignore: str | Sequence[str] | None = None,
    use: str | Sequence[str] | None = None,
    images: str | Path | None = None,
    encoding: str | None = None,
    header: bool = True,
    method: str = "volta",
    backbone: str | None = None,
    weights: str | Path | None = None,
    crop: Crop = "none",
    budget_ms: float | None = None,
    tune: bool = False,
    teacher: str | None = None,
    epochs: int | None = None,
    unlabelled: Source | None = None,
    group: str | None = None,
    keep: float = 0.95,
    coverage: float = 0.9,
    per_class: bool = True,
    max_error: float = 0.05,
    cost: Costs | None = None,
    unknown: Source | Sequence[Source] | None = None,
    calibrator: str | None = None,
    score: str | None = None,
    set_score: str | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path | None = None,
) -> TrainResult:
    """Train a head, calibrate it on held-out rows, measure it on the test rows, and write a new run folder.

    With `tune` the backbone learns the photos first, helped by a `teacher` backbone, which may be "none".
    """
    chosen = find_method(method)
    changes: dict[str, Any] = {"keep": keep, "coverage": coverage, "per_class": per_class, "max_error": max_error}
    changes |= {"calibrator": calibrator, "score": score, "set_score": set_score}
    chosen.policy(**changes)  # refuses bad ones before any long work
    check_options(tune, teacher, epochs, unlabelled is not None)
    torch_device = resolve_device(device)
    if not 0 <= seed < 2**32:
        raise VoltakitError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
    run_id = uuid.uuid4().hex
    folder = _new_folder(out, f"{method}-{run_id[:4]}")

    sources = open_sources(data, test, label, group, reading := Reading.of(images, encoding, header, ignore, use))
    is_table, load = bool(sources[0].columns), partial(load_backbone, weights=weights, crop=crop)
    if is_one_of_several() and (is_table or budget_ms is not None):
        raise VoltakitError("Under torchrun only extraction and tuning are shared. Run this in one process.")
    class_costs(cost, sorted_classes(np.asarray(sources[0].labels)))
    rejects = open_examples(unknown, sources[0], reading)
    if tune and is_table:
        raise VoltakitError("--tune trains a backbone on photos, and a table has none. Leave it out.")
    if budget_ms is not None and (is_table or not budget_ms > 0 or (weights and not backbone)):
        raise VoltakitError("--budget-ms takes a time above 0, and needs images, and --backbone with --weights.")
    # A search needs its plan first, and the plan needs features to find copies. The quickest ones serve.
    embedder = None if is_table else load(backbone or ("balanced" if budget_ms is None else "fast"))
    tuner, search, tuned = None, None, None
    if tune and embedder is not None:
        keeps_side = budget_ms is not None or "@" in (backbone or "")
        tuner = Tuner.of(embedder, teacher, unlabelled, epochs, keeps_side, seed, torch_device)
    if is_one_of_several():
        join_ranks(torch_device)
        extract_my_share([source.inputs for source in sources], fastest_engine(embedder, torch_device))
        if not tune:
            leave_rank_zero_alone()
    engine = fastest_engine(embedder, torch_device)
    plan = make_plan(sources, engine, seed)
    counts = dict(zip(plan.classes, np.bincount(plan.labels, minlength=len(plan.classes)).tolist(), strict=True))
    logger.info("%d classes: %s.", len(counts), class_counts(counts))
    warn_of_leaks(plan)
    if budget_ms is not None:
        search = Searcher(plan, load, chosen.build, chosen.policy(**changes), torch_device).search(budget_ms, backbone)
        plan = plan.with_features(fastest_engine(embedder := load(search.chosen.backbone), torch_device))
    extracted = plan.extracted
    if tuner is not None and embedder is not None:
        tuned = tuner.tune(embedder, plan)
        embedder, plan = tuned.backbone, tuned.plan

    is_tuned = embedder is not None and embedder.is_tuned
    split, trainers = plan.split, choose_trainers(plan, chosen.build, seed, torch_device, is_tuned)
    examples = Examples.of_inputs(rejects, plan, fastest_engine(embedder, torch_device)) if rejects else None
    changes["costs"] = class_costs(cost, plan.classes)
    scored = train_scored_heads(chosen, trainers, plan, changes, examples, embedder)
    heads, policy = scored.heads, scored.policy
    calibration = calibrate_heads(heads, plan, policy)
    calibration.warn_of_few_rows(plan.classes)

    predictions, measured, by_class = _test(heads[0], calibration, plan)
    record = Record(
        id=run_id,
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        method=method,
        seed=seed,
        classes=plan.classes,
        policy=policy,
        sources=[dataset.source for dataset in sources],
        label_column=sources[0].label_column,
        columns=plan.columns,
        backbone=embedder.spec if embedder else None,
        shapes=[trainer.shape for trainer in trainers],
        test=None if measured is None else asdict(measured),
        reading=replace(reading, ignore=(*reading.ignore, group)) if group else reading,
        precision="fp32" if search is None else search.chosen.precision,
    )
    with staged_folder(folder, last=RECORD_FILE) as draft:
        save_weights(embedder, heads, draft)
        keep_data_from_memory(sources, draft)
        write_run(draft, record, plan, predictions)
    if tuned is not None:
        tuned.checkpoint.unlink(missing_ok=True)
    return TrainResult(
        run=folder,
        method=method,
        backbone=record.backbone.title if record.backbone else None,
        classes=plan.classes,
        rows={role.name.lower(): len(split.rows(role)) for role in Role},
        folds=split.fold_count,
        extracted=extracted,
        policy=policy,
        test=measured,
        test_classes=by_class,
        automatic=calibration.automatic_shares(),
        catch=scored.catch,
        search=search,
        tuning=tuned.report if tuned else None,
    )


def _new_folder(out: str | Path | None, name: str) -> Path:
    folder = user_path(out) if out else RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise VoltakitError(f"{folder} already exists, and a run never overwrites anything. Choose another --out.")
    check_writable(folder)
    return folder


def _test(head: Head, calibration: Calibration, plan: Plan) -> tuple[Ints, Quality | None, dict[str, ClassQuality]]:
    """The likeliest class of each test row, with −1 for other rows, and the figures."""
    rows, predictions = plan.split.rows(Role.TEST), np.full(len(plan.labels), -1, np.int32)
    if not len(rows) or plan.features is None:
        return predictions, None, {}
    outputs, labels = calibration.answer(read_rows(head.read, plan.features, rows)), plan.labels[rows]
    predictions[rows] = outputs.likeliest
    measured = quality(outputs, labels, plan.units[rows], calibration.policy.costs)
    return predictions, measured, quality_by_class(outputs, labels, plan.classes)
