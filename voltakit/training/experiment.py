"""Training and measuring many methods on the same features, for `compare`."""

import hashlib
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from voltakit.arrays import Ints
from voltakit.calibration.evidence import read_rows
from voltakit.calibration.fitting import fit_calibration
from voltakit.calibration.policy import Policy
from voltakit.data.splits import Role
from voltakit.evaluation.comparison import Cost
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.metrics import detection, quality, row_nll
from voltakit.evaluation.results import ShiftPoint
from voltakit.evaluation.shift import ShiftedSet
from voltakit.evaluation.timing import time_in_new_process
from voltakit.evaluation.trials import Trial, Trials
from voltakit.methods.registry import Method
from voltakit.methods.softmax import Softmax
from voltakit.model.backbones import Backbone
from voltakit.model.head import Head
from voltakit.run.plan import Plan
from voltakit.runtime.threads import usable_cores
from voltakit.ship import ship
from voltakit.storage.cache import cache_folder, remember, remembered
from voltakit.storage.spool import Stored, pieces
from voltakit.targets.registry import DEFAULT_TARGET
from voltakit.training.classifiers import assemble
from voltakit.training.examples import Examples
from voltakit.training.heads import calibrate_heads, choose_trainers
from voltakit.training.scoring import train_scored_heads

logger = logging.getLogger(__name__)

TIMING_SECONDS = 0.5


@dataclass(frozen=True)
class Experiment:
    """What all methods and seeds share."""

    plan: Plan
    backbone: Backbone | None
    device: torch.device
    promises: dict[str, Any]
    ood_sets: dict[str, Stored]  # their features
    shifted: Sequence[tuple[ShiftedSet, Stored, Ints]]  # with each set's features and labels
    example: NDArray[Any] | None  # to time the files on; None for no timing
    examples: Examples | None = None  # of what must be unknown

    def run(self, methods: dict[str, Method], seeds: int) -> tuple[Trials, dict[str, Cost]]:
        """Each finished part is kept in the cache until all are done, so that an interruption loses little."""
        folder, trials, costs = self._folder(methods), {name: list[Trial]() for name in methods}, {}
        for seed in range(seeds):
            plan, trainers = self.plan.redrawn(seed) if seed else self.plan, None
            for name, method in methods.items():
                timed = seed == 0 and self.example is not None
                stored, cost = remembered(folder / f"{name}-{seed}"), remembered(folder / f"{name}-cost")
                if stored is None or (timed and cost is None):
                    logger.info("Seed %d of %d: %s", seed + 1, seeds, name)
                    # The plain network chooses the budget, so that the choice favours no method under test.
                    trainers = trainers or choose_trainers(plan, Softmax, seed, self.device)
                    scored = train_scored_heads(method, trainers, plan, self.promises, self.examples, self.backbone)
                    heads, policy = scored.heads, scored.policy
                    remember(folder / f"{name}-{seed}", stored := self.measure(heads, plan, policy).to_bytes())
                    if timed:
                        remember(folder / f"{name}-cost", cost := json.dumps(self._cost(heads, plan, policy)).encode())
                trials[name].append(Trial.from_bytes(stored))
                if timed and cost is not None:
                    costs[name] = Cost(**json.loads(cost))
        shutil.rmtree(folder, ignore_errors=True)
        return trials, costs

    def measure(self, heads: Sequence[Head], plan: Plan, policy: Policy) -> Trial:
        assert plan.features is not None
        calibration, read, tested = calibrate_heads(heads, plan, policy), heads[0].read, plan.split.rows(Role.TEST)
        readout, labels, units = read_rows(read, plan.features, tested), plan.labels[tested], plan.units[tested]
        outputs, evidence = calibration.answer(readout), calibration.evidence
        figures = {
            name: value
            for name, value in vars(quality(outputs, labels, units, policy.costs)).items()
            if "rows" not in name
        }
        rows: dict[str, NDArray[Any]] = {
            "correct": outputs.label == labels,
            "nll": row_nll(outputs, labels),
            "confidence": outputs.confidence,
            "score": outputs.ood_score,
            "units": units,
        }
        for name, calibrator in (("raw", "none"), ("scaled", "scalar")):
            variant = fit_calibration(evidence, policy.with_changes(calibrator=calibrator), calibration.decide).answer(
                readout
            )
            measured = quality(variant, labels)
            figures |= {f"{figure}_{name}": getattr(measured, figure) for figure in ("ece", "nll", "brier")}
            rows[f"confidence_{name}"] = variant.confidence
        for name, features in self.ood_sets.items():
            unfamiliar = calibration.answer(read_rows(read, features))
            found = asdict(detection(outputs, unfamiliar))
            figures |= {f"{figure}:{name}": value for figure, value in found.items() if figure != "rows"}
            rows[f"score:{name}"] = unfamiliar.ood_score
        rows["validation_nll"] = row_nll(calibration.answer(evidence.readout), evidence.labels)[evidence.calibrates]
        rows["validation_units"] = evidence.units[evidence.calibrates]
        shift = [
            ShiftPoint(
                each.kind, each.severity, each.generated, quality(calibration.answer(read_rows(read, features)), truth)
            )
            for each, features, truth in self.shifted
        ]
        return Trial(figures, shift, rows)

    def _cost(self, heads: Sequence[Head], plan: Plan, policy: Policy) -> dict[str, float]:
        """Ship the method to a file that is thrown away, and time it on one real input."""
        assert self.example is not None
        with TemporaryDirectory() as folder:
            path = Path(folder) / "model"
            ship(assemble(self.backbone, heads, plan), plan.for_timing(), DEFAULT_TARGET, policy, path)
            speed = time_in_new_process(path, "cpu", usable_cores(), self.example, TIMING_SECONDS)
            figures = {name: value for name, value in vars(speed).items() if name in Cost.__annotations__}
            return figures | {"size_mb": path.stat().st_size / 1e6}

    def _folder(self, methods: dict[str, Method]) -> Path:
        """Named by all that the results depend on."""
        plan = self.plan
        assert plan.features is not None
        hasher = hashlib.sha256(
            repr((methods, self.promises, list(self.ood_sets), self.device, describe_machine())).encode()
        )
        others = [*self.ood_sets.values(), *(features for _, features, _ in self.shifted)]
        others += vars(self.examples).values() if self.examples else []
        for array in (plan.features, plan.labels, plan.units, plan.split.roles, *others):
            for rows in pieces(array):
                hasher.update(np.ascontiguousarray(array[rows]).data)
        return cache_folder("comparisons") / hasher.hexdigest()[:24]
