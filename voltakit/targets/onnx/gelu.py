"""GELU before opset 20, as (x · (erf(x / √2) + 1)) · ½: ONNX Runtime fuses that order into one operator."""

import math
from collections import Counter
from typing import Any

import onnx
from onnx import helper

from voltakit.targets.onnx.walk import graphs_in, nodes_in


def reorder_gelus(model: onnx.ModelProto) -> onnx.ModelProto:
    """torch writes x · (½ · (erf + 1))."""
    makers = {node.output[0]: node for node in model.graph.node}
    uses = Counter(name for node in nodes_in(model.graph) for name in node.input)
    uses.update(value.name for value in model.graph.output)

    def made_by(name: str, operator: str) -> Any:
        return makers[name] if name in makers and makers[name].op_type == operator else None

    for outer in model.graph.node:
        inner: Any = made_by(outer.input[1], "Mul") if outer.op_type == "Mul" and uses[outer.input[1]] == 1 else None
        gate = inner and made_by(inner.input[1], "Add")
        erf = gate and made_by(gate.input[0], "Erf")
        scaled = erf and made_by(erf.input[0], "Div")
        if scaled and scaled.input[0] == outer.input[0]:
            x, half = outer.input[0], inner.input[0]
            inner.input[0], outer.input[:] = x, [inner.output[0], half]
    return model


def spell_out_gelus(model: onnx.ModelProto) -> onnx.ModelProto:
    """Gelu alone keeps most of torch's transformers above opset 18."""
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
