"""Passes that reach into the subgraphs of If, Loop and Scan, which may use any name from around them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import helper


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, then all those inside it."""
    yield graph
    for node in graph.node:
        yield from _graphs_under(node)


def nodes_in(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for inner in graphs_in(graph) for node in inner.node]


def values_of(graph: onnx.GraphProto) -> list[Any]:
    """Everything that carries a tensor's name, apart from the nodes."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def rename(graph: onnx.GraphProto, new_name: Callable[[str], str]) -> None:
    """Rename every tensor and node."""
    for inner in graphs_in(graph):
        for part in (*values_of(inner), *inner.node):
            part.name = part.name and new_name(part.name)
        for node in inner.node:
            for names in (node.input, node.output):
                names[:] = [name and new_name(name) for name in names]  # an empty name is an omitted option


def cut(graph: onnx.GraphProto, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> None:
    """Keep only what leads from these tensors to those."""
    given, needed = {value.name for value in inputs}, {value.name for value in outputs}
    ends = given | needed
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.intersection(node.output) - given:
            users = [node, *(user for inner in _graphs_under(node) for user in inner.node)]
            needed.update(name for user in users for name in user.input if name)
        else:
            del graph.node[index]
    keep_named(graph.initializer, needed - given)
    keep_named(graph.value_info, needed - ends)
    del graph.input[:], graph.output[:]
    graph.input.extend(inputs)
    graph.output.extend(outputs)


def keep_named(values: Any, names: set[str]) -> None:
    """Filter a repeated field in place, which copies no weights."""
    for index in reversed(range(len(values))):
        if values[index].name not in names:
            del values[index]


def floats(names: Iterable[str], shape: Sequence[int | str | None] | None = None) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in names]


def _graphs_under(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from graphs_in(inner)
