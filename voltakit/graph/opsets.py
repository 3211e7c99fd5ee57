"""Moving a graph from one version of the standard operator set to another."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from voltakit.graph.walk import graphs_in

STANDARD_DOMAINS = ("", "ai.onnx")
FIRST_WITH_GELU = 20


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)


def convert_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto | None:
    """The same graph in that version, or None if one of its operators has no form there."""
    if opset_of(model) == version:
        return model
    if version < FIRST_WITH_GELU <= opset_of(model):
        model = _with_gelu_spelled_out(model)
    try:
        converted = version_converter.convert_version(model, version)
        onnx.checker.check_model(converted)  # the converter leaves some newer attributes in place
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ):
        return None
    return converted


def _with_gelu_spelled_out(model: onnx.ModelProto) -> onnx.ModelProto:
    """Gelu alone keeps most of torch's transformers above opset 18. ONNX Runtime fuses this form again."""
    spelled = onnx.ModelProto()
    spelled.CopyFrom(model)
    for graph in graphs_in(spelled.graph):
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            if node.op_type == "Gelu" and not node.domain and all(option.s == b"none" for option in node.attribute):
                steps = _gelu(node.input[0], node.output[0])
                del graph.node[index]
                for step in reversed(steps):
                    graph.node.insert(index, step)
    return spelled


def _gelu(x: str, y: str) -> list[onnx.NodeProto]:
    nodes = []
    for name, number in {"root2": math.sqrt(2), "one": 1, "half": 0.5}.items():
        value = numpy_helper.from_array(np.array(number, np.float32))
        nodes.append(helper.make_node("Constant", [], [f"{y}/{name}32"], value=value))
        nodes.append(helper.make_node("CastLike", [f"{y}/{name}32", x], [f"{y}/{name}"]))
    return [
        *nodes,
        helper.make_node("Div", [x, f"{y}/root2"], [f"{y}/scaled"]),
        helper.make_node("Erf", [f"{y}/scaled"], [f"{y}/erf"]),
        helper.make_node("Add", [f"{y}/erf", f"{y}/one"], [f"{y}/gate"]),
        helper.make_node("Mul", [x, f"{y}/gate"], [f"{y}/twice"]),
        helper.make_node("Mul", [f"{y}/twice", f"{y}/half"], [y]),
    ]
