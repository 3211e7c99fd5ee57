"""Small passes over ONNX graphs, none of which needs torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from voltakit.errors import VoltakitError
from voltakit.runtime.metadata import ONNX_KEY, Metadata
from voltakit.targets.onnx.opsets import convert_opset, opset_of
from voltakit.targets.onnx.walk import graphs_in, keep_named, nodes_in, rename, values_of

OPSET, IR_VERSION = 18, 10
RANDOM_OPERATORS = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def tidy(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop the exporter's notes, which hold stack traces and so the paths of the machine that made them."""
    parts: list[Any] = [model]
    for graph in graphs_in(model.graph):
        graph.name = "graph"
        parts += [graph, *graph.node, *values_of(graph)]
    for attribute in (attribute for node in nodes_in(model.graph) for attribute in node.attribute):
        attribute.ClearField("doc_string")
        parts += [attribute.t] if attribute.HasField("t") else []
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.ir_version = _ir_version(opset_of(model))
    return model


def chain(parts: Mapping[str, onnx.ModelProto], outputs: Sequence[str], keep_shapes: bool = False) -> onnx.ModelProto:
    """Join graphs in order. An input is fed by the earlier output of its name; inner names get a prefix.

    `keep_shapes` keeps what the parts say of their inner tensors, which some of a runtime's fusions need.
    """
    version = max(opset_of(part) for part in parts.values())
    model = helper.make_model(
        helper.make_graph([], "voltakit", [], []),
        ir_version=_ir_version(version),
        opset_imports=[helper.make_opsetid("", version)],
        producer_name="voltakit",
    )
    joined = model.graph
    produced: dict[str, onnx.ValueInfoProto] = {}
    for prefix, part in parts.items():
        if (converted := convert_opset(part, version)) is None:
            raise VoltakitError(f"The {prefix} cannot be written in opset {version}. Use a model of opset {OPSET}.")
        graph = _prefixed(converted.graph, prefix)
        known = {*produced, *(value.name for value in joined.input)}
        joined.input.extend(value for value in graph.input if value.name not in known)
        joined.node.extend(graph.node)
        joined.initializer.extend(graph.initializer)
        joined.sparse_initializer.extend(graph.sparse_initializer)
        joined.value_info.extend(graph.value_info if keep_shapes else [])
        produced |= {value.name: value for value in graph.output}
        domains = {node.domain for node in nodes_in(graph)} - {entry.domain for entry in model.opset_import}
        model.opset_import.extend(entry for entry in part.opset_import if entry.domain in domains)
    joined.output.extend(produced.pop(name) for name in outputs)
    joined.value_info.extend(produced.values())
    return model


def _prefixed(original: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    graph = onnx.GraphProto()
    graph.CopyFrom(original)
    ends = {value.name for value in (*graph.input, *graph.output)}
    rename(graph, lambda name: name if name in ends else f"{prefix}/{name}")
    keep_named(graph.value_info, {value.name for value in graph.value_info} - ends)
    for dim in (dim for value in graph.value_info for dim in value.type.tensor_type.shape.dim if dim.dim_param):
        dim.dim_param = f"{prefix}/{dim.dim_param}"  # a runtime takes axes of one name to be of one length
    return graph


def _ir_version(opset: int) -> int:
    return max(IR_VERSION, helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True))


def set_constants(model: onnx.ModelProto, constants: Mapping[str, NDArray[Any]]) -> None:
    """Give these named inputs or constants a fixed value."""
    graph = model.graph
    missing = set(constants)
    for values in (graph.input, graph.initializer):
        for index in reversed(range(len(values))):
            if values[index].name in constants:
                missing.discard(values[index].name)
                del values[index]
    if missing:
        raise VoltakitError(f"The graph has no constant named {', '.join(sorted(missing))}.")
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())


def save_finished(model: onnx.ModelProto, metadata: Metadata, path: Path) -> None:
    """Hold a graph to the contract (valid, standard operators only, none of them random) and write it.

    A wrapped model may bring operator sets of its own, which its metadata then declares.
    """
    domains = {"", *(metadata.backbone.get("operator_sets", ()) if metadata.backbone else ())}
    nodes = nodes_in(model.graph)
    odd = {node.op_type for node in nodes if node.domain not in domains or node.op_type in RANDOM_OPERATORS}
    if odd:
        raise VoltakitError(f"The graph needs {', '.join(sorted(odd))}, which a portable file cannot hold.")
    helper.set_model_props(model, {ONNX_KEY: metadata.to_json()})
    serialised = model.SerializeToString()
    onnx.checker.check_model(serialised)
    path.write_bytes(serialised)
