"""Writing a classifier as one ONNX file."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from voltakit.calibration.fitting import READOUT_NAMES
from voltakit.model.classifier import Classifier
from voltakit.model.decision import DECISION_OUTPUTS
from voltakit.model.head import HEAD_OUTPUTS
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import OUTPUT_NAMES
from voltakit.targets.onnx.convert import to_onnx
from voltakit.targets.onnx.rewrite import chain, save_finished, set_constants

BATCH_AXIS = {0: "batch"}


def write_onnx(
    classifier: Classifier,
    backbone_graph: bytes | None,
    features: Tensor,
    metadata: Metadata,
    path: Path,
    keep_shapes: bool = False,
) -> None:
    """`backbone_graph` is the very graph that the constants were fitted on; `features` is an example batch."""
    parts = {} if backbone_graph is None else {"backbone": onnx.load_from_string(backbone_graph)}
    parts["head"] = to_onnx(classifier.head, {"features": features}, HEAD_OUTPUTS, {"features": BATCH_AXIS})

    constants = classifier.constants.arrays()
    inputs = dict(zip(READOUT_NAMES, classifier.head(features), strict=False))
    inputs |= {name: torch.from_numpy(array) for name, array in constants.items()}
    parts["decision"] = to_onnx(classifier.decision, inputs, DECISION_OUTPUTS, dict.fromkeys(READOUT_NAMES, BATCH_AXIS))

    model = chain(parts, OUTPUT_NAMES, keep_shapes)
    set_constants(model, constants)
    save_finished(model, metadata, path)
