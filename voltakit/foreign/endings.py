"""Finding a classifier's logits, the layer before them and its class names, from how its graph ends."""

from collections.abc import Sequence
from typing import Any, final

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# These change the type or shape of a tensor, but not what it means.
CARRIERS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "QuantizeLinear", "DequantizeLinear"}
SQUASHERS = {"Softmax", "LogSoftmax", "Sigmoid", "QLinearSoftmax", "QLinearSigmoid"}
# A bias, a logit scale, and the rescaling of an integer product.
RESCALERS = {"Add", "Sub", "Mul", "Div", "QLinearAdd"}
LINEAR_LAYERS = {
    *("Gemm", "MatMul", "Conv", "FusedMatMul"),
    *("QGemm", "QLinearMatMul", "QLinearConv", "MatMulInteger", "ConvInteger"),
    *("MatMulIntegerToFloat", "DynamicQuantizeMatMul", "MatMulNBits"),
}


def unzip(graph: onnx.GraphProto) -> None:
    """Make each ZipMap, which pairs the scores with class names, pass the scores on as they are."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(helper.make_node("Cast", node.input, node.output, to=onnx.TensorProto.FLOAT))
            for value in (*graph.output, *graph.value_info):
                if value.type.sequence_type.elem_type.HasField("map_type") or value.type.HasField("map_type"):
                    value.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, None]))


def unzipped(scores: Any, labels: Sequence[str | int]) -> NDArray[Any]:
    """An output of scores as an array, whether or not it came from a ZipMap."""
    return np.array([[row[name] for name in labels] for row in scores] if isinstance(scores, list) else scores)


def class_labels(graph: onnx.GraphProto) -> tuple[str | int, ...]:
    """The classes in the order of the scores, as a ZipMap lists them or as the label output is picked from."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            return _listed(node)
    return label_output(graph)[1]


def label_output(graph: onnx.GraphProto) -> tuple[str | None, tuple[str | int, ...]]:
    """The output that names each row's class, if there is one, and the classes that it picks from."""
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for value in graph.output:
        if value.type.tensor_type.elem_type not in (onnx.TensorProto.STRING, onnx.TensorProto.INT64):
            continue
        node = makers.get(value.name)
        while node is not None and node.op_type in CARRIERS:
            node = makers.get(node.input[0])
        if node is not None and node.op_type in ("ArrayFeatureExtractor", "Gather") and node.input[0] in constants:
            return value.name, tuple(numpy_helper.to_array(constants[node.input[0]]).ravel().tolist())
        if node is not None and (listed := _listed(node)):
            return value.name, listed
    return None, ()


def _listed(node: onnx.NodeProto) -> tuple[str | int, ...]:
    lists = [each for each in node.attribute if each.name.startswith("classlabels_")]
    return tuple(name for each in lists for name in (*each.ints, *(t.decode(errors="replace") for t in each.strings)))


@final
class Ending:
    """Its answers name float tensors; where one exists only as integers, it adds a node to the graph."""

    def __init__(self, graph: onnx.GraphProto, output: str) -> None:
        self.graph = graph
        self.makers = {name: node for node in graph.node for name in node.output}
        last = self.makers.get(output)
        while last is not None and last.op_type in CARRIERS:
            last = self.makers.get(last.input[0])
        self.squasher = last if last is not None and last.op_type in SQUASHERS else None
        self.output = output

    def logits(self) -> str:
        return self.output if self.squasher is None else self._float_input(self.squasher)

    def embedding(self) -> str | None:
        layer = self._linear_layer(self.output if self.squasher is None else self.squasher.input[0])
        return None if layer is None else self._float_input(layer)

    def _linear_layer(self, name: str) -> onnx.NodeProto | None:
        node = self.makers.get(name)
        if node is None or node.op_type in LINEAR_LAYERS:
            return node
        sources = node.input if node.op_type in RESCALERS else node.input[:1] if node.op_type in CARRIERS else []
        return next((layer for source in sources if (layer := self._linear_layer(source)) is not None), None)

    def _float_input(self, node: onnx.NodeProto) -> str:
        if node.op_type.startswith("Q"):  # these take a tensor, its scale and its zero point
            name = f"{node.output[0]}/float_input"
            self.graph.node.append(helper.make_node("DequantizeLinear", node.input[:3], [name]))
            return name
        maker = self.makers.get(node.input[0])
        return str(maker.input[0] if maker is not None and maker.op_type == "DynamicQuantizeLinear" else node.input[0])
