"""Moving a graph from one version of the standard operator set to another."""

import math

import onnx
from onnx import helper, version_converter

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
    """Gelu alone keeps most of torch's transformers above opset 18. ONNX Runtime fuses just this form again."""
    spelled = onnx.shape_inference.infer_shapes(model)
    for graph in graphs_in(spelled.graph):
        types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            is_exact = node.op_type == "Gelu" and not node.domain and all(a.s == b"none" for a in node.attribute)
            if is_exact and (kind := types.get(node.output[0])):
                steps = _gelu(node.input[0], node.output[0], kind)
                del graph.node[index]
                for step in reversed(steps):
                    graph.node.insert(index, step)
    return spelled


def _gelu(x: str, y: str, kind: int) -> list[onnx.NodeProto]:
    constants = {"root2": math.sqrt(2), "one": 1.0, "half": 0.5}
    return [
        *(
            helper.make_node("Constant", [], [f"{y}/{name}"], value=helper.make_tensor(name, kind, [], [number]))
            for name, number in constants.items()
        ),
        helper.make_node("Div", [x, f"{y}/root2"], [f"{y}/scaled"]),
        helper.make_node("Erf", [f"{y}/scaled"], [f"{y}/erf"]),
        helper.make_node("Add", [f"{y}/erf", f"{y}/one"], [f"{y}/gate"]),
        helper.make_node("Mul", [x, f"{y}/gate"], [f"{y}/twice"]),
        helper.make_node("Mul", [f"{y}/twice", f"{y}/half"], [y]),
    ]
