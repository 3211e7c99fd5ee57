"""Finding a classifier's logits, and the layer before them, from how its graph ends."""

from typing import final

import onnx
from onnx import helper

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
