"""Putting short runs of new nodes in the place of old ones."""

from collections.abc import Callable
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

AddNode = Callable[..., str]


class Editor:
    def __init__(self, model: onnx.ModelProto, tag: str) -> None:
        """`tag` starts every new name."""
        self.model, self.graph, self.tag = model, model.graph, tag
        self.stored = {tensor.name: tensor for tensor in self.graph.initializer}
        self.replacements: dict[str, list[onnx.NodeProto]] = {}

    def value(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.stored[name])

    def constant(self, array: NDArray[Any]) -> str:
        name = f"{self.tag}_constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def replace(self, old: onnx.NodeProto) -> AddNode:
        """A function that adds a node and returns its output's name. The last one added takes over `old`'s."""
        nodes = self.replacements[old.output[0]] = []

        def add(operator: str, *inputs: str, **attributes: Any) -> str:
            name = f"{self.tag}_{old.output[0]}_{len(nodes)}"
            nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
            return name

        return add

    def finish(self) -> bytes:
        """Make the replacements, drop whatever no output needs any more, and serialise."""
        for output, replacement in self.replacements.items():
            replacement[-1].output[0] = output
        needed, kept = {value.name for value in self.graph.output}, []
        for old in reversed(self.graph.node):
            for node in reversed(self.replacements.get(old.output[0], [old])):
                if needed.intersection(node.output):
                    needed.update(node.input)
                    kept.append(node)
        graph, constants = self.graph, [tensor for tensor in self.graph.initializer if tensor.name in needed]
        graph.CopyFrom(helper.make_graph(kept[::-1], graph.name, graph.input, graph.output, constants))
        return bytes(self.model.SerializeToString())


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
