"""Someone else's image classifier as a Classifier: their preprocessing in front, and a head with no weights behind."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from voltakit.arrays import Bools, Floats, Ints, Pixels
from voltakit.calibration.evidence import Readout, read_rows
from voltakit.calibration.fitting import Constants
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Dataset, Images
from voltakit.data.splits import CONSTANTS_ONLY, WITH_DISTANCES, Role
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine, graph_engine
from voltakit.foreign.classes import near_chance, warn_of_mix_ups
from voltakit.foreign.graph import Adapted, adapt, describe_graph, load_graph
from voltakit.foreign.head import WrappedHead
from voltakit.foreign.job import Job, plan_rows
from voltakit.foreign.options import WrapOptions
from voltakit.foreign.taps import Scores, Tapped
from voltakit.model.backbones import Backbone
from voltakit.model.classifier import Classifier
from voltakit.model.decision import Decision
from voltakit.model.head import signal_shares
from voltakit.model.preprocessing import EXAMPLE_PHOTOS, Preprocessing
from voltakit.model.specs import InputSpec
from voltakit.model.torch_engine import torch_engine
from voltakit.runtime.fingerprints import Fingerprints, FittedOn
from voltakit.runtime.metadata import BackboneFacts, Description
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.backbone import GraphBackbone
from voltakit.targets.onnx.convert import PHOTO_AXES, to_onnx
from voltakit.targets.onnx.resizing import lower_resize
from voltakit.targets.onnx.rewrite import OPSET, chain
from voltakit.wording import first_line

logger = logging.getLogger(__name__)

COMPARED_IMAGES = 128


@dataclass(frozen=True)
class ForeignModel:
    backbone: nn.Module  # from raw pixels to their logits, then their embedding
    engine: Engine
    spec: InputSpec
    their_scores: Callable[[Pixels], Floats]  # of one raw image, from their model as they gave it
    logits: int
    facts: BackboneFacts
    precision: str = "fp32"


def model_of_file(path: Path, options: WrapOptions) -> ForeignModel:
    adapted, session = adapt(load_graph(path), options.output, options.sides), open_session(path)
    source, rows = session.get_inputs()[0].name, adapted.spec.batch or 1
    return _model_of_graph(
        path.stem,
        adapted,
        options,
        lambda pixels: session.run([adapted.output], {source: pixels.repeat(rows, 0)})[0][:1],
    )


def model_of_module(module: object, options: WrapOptions, as_graph: bool) -> ForeignModel:
    if options.sides is None:
        raise VoltakitError("A module does not tell the size of its input. Pass it, as in size=224.")
    name, scores, spec = type(module).__name__, Scores(module, options.output), InputSpec(*options.sides)
    try:
        ending, (logits, *embedding) = Tapped(scores).tap(example := torch.zeros(spec.shape(2)))
    except (RuntimeError, AssertionError, ValueError, TypeError, KeyError) as error:
        raise VoltakitError(
            f"The module fails on {spec.shape(2)}: {first_line(error)}. Check size and output."
        ) from error
    if as_graph:
        adapted = adapt(to_onnx(scores, {"pixels": example}, {"pixels": {0: "batch"}}, ["scores"]), None, None)
        return _model_of_graph(name, adapted, options, lambda pixels: np.asarray(scores(torch.from_numpy(pixels))))
    backbone = Backbone(spec := options.completing(spec), Tapped(scores))
    return ForeignModel(
        backbone,
        torch_engine(backbone, torch.device("cpu"), exact=True),
        spec,
        lambda image: np.asarray(scores(backbone.preprocessing(torch.from_numpy(image)))),
        logits.shape[1],
        {"name": name, "licence": "unknown", "ending": ending, "embedding": sum(each.shape[1] for each in embedding)},
    )


def _model_of_graph(
    name: str, adapted: Adapted, options: WrapOptions, scores: Callable[[Floats], Floats]
) -> ForeignModel:
    spec = options.completing(adapted.spec)
    traced = to_onnx(Preprocessing(spec), {"image": EXAMPLE_PHOTOS}, PHOTO_AXES, ["pixels"])
    first = lower_resize(traced.SerializeToString(), spec)
    joined = chain(
        {"preprocessing": onnx.load_from_string(first), "wrapped": adapted.graph}, ["features"], keep_shapes=True
    )
    graph, preparing, (precision, sets) = joined.SerializeToString(), open_session(first), describe_graph(joined)
    if sets != {"ai.onnx": OPSET}:
        needs = ", ".join(f"{domain} {version}" for domain, version in sets.items())
        logger.warning("The model needs the operator sets %s, so the file does too; not every runtime has them.", needs)
    return ForeignModel(
        GraphBackbone(graph),
        graph_engine(graph, cached=False),
        spec,
        lambda image: scores(preparing.run(None, {"image": image})[0]),
        adapted.logits,
        {
            "name": name,
            "licence": "unknown",
            "ending": adapted.ending,
            "embedding": adapted.embedding,
            "operator_sets": sets,
        },
        precision,
    )


def wrap(model: ForeignModel, dataset: Dataset, classes: tuple[str, ...], policy: Policy, seed: int) -> Job:
    has_embedding = bool(model.facts["embedding"])
    plan = plan_rows(dataset, classes, model.engine, seed, WITH_DISTANCES if has_embedding else CONSTANTS_ONLY)
    features, split, tested = plan.features, plan.split, plan.split.rows(Role.TEST)
    assert features is not None
    heads = [plain := WrappedHead(model.logits, features.shape[1])]
    readout = read_rows(plain.read, features)
    _check_answers(readout.logits.argmax(1), plan.labels, classes)
    before = _at_face_value(readout.take(tested), policy := replace(policy, score="own"))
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
        preprocessing=model.spec.facts(),
        label_column=dataset.label_column,
        fitted_on=FittedOn(next(fitted), next(fitted)),
    )
    images = plan.inputs(tested)
    assert isinstance(images, Images)
    classifier = Classifier(model.backbone, heads, description)
    return Job(classifier, plan, policy, before, lambda labels: _same_labels(model, images, labels), len(fitting))


def _check_answers(answers: Ints, labels: Ints, classes: tuple[str, ...]) -> None:
    warn_of_mix_ups(answers, labels, classes)
    if poor := near_chance(answers, labels):
        raise VoltakitError(
            f"{poor}, so no file was written. Check --mean, --std, --crop, --bgr and the order of --classes."
        )
    if (present := len(np.unique(labels))) < len(classes):
        logger.warning(
            "The data holds %d of the model's %d classes. The promises hold for input like it, "
            "and the other classes may be called unknown.",
            *(present, len(classes)),
        )


def _at_face_value(readout: Readout, policy: Policy) -> Outputs:
    """What a model with no thresholds offers: no unknown, and the fewest classes whose probabilities add up."""
    outputs, _ = Decision(policy).decide(readout, Constants.neutral(readout, policy))
    order = np.argsort(-outputs.probabilities, axis=1, kind="stable")
    ordered, sets = np.take_along_axis(outputs.probabilities, order, 1), np.zeros_like(outputs.prediction_set)
    np.put_along_axis(sets, order, ordered.cumsum(1) - ordered < policy.coverage, 1)
    return replace(outputs, is_unknown=np.zeros_like(outputs.is_unknown), prediction_set=sets)


def _same_labels(model: ForeignModel, images: Images, labels: Ints) -> Bools:
    """Against their model as they gave it, one image at a time. Where its best scores tie, either label is its."""
    same = []
    for row in np.linspace(0, len(images) - 1, min(len(images), COMPARED_IMAGES)).astype(int):
        given = model.their_scores(images.read(row)[None]).ravel()
        scores = given.astype(np.float64)
        if model.logits == 1:
            scores = np.array([0.5 if model.facts["ending"] == "Sigmoid" else 0, scores[0]])
        rounding = 4e-3 if given.dtype == np.float16 else 1e-5
        same.append(scores[labels[row]] >= scores.max() - rounding * max(1, abs(scores.max())))
    return np.array(same)
