"""From a Classifier's modules to the graphs of an ONNX file, which are joined by the names of their tensors."""

from collections.abc import Callable
from functools import lru_cache

import onnx
import torch

from voltakit.calibration.evidence import Readout
from voltakit.calibration.fitting import Constants
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Inputs
from voltakit.features.engines import graph_engine
from voltakit.model.backbones import Backbone
from voltakit.model.classifier import Classifier
from voltakit.model.decision import Decision, tensors
from voltakit.model.head import Head
from voltakit.runtime.contract import CONTRACT
from voltakit.targets.onnx.backbone import GraphBackbone, GraphHead, backbone_graph
from voltakit.targets.onnx.convert import to_onnx
from voltakit.targets.onnx.parts import lowered_parts
from voltakit.targets.onnx.rewrite import chain
from voltakit.targets.target import Form, Lowered, Shippable


def lower_classifier(classifier: Shippable, policy: Policy, form: Form, fitting: Callable[[], Inputs]) -> Lowered:
    assert isinstance(classifier, Classifier)
    backbone, graph, (head, decision) = classifier.backbone, None, _head_and_decision(classifier.heads[0], policy)
    if is_foreign := isinstance(backbone, GraphBackbone):
        graph = backbone.graph
    elif isinstance(backbone, Backbone):
        graph = backbone_graph(backbone, form.precision, form.fixed_shape and form.fixed_shape[1:3], fitting)

    def whole() -> onnx.ModelProto:
        parts = {"backbone": graph, "head": head, "decision": decision}
        return chain(
            {name: onnx.load_from_string(part) for name, part in parts.items() if part}, CONTRACT.outputs, is_foreign
        )

    is_shared = isinstance(backbone, Backbone) and not backbone.is_tuned
    return lowered_parts(graph_engine(graph, cached=is_shared) if graph else None, head, decision, whole)


@lru_cache(1)  # tracing takes seconds, and one head is often lowered behind several backbones
def _head_and_decision(head: Head, policy: Policy) -> tuple[bytes, bytes]:
    features = torch.zeros(2, head.width)
    return _head_graph(head, features).SerializeToString(), decision_graph(
        head.read(features.numpy()), policy
    ).SerializeToString()


def decision_graph(example: Readout, policy: Policy) -> onnx.ModelProto:
    inputs = tensors(example) | tensors(Constants.neutral(example, policy))
    return to_onnx(Decision(policy), inputs, {name: {0: "batch"} for name in CONTRACT.readout})


def _head_graph(head: Head, features: torch.Tensor) -> onnx.ModelProto:
    if not isinstance(head, GraphHead):
        return to_onnx(head, {"features": features}, {"features": {0: "batch"}})
    inputs = {"features": features, "scores": head.scores(features)}
    reader = to_onnx(head.reader, inputs, {name: {0: "batch"} for name in inputs})
    outputs = [value.name for value in reader.graph.output]
    return chain({"wrapped": onnx.load_from_string(head.graph), "reader": reader}, outputs)
