"""Finding the most accurate backbone, resolution and precision that answer within a time."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from voltakit.arrays import Ints, Pixels
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Images
from voltakit.data.splits import Role, deal_folds
from voltakit.errors import VoltakitError
from voltakit.evaluation.latency import time_calls
from voltakit.evaluation.precision import MAX_DROP, precision_cost
from voltakit.features.engines import graph_engine
from voltakit.model.backbones import Backbone
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import EmbeddingEncoding
from voltakit.model.head import Head, TrainedHead
from voltakit.model.network import Build
from voltakit.model.preprocessing import EXAMPLE_PHOTOS
from voltakit.model.specs import Shape
from voltakit.run.plan import Plan
from voltakit.runtime.batches import readable
from voltakit.runtime.providers import cuda_obstacle
from voltakit.ship import ship
from voltakit.targets.onnx.backbone import backbone_graph
from voltakit.targets.registry import DEFAULT_TARGET
from voltakit.targets.target import Form
from voltakit.training.classifiers import assemble
from voltakit.training.extraction import fastest_engine
from voltakit.training.heads import EMBEDDING_RECIPES
from voltakit.training.probes import out_of_fold

logger = logging.getLogger(__name__)

LADDERS = {"fast": (64, 96, 128, 160, 224), "paper": (128, 160, 224), "balanced": (70, 98, 126, 168, 224)}
HEADROOM = 1.05  # timings move by about this much from one run to the next
MOST_SPEED_UP = 4  # that a lower precision can bring
FINALISTS = 2  # of each family
FIRST_ROWS, FOLDS = 400, 5


@dataclass(frozen=True)
class Candidate:
    backbone: str  # as --backbone takes it
    precision: str
    ms: float
    accuracy: float | None = None  # of a linear probe, cross-validated; None if it was only timed
    rows: int = 0


@dataclass(frozen=True)
class BudgetSearch:
    budget_ms: float
    provider: str
    input_shape: tuple[int, ...]
    chosen: Candidate
    candidates: list[Candidate]  # by time


@dataclass(frozen=True)
class Searcher:
    """Chooses on the fitting rows alone."""

    plan: Plan
    load: Callable[[str], Backbone]
    build: Build
    policy: Policy
    device: torch.device

    def search(self, budget_ms: float, family: str | None) -> BudgetSearch:
        provider = "cuda" if self.device.type == "cuda" and not cuda_obstacle() else "cpu"
        order = np.random.default_rng(0).permutation(self.plan.split.rows(Role.FIT))
        ladders = self._ladders(family)
        images = self.plan.inputs(order[:9])
        assert isinstance(images, Images)
        some = list(readable(images))
        example = sorted(some, key=np.size)[len(some) // 2]  # resizing is part of the time
        timed = [self._climb(name, sizes, budget_ms, provider, example) for name, sizes in ladders.items()]
        found = {(each.backbone, each.precision): each for ladder in timed for each in ladder}
        alive = [each for ladder in timed for each in [e for e in ladder if e.ms * HEADROOM <= budget_ms][-FINALISTS:]]

        rows = FIRST_ROWS
        while alive and (len(alive) > 1 or alive[0].accuracy is None):
            scored = [scores for each in alive if (scores := self._score(each, np.sort(order[:rows])))]
            alive = [each for _, each in sorted(scored, key=lambda pair: pair[0])]
            found |= {(each.backbone, each.precision): each for each in alive}
            alive = alive[: 1 if rows >= len(order) else (len(alive) + 1) // 2]
            rows *= 2
        candidates = sorted(found.values(), key=lambda each: each.ms)
        if not alive:
            fastest = candidates[0]
            raise VoltakitError(
                f"Nothing accurate enough answers within {budget_ms:g} ms on {provider}. The fastest was "
                f"{fastest.backbone} at {fastest.precision}: {fastest.ms:.2f} ms. Raise --budget-ms."
            )
        return BudgetSearch(budget_ms, provider, example.shape, alive[0], candidates)

    def _ladders(self, family: str | None) -> dict[str, tuple[int, ...]]:
        if family is None:
            return LADDERS
        name = family.partition("@")[0]
        largest = self.load(family).preprocessing.spec.height
        sizes = LADDERS.get("balanced" if name == "accurate" else name)
        return {name: sizes if sizes and name == family else (*range(64, largest, 32), largest)}

    def _climb(self, name: str, sizes: tuple[int, ...], budget: float, provider: str, image: Pixels) -> list[Candidate]:
        """Time one family from its smallest size up, until nothing fits. fp32 is taken wherever it does."""
        timed: list[Candidate] = []
        untrained = cache(self._untrained_head)
        for size in sizes:
            backbone = self.load(choice := f"{name}@{size}")
            head = untrained(backbone(EXAMPLE_PHOTOS).shape[1])
            for precision in ("fp32", "fp16" if provider == "cuda" else "int8"):
                ms = self._time(backbone, head, precision, provider, image)
                logger.info("%s at %s: %.2f ms", choice, precision, ms)
                timed.append(Candidate(choice, precision, ms))
                if ms * HEADROOM <= budget or ms > MOST_SPEED_UP * budget:
                    break
            if timed[-1].ms * HEADROOM > budget:
                break
        return timed

    def _untrained_head(self, width: int) -> Head:
        """A head's time does not depend on its being trained."""
        classes, features = len(self.plan.classes), np.random.default_rng(0).random((32, width), np.float32)
        distance = ClassDistance.blank(width, classes) if self.policy.score == "joined" else None
        network = self.build(Shape(width, classes, EMBEDDING_RECIPES[0].hidden))
        return TrainedHead(EmbeddingEncoding.fit(features, np.arange(len(features))), network, distance)

    def _time(self, backbone: Backbone, head: Head, precision: str, provider: str, image: Pixels) -> float:
        with TemporaryDirectory() as folder:
            path, classifier = Path(folder) / "model", assemble(backbone, [head], self.plan)
            ship(classifier, self.plan.for_timing(), DEFAULT_TARGET, self.policy, path, Form(precision), max_drop=1)
            model = DEFAULT_TARGET.open(path, provider)
            return time_calls(lambda: model(image[None]), seconds=0.4).p50_ms

    def _score(self, candidate: Candidate, rows: Ints) -> tuple[tuple[float, float], Candidate] | None:
        """Its rank (errors, then Brier score), or None if `export` would refuse its precision."""
        backbone, fitting = self.load(candidate.backbone), self.plan.split.rows(Role.FIT)
        exact = lowered = self.plan.take(rows).with_features(fastest_engine(backbone, self.device))
        if candidate.precision != "fp32":
            graph = backbone_graph(backbone, candidate.precision, images=lambda: self.plan.inputs(fitting))
            lowered = exact.with_features(graph_engine(graph))
        assert exact.features is not None
        assert lowered.features is not None
        labels, folds = exact.labels, deal_folds(exact.labels, exact.units, FOLDS, seed=0)
        before, after = out_of_fold(exact.features[:], labels, folds, lowered.features[:])
        cost = precision_cost(before, after.argmax(1), labels)
        if cost.drop > MAX_DROP:
            logger.info("%s at %s loses %.3f of accuracy.", candidate.backbone, candidate.precision, cost.drop)
            return None
        brier = float(((after - np.eye(after.shape[1])[labels]) ** 2).sum(1).mean())
        return (-cost.accuracy, brier), replace(candidate, accuracy=cost.accuracy, rows=len(labels))
