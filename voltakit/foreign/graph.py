"""Turning someone else's ONNX classifier into a graph from `pixels` to `features`: its logits, then its embedding."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner

from voltakit.errors import VoltakitError, check_choice
from voltakit.foreign.batching import run_in_chunks
from voltakit.foreign.endings import Ending, class_labels, unzip
from voltakit.foreign.stated import Stated
from voltakit.model.specs import InputSpec
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.opsets import STANDARD_DOMAINS, convert_opset, opset_of
from voltakit.targets.onnx.rewrite import OPSET, tidy
from voltakit.targets.onnx.walk import cut, floats, graphs_in, keep_named, nodes_in, rename
from voltakit.wording import first_line, listing

logger = logging.getLogger(__name__)

ML_DOMAIN = "ai.onnx.ml"
CHANNELS = (1, 3)
INPUT_TYPES = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.UINT8}
SCORE_TYPES = {*INPUT_TYPES, TensorProto.INT8}
WIDEST_EMBEDDING = 4096  # the distance score costs its square
# These take one scale from the whole batch, so that a row's answer would depend on its neighbours.
BATCH_MIXERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul"}
LARGEST_WEIGHTS = 2_000_000_000  # bytes: protobuf's limit, less room for our parts


@dataclass(frozen=True)
class Adapted:
    graph: onnx.ModelProto
    spec: InputSpec
    output: str  # as their graph names it
    ending: str  # "logits", or the operator that was taken off
    logits: int
    embedding: int  # 0 where the graph shows no layer before its classifier
    stated: Stated


def load_graph(path: Path) -> onnx.ModelProto:
    """The graph with its weights, wherever it keeps them."""
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # protobuf and onnx each raise their own kinds
        raise VoltakitError(
            f"Cannot read {path} as ONNX: {first_line(error)}. Give an .onnx file, with any weights file beside it."
        ) from error
    if not model.graph.output:
        raise VoltakitError(f"{path} holds no ONNX graph. Export or copy it again.")
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) > LARGEST_WEIGHTS:
        raise VoltakitError(f"The weights of {path} exceed the 2 GB that one ONNX file holds. Quantise it first.")
    constants = {tensor.name for tensor in model.graph.initializer}  # older exporters list them as inputs too
    keep_named(model.graph.input, {value.name for value in model.graph.input} - constants)
    # skl2onnx lists the standard operator set twice, and as version 1 or not at all where it has no use for it.
    versions = {entry.domain: entry.version for entry in model.opset_import}
    if all(node.domain == ML_DOMAIN or node.op_type == "Identity" for node in model.graph.node):
        versions[""] = OPSET
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in versions.items())
    return model


def adapt(model: onnx.ModelProto, output: str | None, size: tuple[int, int] | None) -> Adapted:
    """`model` is used up. `output` and `size` are needed only where the graph leaves them open."""
    stated = read_stated(model)
    unzip(model.graph)
    spec, output = _read_input(model.graph, size, stated.size), choose_output(model.graph, output)
    model = portable(model)
    graph, source = model.graph, model.graph.input[0].name
    rename(graph, lambda name: "pixels" if name == source else f"model/{name}")

    ending = Ending(graph, f"model/{output}")
    squasher = "logits" if ending.squasher is None else ending.squasher.op_type.removeprefix("QLinear")
    taps = [name for name in (ending.logits(), ending.embedding()) if name is not None]
    flat = [f"flat{index}" for index in range(len(taps))]
    for tap, name in zip(taps, flat, strict=True):
        graph.node.append(helper.make_node("Cast", [tap], [f"{name}/float"], to=TensorProto.FLOAT))
        graph.node.append(helper.make_node("Flatten", [f"{name}/float"], [name]))
    pixels = helper.make_tensor_value_info("pixels", graph.input[0].type.tensor_type.elem_type, spec.shape(1))
    if spec.batch is None:
        pixels.type.tensor_type.shape.dim[0].dim_param = graph.input[0].type.tensor_type.shape.dim[0].dim_param or "N"
    else:
        pixels.type.tensor_type.shape.dim[0].dim_value = spec.batch
    cut(graph, [pixels], floats(flat))
    logits, embedding, chunk = _measure_outputs(model, spec)

    graph.node.append(helper.make_node("Concat", flat[: 1 + bool(embedding)], ["features"], axis=1))
    cut(graph, [pixels], floats(["features"], [spec.batch or "batch", logits + embedding]))
    if chunk is not None:
        run_in_chunks(model, spec.shape(chunk), logits + embedding)
    return Adapted(model, spec, output, squasher, logits, embedding, stated)


def read_stated(model: onnx.ModelProto) -> Stated:
    """Class names in the graph itself count for more than those in its metadata, unless they are only numbers."""
    stated, labels = Stated.by(model), class_labels(model.graph)
    if not labels or (stated.classes and labels == tuple(range(len(labels)))):
        return stated
    return replace(stated, classes=tuple(map(str, labels)))


def dims_of(value: onnx.ValueInfoProto) -> list[int | None]:
    return [dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim]


def describe_graph(model: onnx.ModelProto) -> tuple[str, dict[str, int]]:
    """Its precision, and the versions of the operator sets that it uses."""
    nodes = nodes_in(model.graph)
    domains = {node.domain for node in nodes}
    types = {tensor.data_type for graph in graphs_in(model.graph) for tensor in graph.initializer}
    quantised = any("uantize" in node.op_type or node.op_type == "MatMulNBits" for node in nodes)
    precision = "int8" if quantised else "fp16" if TensorProto.FLOAT16 in types else "fp32"
    return precision, {each.domain or "ai.onnx": each.version for each in model.opset_import if each.domain in domains}


def warn_of_operator_sets(sets: dict[str, int]) -> None:
    """ai.onnx.ml is no surprise: nearly every table model needs it."""
    if any(domain != ML_DOMAIN and (domain, version) != ("ai.onnx", OPSET) for domain, version in sets.items()):
        needs = ", ".join(f"{domain} {version}" for domain, version in sets.items())
        logger.warning("The model needs the operator sets %s, so the file does too; not every runtime has them.", needs)


def _read_input(graph: onnx.GraphProto, size: tuple[int, int] | None, stated: tuple[int, int] | None) -> InputSpec:
    if len(graph.input) != 1:
        names = listing([value.name for value in graph.input])
        raise VoltakitError(f"The model has the inputs {names}. Export it with the image as its only input.")
    kind, dims = graph.input[0].type.tensor_type.elem_type, dims_of(graph.input[0])
    has_channels = len(dims) == 4 and {dims[1], dims[3]}.intersection(CHANNELS)
    if kind not in INPUT_TYPES or not (has_channels or len(dims) in (2, 3)):
        raise VoltakitError(
            f"The model takes {helper.printable_type(graph.input[0].type)} {dims}, which is no image. Export it with "
            "a float or uint8 input: [N, C, H, W] or [N, H, W, C], where C is 3 or 1, or [N, H, W] for grey."
        )
    channels_last = len(dims) == 4 and dims[1] not in CHANNELS
    channels, *sides = [dims[3], *dims[1:3]] if channels_last else dims[1:] if has_channels else [1, *dims[1:]]
    if len(dims) == 2:
        sides = [*_unflattened(dims[1], size)]
    if size is not None and any(side not in (None, given) for side, given in zip(sides, size, strict=True)):
        raise VoltakitError(f"The model takes only {sides[0] or 'H'}x{sides[1] or 'W'} images. Leave --size out.")
    height, width = size or (stated if stated and None in sides else sides)
    if height is None or width is None or channels is None:
        raise VoltakitError("The model takes images of any size. Pass the one it was trained on, as in --size 224.")
    spec = InputSpec(height, width, channels=channels, channels_last=channels_last, batch=dims[0], axes=len(dims))
    return replace(spec, dtype=helper.tensor_dtype_to_np_dtype(kind).name)


def _unflattened(length: int | None, size: tuple[int, int] | None) -> tuple[int, int]:
    """The sides of a grey image that a model takes as one row of pixels: a square, unless `size` says otherwise."""
    height, width = size or (math.isqrt(length or 0),) * 2
    if height * width != (length or height * width) or not height:
        raise VoltakitError(
            f"The model takes rows of {length or 'any number of'} values, and was given images. Give it a table; or, "
            "if a row is the pixels of a grey image, pass its height and width, as in --size 28x20."
        )
    return height, width


def choose_output(graph: onnx.GraphProto, output: str | None) -> str:
    names = [str(value.name) for value in graph.output if value.type.tensor_type.elem_type in SCORE_TYPES]
    if not names:
        raise VoltakitError("The model gives no class scores. Export it with its logits as an output.")
    if output is not None:
        check_choice("output", output, names)
    elif len(names) > 1 and "logits" not in names:
        raise VoltakitError(f"The model has the outputs {listing(names)}. Name that of the class scores with --output.")
    return output or (names[0] if len(names) == 1 else "logits")


def portable(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without notes, functions or Dropout, and in our operator set unless it needs a newer one."""
    model = tidy(inliner.inline_local_functions(model) if model.functions else model)
    for entry in (*model.opset_import, *nodes_in(model.graph)):
        if entry.domain in STANDARD_DOMAINS:
            entry.ClearField("domain")
    for node in nodes_in(model.graph):
        if node.op_type == "Dropout":  # older exporters keep it, though it does nothing at inference
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))
    converted = convert_opset(model, OPSET)
    if converted is None and opset_of(model) < OPSET:
        raise VoltakitError(f"The model cannot be raised from opset {opset_of(model)}. Export it with opset {OPSET}.")
    return tidy(converted or model)


def _measure_outputs(model: onnx.ModelProto, spec: InputSpec) -> tuple[int, int, int | None]:
    """The widths of the logits and of a usable embedding, and the rows that it must be run on at a time, if any."""
    session, rows = open_session(model.SerializeToString()), spec.batch or 1

    def shapes(count: int) -> list[tuple[int, ...]]:
        return [array.shape for array in session.run(None, {"pixels": np.zeros(spec.shape(count), spec.dtype)})]

    try:
        logits, *others = shapes(rows)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise VoltakitError(f"The model fails on {spec.shape(rows)}: {first_line(error)}. Check --size.") from error
    if logits[0] != rows:
        raise VoltakitError("The model's output is not a row of class scores for each image. Check --output.")
    embedding = next((width for count, width in others if count == rows and 1 < width <= WIDEST_EMBEDDING), 0)
    if spec.batch is not None or BATCH_MIXERS.intersection(node.op_type for node in nodes_in(model.graph)):
        return logits[1], embedding, rows
    try:  # a batch axis is often declared free while a Reshape inside still holds it at 1
        is_free = shapes(2)[0] == (2, logits[1])
    except Exception:
        is_free = False
    return logits[1], embedding, None if is_free else 1
