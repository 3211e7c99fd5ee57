"""Wrapping a user's own classifier in preprocessing and the calibrated decision."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voltakit.arrays import Floats, Ints
from voltakit.calibration.fitting import Policy, Readout
from voltakit.data.dataset import Dataset, Images
from voltakit.data.splits import Role, Split
from voltakit.errors import VoltakitError
from voltakit.foreign.classes import near_chance, warn_of_mix_ups
from voltakit.foreign.head import WrappedHead
from voltakit.foreign.module import EXAMPLE_SHAPE, Front
from voltakit.model.classifier import Classifier
from voltakit.model.decision import Decision
from voltakit.model.head import signal_shares
from voltakit.runtime.metadata import Metadata
from voltakit.targets.onnx.lowering import write_onnx
from voltakit.targets.onnx.rewrite import OPSET
from voltakit.targets.torchscript import write_torchscript
from voltakit.workflows.calibrate_fit import CalibrateResult, Calibration, at_face_value, require_same_labels
from voltakit.workflows.calibrate_rows import answer_rows, assign_roles, fingerprints

logger = logging.getLogger(__name__)

COMPARED_IMAGES = 128
CURE = "Check --mean, --std, --crop, --bgr and the order of --classes."


def wrap(
    front: Front, name: str, dataset: Dataset, classes: tuple[str, ...], policy: Policy, seed: int, out: Path
) -> CalibrateResult:
    _tell_of(front)
    rows = answer_rows(dataset, classes, lambda images: [front.features(images)])
    (features,), head = rows.arrays, WrappedHead(front.logits)
    if not np.isfinite(features).all():
        raise VoltakitError(f"The model's outputs are not finite, so no file was written. {CURE}")
    answers = head.read(features).logits.argmax(1)
    warn_of_mix_ups(answers, rows.labels, classes)
    if poor := near_chance(answers, rows.labels):
        raise VoltakitError(f"{poor}, so no file was written. {CURE}")
    if (present := len(np.unique(rows.labels))) < len(classes):
        logger.warning(
            "The data holds %d of the model's %d classes. The promises hold for input like it, "
            "and the other classes may be called unknown.",
            *(present, len(classes)),
        )

    split = assign_roles(rows, [Role.FIT] * bool(front.embedding) + [Role.TUNE, Role.CALIBRATE], seed)
    notes = {}
    if front.embedding:
        fitting = split.rows(Role.FIT)
        head = head.fitted(features[fitting], rows.labels[fitting])
        readout = _cross_read(head, features, rows.labels, split)
        policy = replace(policy, score="joined", signal_shares=signal_shares(len(fitting)))
        notes["distance_rows"] = fingerprints(rows.inputs.take(fitting).digests())
    else:
        readout, policy = head.read(features), replace(policy, score="own")
    decision = Decision(policy)
    calibration = Calibration.fit(rows, split, readout, policy, decision.decide, classes)

    about: dict[str, Any] = {
        "name": name,
        "licence": "unknown",
        "ending": front.ending,
        "embedding": front.embedding,
    } | front.about
    metadata = Metadata(
        classes=classes,
        method="wrapped",
        precision=about.pop("precision"),
        backbone=about,
        preprocessing=front.preprocess.describe(),
        label_column=dataset.label_column,
        **calibration.describe(notes),
    )
    constants, tested = calibration.constants, split.rows(Role.TEST)
    classifier = Classifier(front.module, head, policy, constants)

    def write(draft: Path) -> None:
        if front.graph is None:
            write_torchscript(classifier, torch.zeros(EXAMPLE_SHAPE, dtype=torch.uint8), metadata, draft)
        else:
            write_onnx(classifier, front.graph, torch.from_numpy(features[:2]), metadata, draft, keep_shapes=True)

    unscaled = replace(constants, temperature=np.ones(()), temperature_slopes=0 * constants.temperature_slopes)
    before = at_face_value(decision.decide(readout.take(tested), unscaled)[0], policy.coverage)
    images = rows.inputs.take(tested)
    assert isinstance(images, Images)
    return calibration.save(out, write, before, lambda labels: _check_labels(front, images, labels), refitted=False)


def _tell_of(front: Front) -> None:
    habits, stated = front.preprocess.habits, front.preprocess.describe()
    if (habits.mean is None or habits.std is None) and front.preprocess.feed.dtype != "uint8":
        message = "Normalising with mean %s and std %s. The default is ImageNet's; --mean and --std change it."
        logger.info(message, stated["mean"], stated["std"])
    sets = front.about.get("operator_sets", {})
    if sets and sets != {"ai.onnx": OPSET}:
        needs = ", ".join(f"{domain} {version}" for domain, version in sets.items())
        logger.warning("The model needs the operator sets %s, so the file does too; not every runtime has them.", needs)


def _cross_read(head: WrappedHead, features: Floats, labels: Ints, split: Split) -> Readout:
    """Every row's readout; a row in a fold gets it from distances fitted on the other folds."""
    readout = head.read(features)
    for fold in range(split.fold_count):
        inside, others = split.folds == fold, (split.folds != fold) & (split.folds >= 0)
        stand_in = head.fitted(features[others], labels[others], shrink_for=int((split.folds >= 0).sum()))
        readout.signals[inside] = stand_in.read(features[inside]).signals
    return readout


def _check_labels(front: Front, images: Images, labels: Ints) -> int:
    """Against their model as they gave it, one image at a time. Where its best scores tie, either label is its."""
    same = []
    for row in np.linspace(0, len(images) - 1, min(len(images), COMPARED_IMAGES)).astype(int):
        given = front.their_scores(images.read(row)[None]).ravel()
        scores = given.astype(np.float64)
        if front.logits == 1:
            scores = np.array([0.5 if front.ending == "Sigmoid" else 0, scores[0]])
        rounding = 4e-3 if given.dtype == np.float16 else 1e-5
        same.append(scores[labels[row]] >= scores.max() - rounding * max(1, abs(scores.max())))
    return require_same_labels(np.array(same))
