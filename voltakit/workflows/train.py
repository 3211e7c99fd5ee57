"""`train`: from data to a run folder."""

import uuid
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from voltakit.calibration.fitting import Policy, fit_constants, warn_of_few_rows
from voltakit.data.dataset import Images
from voltakit.data.load import SAMPLE
from voltakit.data.splits import Role
from voltakit.errors import VoltakitError
from voltakit.evaluation.metrics import Quality, quality
from voltakit.features.engines import fastest_engine
from voltakit.methods.registry import find_method
from voltakit.model.backbones import load_backbone
from voltakit.model.decision import Decision
from voltakit.model.devices import resolve_device
from voltakit.run.folder import RECORD_FILE, RUNS, Record, RunRows, write_run
from voltakit.storage.spool import take_rows
from voltakit.storage.writing import check_writable, staged_folder
from voltakit.training.budget import BudgetSearch, Searcher
from voltakit.training.heads import Heads, choose_trainers
from voltakit.training.planning import open_sources, prepare
from voltakit.training.ranks import extract_my_share, is_one_of_several
from voltakit.training.weights import Trained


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
    search: BudgetSearch | None  # what `budget_ms` tried


def train(
    data: str | Path = SAMPLE,
    *,
    test: str | Path | None = None,
    label: str | None = None,
    method: str = "volta",
    backbone: str | None = None,
    weights: str | Path | None = None,
    budget_ms: float | None = None,
    group: str | None = None,
    keep: float = 0.95,
    coverage: float = 0.9,
    per_class: bool = False,
    calibrator: str | None = None,
    score: str | None = None,
    set_score: str | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path | None = None,
) -> TrainResult:
    """Train a head, calibrate it on held-out rows, measure it on the test rows, and write a new run folder."""
    chosen = find_method(method)
    changes: dict[str, Any] = {"keep": keep, "coverage": coverage, "per_class": per_class}
    changes |= {"calibrator": calibrator, "score": score, "set_score": set_score}
    chosen.policy(**changes)  # refuses bad ones before any long work
    torch_device = resolve_device(device)
    if not 0 <= seed < 2**32:
        raise VoltakitError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
    run_id = uuid.uuid4().hex
    folder = Path(out) if out else RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{method}-{run_id[:4]}"
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise VoltakitError(f"{folder} already exists, and a run never overwrites anything. Choose another --out.")
    check_writable(folder)

    sources = open_sources(data, test, label, group)
    if is_one_of_several() and (sources.columns or budget_ms is not None):
        raise VoltakitError("Under torchrun only the extraction for one backbone is shared. Run this in one process.")
    weights_file, search = Path(weights) if weights else None, None
    if budget_ms is not None:
        if sources.columns or not budget_ms > 0 or (weights and not backbone):
            raise VoltakitError("--budget-ms takes a time above 0, and needs images, and --backbone with --weights.")
        sources = sources.with_test_rows(seed)
        searcher = Searcher(
            *sources.training_images(), chosen.build, chosen.policy(**changes), weights_file, torch_device
        )
        search = searcher.search(budget_ms, backbone)
        backbone = search.chosen.backbone
    embedder = None if sources.columns else load_backbone(backbone or "balanced", weights_file)
    if embedder is not None and is_one_of_several():
        collections = [dataset.inputs for dataset in sources.datasets if isinstance(dataset.inputs, Images)]
        extract_my_share(collections, fastest_engine(embedder, torch_device))
    prepared = prepare(sources, embedder, torch_device)
    problem = prepared.problem(seed)
    split = problem.split
    policy = chosen.policy(len(split.rows(Role.FIT)), **changes)
    trainers = choose_trainers(problem, chosen.build, seed, torch_device)
    heads = Heads.train(chosen.build, trainers, policy.score == "joined")
    held_out, decision = heads.validate(problem), Decision(policy)
    constants = fit_constants(held_out, policy, decision.decide)
    warn_of_few_rows(held_out, policy, prepared.classes)

    tested, predictions, measured = split.rows(Role.TEST), np.full(len(problem.labels), -1, np.int32), None
    if len(tested):
        outputs, _ = decision.decide(heads.shipped.read(take_rows(problem.features, tested)), constants)
        predictions[tested], measured = outputs.label, quality(outputs, problem.labels[tested])

    record = Record(
        id=run_id,
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        method=method,
        seed=seed,
        classes=prepared.classes,
        policy=policy,
        sources=[dataset.source for dataset in sources.datasets],
        label_column=sources.datasets[0].label_column,
        columns=sources.columns,
        backbone=None if embedder is None else asdict(embedder.spec),
        shapes=[asdict(shape) for shape in heads.shapes],
        test=None if measured is None else asdict(measured),
        precision="fp32" if search is None else search.chosen.precision,
    )
    with staged_folder(folder, last=RECORD_FILE) as draft:
        Trained(embedder, heads).save(draft)
        write_run(draft, record, RunRows(prepared.digests, problem.labels, split, predictions))
    return TrainResult(
        run=folder,
        method=method,
        backbone=None if embedder is None else embedder.spec.title,
        classes=prepared.classes,
        rows={role.name.lower(): len(split.rows(role)) for role in Role},
        folds=split.fold_count,
        extracted=prepared.extracted,
        policy=policy,
        test=measured,
        search=search,
    )
