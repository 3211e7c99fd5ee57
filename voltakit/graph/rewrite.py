"""Small passes over ONNX graphs, none of which needs torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import compose, helper, numpy_helper

from voltakit.errors import VoltakitError
from voltakit.runtime.metadata import ONNX_KEY, Metadata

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
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.ir_version = IR_VERSION
    return model


def chain(parts: Mapping[str, onnx.ModelProto], outputs: Sequence[str]) -> onnx.ModelProto:
    """Join graphs in order. An input is fed by the earlier output of its name; inner names get a prefix."""
    joined = helper.make_graph([], "voltakit", [], [])
    produced: dict[str, onnx.ValueInfoProto] = {}
    for prefix, part in parts.items():
        graph = compose.add_prefix_graph(part.graph, f"{prefix}/", rename_inputs=False, rename_outputs=False)
        known = {*produced, *(value.name for value in joined.input)}
        joined.input.extend(value for value in graph.input if value.name not in known)
        joined.node.extend(graph.node)
        joined.initializer.extend(graph.initializer)
        produced |= {value.name: value for value in graph.output}
    joined.output.extend(produced.pop(name) for name in outputs)
    joined.value_info.extend(produced.values())
    return helper.make_model(
        joined,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="voltakit",
    )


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
    """Hold a graph to the contract (valid, standard operators only, none of them random) and write it."""
    odd = {node.op_type for node in model.graph.node if node.domain or node.op_type in RANDOM_OPERATORS}
    if odd:
        raise VoltakitError(f"The graph needs {', '.join(sorted(odd))}, which a portable file cannot hold.")
    helper.set_model_props(model, {ONNX_KEY: metadata.to_json()})
    serialised = model.SerializeToString()
    onnx.checker.check_model(serialised)
    path.write_bytes(serialised)
