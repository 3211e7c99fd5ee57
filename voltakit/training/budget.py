"""Finding the most accurate backbone, resolution and precision that answer within a time."""

import logging
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from onnxruntime import InferenceSession

from voltakit.arrays import Floats, Ints, Pixels
from voltakit.calibration.fitting import HeldOut, Policy, fit_constants
from voltakit.data.dataset import Images
from voltakit.errors import VoltakitError
from voltakit.evaluation.latency import time_calls
from voltakit.evaluation.precision import MAX_DROP, precision_cost
from voltakit.features.engines import GraphEngine, fastest_engine
from voltakit.features.extraction import extract
from voltakit.model.backbones import load_backbone
from voltakit.model.classifier import Classifier
from voltakit.model.decision import Decision
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import EmbeddingEncoding
from voltakit.model.head import Head
from voltakit.model.network import Build, Shape
from voltakit.runtime.batches import readable
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.providers import cuda_obstacle, open_session
from voltakit.targets.onnx.backbone import backbone_graph
from voltakit.targets.onnx.lowering import write_onnx
from voltakit.training.heads import EMBEDDING_RECIPES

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
    """Looks only at rows that are not for the test."""

    images: Images
    labels: Ints
    build: Build
    policy: Policy
    weights: Path | None
    device: torch.device

    def search(self, budget_ms: float, family: str | None) -> BudgetSearch:
        provider = "cuda" if self.device.type == "cuda" and not cuda_obstacle() else "cpu"
        order = np.random.default_rng(0).permutation(len(self.labels))
        ladders = self._ladders(family)
        some = list(readable(self.images.take(order[:9])))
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
        largest = load_backbone(family, self.weights).spec.size
        sizes = LADDERS.get("balanced" if name == "accurate" else name)
        return {name: sizes if sizes and name == family else (*range(64, largest, 32), largest)}

    def _climb(self, name: str, sizes: tuple[int, ...], budget: float, provider: str, image: Pixels) -> list[Candidate]:
        """Time one family from its smallest size up, until nothing fits. fp32 is taken wherever it does."""
        timed: list[Candidate] = []
        tail_ms = cache(lambda width: self._time_tail(width, provider))
        for size in sizes:
            choice = f"{name}@{size}"
            backbone = load_backbone(choice, self.weights)
            for precision in ("fp32", "fp16" if provider == "cuda" else "int8"):
                session = open_session(backbone_graph(backbone, precision, images=self.images), provider)
                ms = _median_ms(session, "image", image[None]) + tail_ms(session.get_outputs()[0].shape[1])
                logger.info("%s at %s: %.2f ms", choice, precision, ms)
                timed.append(Candidate(choice, precision, ms))
                if ms * HEADROOM <= budget or ms > MOST_SPEED_UP * budget:
                    break
            if timed[-1].ms * HEADROOM > budget:
                break
        return timed

    def _time_tail(self, width: int, provider: str) -> float:
        """The head and the decision, whose time does not depend on their being trained."""
        classes, features = int(self.labels.max()) + 1, np.random.default_rng(0).random((32, width), np.float32)
        distance = ClassDistance.blank(width, classes) if self.policy.score == "joined" else None
        network = self.build(Shape(width, classes, EMBEDDING_RECIPES[0].hidden))
        head, rows = (
            Head(EmbeddingEncoding.fit(features, np.arange(len(features))), network, distance),
            np.ones(len(features), bool),
        )
        held_out = HeldOut(head.read(features), np.zeros(len(features), int), rows, rows)
        classifier = Classifier(
            None, head, self.policy, fit_constants(held_out, self.policy, Decision(self.policy).decide)
        )
        with TemporaryDirectory() as folder:
            path = Path(folder) / "tail.onnx"
            write_onnx(classifier, None, torch.from_numpy(features[:2]), Metadata.blank(), path)
            return _median_ms(open_session(path, provider), "features", features[:1])

    def _score(self, candidate: Candidate, rows: Ints) -> tuple[tuple[float, float], Candidate] | None:
        """Its rank (errors, then Brier score), or None if `export` would refuse its precision."""
        backbone, images = load_backbone(candidate.backbone, self.weights), self.images.take(rows)
        exact = extract(images, fastest_engine(backbone, self.device))
        lowered = exact.features
        if candidate.precision != "fp32":
            graph = backbone_graph(backbone, candidate.precision, images=self.images)
            lowered = extract(images, GraphEngine(graph)).features
        labels = self.labels[rows][exact.readable]
        before, after = _probe(exact.features[exact.readable], lowered[exact.readable], labels)
        cost = precision_cost(before, after.argmax(1), labels)
        if cost.drop > MAX_DROP:
            logger.info("%s at %s loses %.3f of accuracy.", candidate.backbone, candidate.precision, cost.drop)
            return None
        brier = float(((after - np.eye(after.shape[1])[labels]) ** 2).sum(1).mean())
        return (-cost.accuracy, brier), replace(candidate, accuracy=cost.accuracy, rows=len(labels))


def _median_ms(session: InferenceSession, name: str, batch: np.ndarray) -> float:
    return time_calls(lambda: session.run(None, {name: batch}), seconds=0.4).p50_ms


def _probe(exact: Floats, lowered: Floats, labels: Ints) -> Floats:
    """Out-of-fold probabilities, [2, N, K], of a linear model fitted on the exact features, for both kinds."""
    from sklearn.linear_model import LogisticRegression

    mean, scale = exact.mean(0), exact.std(0) + 0.1 * exact.std(0).mean() + 1e-12
    both, folds = (np.stack([exact, lowered]) - mean) / scale, np.arange(len(labels)) % FOLDS
    probabilities = np.zeros((2, len(labels), labels.max() + 1))
    for fold in np.unique(folds):
        if len(np.unique(labels[folds != fold])) > 1:
            model = LogisticRegression(C=0.05, max_iter=500).fit(both[0][folds != fold], labels[folds != fold])
            for into, features in zip(probabilities, both, strict=True):
                into[np.ix_(folds == fold, model.classes_)] = model.predict_proba(features[folds == fold])
    return probabilities
