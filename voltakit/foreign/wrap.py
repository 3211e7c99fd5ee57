"""Someone else's image classifier as a Classifier: their preprocessing in front, and a head with no weights behind."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn

from voltakit.arrays import Bools, Floats, Ints, Pixels
from voltakit.calibration.evidence import read_rows
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Dataset, Images
from voltakit.data.splits import CONSTANTS_ONLY, WITH_DISTANCES, Role
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine, graph_engine
from voltakit.foreign.classes import check_answers
from voltakit.foreign.endings import class_labels, unzipped
from voltakit.foreign.graph import Adapted, adapt, describe_graph, warn_of_operator_sets
from voltakit.foreign.head import WrappedHead, at_face_value, for_each_class
from voltakit.foreign.job import Job, plan_rows
from voltakit.foreign.options import Choices, Preparation, WrapOptions
from voltakit.foreign.search import Search
from voltakit.foreign.stated import Stated
from voltakit.foreign.taps import Scores, Tapped
from voltakit.model.backbones import Backbone
from voltakit.model.classifier import Classifier
from voltakit.model.head import signal_shares
from voltakit.model.preprocessing import EXAMPLE_PHOTOS, Preprocessing
from voltakit.model.specs import InputSpec
from voltakit.model.torch_engine import torch_engine
from voltakit.run.plan import Plan
from voltakit.runtime.fingerprints import Fingerprints, FittedOn
from voltakit.runtime.metadata import BackboneFacts, Description
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.backbone import GraphBackbone
from voltakit.targets.onnx.convert import PHOTO_AXES, to_onnx
from voltakit.targets.onnx.resizing import lower_resize
from voltakit.targets.onnx.rewrite import chain
from voltakit.wording import first_line

logger = logging.getLogger(__name__)

COMPARED_IMAGES = 128


@dataclass(frozen=True)
class Prepared:
    """Their model behind one way of preparing its images."""

    backbone: nn.Module  # from raw pixels to their logits, then their embedding
    engine: Engine
    preprocess: Callable[[Pixels], Floats]


@dataclass(frozen=True)
class ForeignModel:
    choices: Choices
    behind: Callable[[InputSpec], Prepared]
    features: Callable[[Floats], Floats]  # of prepared pixels
    their_scores: Callable[[Floats], Floats]  # of one prepared image, from their model as they gave it
    logits: int
    facts: BackboneFacts
    precision: str = "fp32"


def model_of_file(path: Path, graph: onnx.ModelProto, options: WrapOptions) -> ForeignModel:
    labels = class_labels(graph.graph)
    adapted, session = adapt(graph, options.output, options.sides), open_session(path)
    source, rows = session.get_inputs()[0].name, adapted.spec.batch or 1

    def their_scores(pixels: Floats) -> Floats:
        return unzipped(session.run([adapted.output], {source: pixels.repeat(rows, 0)})[0], labels)[:1]

    return _model_of_graph(path.stem, adapted, options, their_scores)


def model_of_module(module: object, options: WrapOptions, as_graph: bool) -> ForeignModel:
    if options.sides is None:
        raise VoltakitError("A module does not tell the size of its input. Pass it, as in size=224.")
    name, scores, bare = type(module).__name__, Scores(module, options.output), InputSpec(*options.sides)
    try:
        ending, (logits, *embedding) = (tapped := Tapped(scores)).tap(example := torch.zeros(bare.shape(2)))
    except (RuntimeError, AssertionError, ValueError, TypeError, KeyError) as error:
        raise VoltakitError(
            f"The module fails on {bare.shape(2)}: {first_line(error)}. Check size and output."
        ) from error
    if as_graph:
        adapted = adapt(to_onnx(scores, {"pixels": example}, {"pixels": {0: "batch"}}, ["scores"]), None, None)
        return _model_of_graph(name, adapted, options, _on_arrays(scores))

    def behind(spec: InputSpec) -> Prepared:
        backbone = Backbone(spec, tapped)
        engine = torch_engine(backbone, torch.device("cpu"), exact=True)
        return Prepared(backbone, engine, _on_arrays(backbone.preprocessing))

    return ForeignModel(
        Choices(bare, options, Stated()),
        behind,
        _on_arrays(tapped),
        _on_arrays(scores),
        logits.shape[1],
        {"name": name, "licence": "unknown", "ending": ending, "embedding": sum(each.shape[1] for each in embedding)},
    )


def _on_arrays(module: nn.Module) -> Callable[[NDArray[Any]], Floats]:
    return lambda array: np.asarray(module(torch.from_numpy(array)))


def _model_of_graph(
    name: str, adapted: Adapted, options: WrapOptions, scores: Callable[[Floats], Floats]
) -> ForeignModel:
    def behind(spec: InputSpec) -> Prepared:
        traced = to_onnx(Preprocessing(spec), {"image": EXAMPLE_PHOTOS}, PHOTO_AXES, ["pixels"])
        first = lower_resize(traced.SerializeToString(), spec)
        parts = {"preprocessing": onnx.load_from_string(first), "wrapped": adapted.graph}
        graph, preparing = chain(parts, ["features"], keep_shapes=True).SerializeToString(), open_session(first)
        engine = graph_engine(graph, cached=False)
        return Prepared(GraphBackbone(graph), engine, lambda image: preparing.run(None, {"image": image})[0])

    session, (precision, sets) = open_session(adapted.graph.SerializeToString()), describe_graph(adapted.graph)
    warn_of_operator_sets(sets)
    return ForeignModel(
        Choices(adapted.spec, options, adapted.stated),
        behind,
        lambda pixels: session.run(None, {"pixels": pixels})[0],
        scores,
        adapted.logits,
        {
            "name": name,
            "licence": adapted.stated.licence,
            "ending": adapted.ending,
            "embedding": adapted.embedding,
            "operator_sets": sets,
        },
        precision,
    )


def wrap(model: ForeignModel, dataset: Dataset, classes: tuple[str, ...], policy: Policy, seed: int) -> Job:
    has_embedding, choices = bool(model.facts["embedding"]), model.choices
    prepared = model.behind(choices.spec(choices.default))
    plan = plan_rows(dataset, classes, prepared.engine, seed, WITH_DISTANCES if has_embedding else CONSTANTS_ONLY)
    if (way := _choose_preparation(model, plan)) != choices.default:
        prepared = model.behind(choices.spec(way))
        plan = plan.with_features(prepared.engine)
    features, split, tested = plan.features, plan.split, plan.split.rows(Role.TEST)
    assert features is not None
    heads = [plain := WrappedHead(model.logits, features.shape[1])]
    readout = read_rows(plain.read, features)
    check_answers(readout.logits.argmax(1), plan.labels, classes, "--mean, --std, --crop, --bgr")
    before = at_face_value(readout.take(tested), policy := replace(policy, score="own"))
    fitting = split.rows(Role.FIT) if has_embedding else np.zeros(0, int)
    if has_embedding:
        heads = [plain.fitted(features[rows], plan.labels[rows], len(fitting)) for rows in split.fitting_rows()]
        policy = replace(policy, score="joined", signal_shares=signal_shares(len(fitting)))
    fitted = (Fingerprints.of_photos(plan.digests[rows]) for rows in (fitting, np.setdiff1d(split.held_out(), fitting)))
    description = Description(
        classes=classes,
        method="wrapped",
        precision=model.precision,
        backbone=model.facts,
        preprocessing=choices.spec(way).facts(),
        label_column=dataset.label_column,
        fitted_on=FittedOn(next(fitted), next(fitted)),
    )
    images = plan.inputs(tested)
    assert isinstance(images, Images)
    classifier = Classifier(prepared.backbone, heads, description)
    return Job(classifier, plan, policy, before, partial(_same_labels, model, prepared, images), len(fitting))


def _choose_preparation(model: ForeignModel, plan: Plan) -> Preparation:
    choices, default = model.choices, model.choices.default
    if not choices.are_open:
        logger.info("Preparing the photos as the options and the model's file say: %s.", choices.describe(default))
        return default

    def logits(pixels: Floats) -> Floats:
        return for_each_class(torch.from_numpy(model.features(pixels)[:, : model.logits])).numpy()

    # The rows of the figures and the thresholds must not help to choose what they then measure.
    images = plan.inputs(rows := plan.split.rows(Role.FIT, Role.TUNE))
    assert isinstance(images, Images)
    search = Search(logits, choices, images, plan.labels[rows])
    if (best := search.best()) == default:
        logger.info(
            "No other way of preparing the photos was clearly better, so the default stays: %s. "
            "--mean, --std, --bgr and --crop change it.",
            choices.describe(default),
        )
    else:
        logger.info(
            "Preparing the photos in the way that did best: %s. It is right on %.1f%% of %d fitting rows, and the "
            "default on %.1f%%. --mean, --std, --rgb, --bgr and --crop overrule it.",
            *(choices.describe(best), 100 * search.score(best).right.mean(), len(search.labels)),
            100 * search.score(default).right.mean(),
        )
    return best


def _same_labels(model: ForeignModel, prepared: Prepared, images: Images, labels: Ints) -> Bools:
    """Against their model as they gave it, one image at a time. Where its best scores tie, either label is its."""
    same = []
    for row in np.linspace(0, len(images) - 1, min(len(images), COMPARED_IMAGES)).astype(int):
        given = model.their_scores(prepared.preprocess(images.read(row)[None])).ravel()
        scores = given.astype(np.float64)
        if model.logits == 1:
            scores = np.array([0.5 if model.facts["ending"] == "Sigmoid" else 0, scores[0]])
        rounding = 4e-3 if given.dtype == np.float16 else 1e-5
        same.append(scores[labels[row]] >= scores.max() - rounding * max(1, abs(scores.max())))
    return np.array(same)
