"""Turning someone else's table model into a graph from `features` to `scores`: its scores, then its label's place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from voltakit.errors import VoltakitError
from voltakit.foreign.batching import run_in_chunks
from voltakit.foreign.endings import Ending, label_output
from voltakit.foreign.graph import ML_DOMAIN, choose_output, portable
from voltakit.foreign.tables.inputs import FRACTIONS, TableInput
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.walk import cut, floats, nodes_in, rename
from voltakit.wording import first_line

NO_LABEL = -1.0


@dataclass(frozen=True)
class AdaptedTable:
    graph: onnx.ModelProto
    output: str  # as their graph names it
    squasher: str | None  # the operator that was taken off
    scores: int


def adapt_table(model: onnx.ModelProto, inputs: Sequence[TableInput], width: int, output: str | None) -> AdaptedTable:
    """`model`, which has no ZipMap, is used up."""
    output, (label, classes) = choose_output(model.graph, output), label_output(model.graph)
    model = portable(model)
    graph = model.graph
    rename(graph, lambda name: f"model/{name}")
    for node in nodes_in(graph):
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("OneHotEncoder", "zeros"):
                attribute.i = 1  # or one new category would fail the whole batch
    if all(entry.domain != ML_DOMAIN for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(ML_DOMAIN, 1))

    ending = Ending(graph, f"model/{output}")
    _feed(graph, inputs, width)
    scores = _add(graph, "Flatten", _add(graph, "Cast", ending.logits(), to=TensorProto.FLOAT))
    place = _label_place(graph, f"model/{label}", classes) if label else _no_label(graph, scores)
    graph.node.append(helper.make_node("Concat", [scores, place], ["scores"], axis=1))

    del graph.value_info[:]  # they may hold a batch of one, which the operators do not need
    cut(graph, floats(["features"], ["batch", width]), floats(["scores"], ["batch", None]))
    count, chunk = _measure(model, inputs[0].batch or 1, width)
    cut(graph, floats(["features"], [chunk or "batch", width]), floats(["scores"], [chunk or "batch", count + 1]))
    if chunk is not None:
        run_in_chunks(model, [chunk, width], count + 1)
    return AdaptedTable(model, output, ending.squasher and ending.squasher.op_type, count)


def _add(graph: onnx.GraphProto, operator: str, *inputs: Any, **attributes: Any) -> str:
    """Append a node, with a constant for each array among its inputs, and name its output."""
    name = f"step{len(graph.node)}"
    names = [each if isinstance(each, str) else f"{name}/{place}" for place, each in enumerate(inputs)]
    arrays = (pair for pair in zip(inputs, names, strict=True) if not isinstance(pair[0], str))
    graph.initializer.extend(numpy_helper.from_array(*pair) for pair in arrays)
    graph.node.append(helper.make_node(operator, names, [name], **attributes))
    return name


def _feed(graph: onnx.GraphProto, inputs: Sequence[TableInput], width: int) -> None:
    """Hand each of their inputs its columns of `features`, as `TableInput.fed` does."""
    theirs, start = {node.output[0] for node in graph.node}, 0
    for each in inputs:
        columns = np.array(start) if each.is_vector else np.arange(start, start + (each.width or width))
        values = _add(graph, "Gather", "features", columns, axis=1)
        if each.kind not in FRACTIONS:
            is_finite = _add(graph, "Less", _add(graph, "Abs", values), np.array(np.inf, np.float32))
            values = _add(graph, "Where", is_finite, values, np.array(0, np.float32))
        values = _add(graph, "Cast", values, to=each.kind if each.categories is None else TensorProto.INT64)
        if each.categories is not None:
            _map_categories(graph, values, each.categories)
        graph.node[-1].output[0], start = f"model/{each.name}", start + columns.size
    graph.node.sort(key=lambda node: node.output[0] in theirs)


def _map_categories(graph: onnx.GraphProto, source: str, words: Sequence[str | int]) -> str:
    """From places to words, or from words to places."""
    places = list(range(len(words)))
    return _add(graph, "CategoryMapper", source, domain=ML_DOMAIN, cats_strings=words, cats_int64s=places)


def _label_place(graph: onnx.GraphProto, label: str, classes: Sequence[str | int]) -> str:
    """An SVC's label comes from a vote, and so is not always its likeliest class."""
    column = _add(graph, "Reshape", label, np.array([-1, 1]))
    if isinstance(classes[0], str):
        place = _map_categories(graph, column, classes)
    else:
        matches = _add(graph, "Cast", _add(graph, "Equal", column, np.array(classes)), to=TensorProto.FLOAT)
        place = _add(graph, "ArgMax", matches, axis=1)
    return _add(graph, "Cast", place, to=TensorProto.FLOAT)


def _no_label(graph: onnx.GraphProto, scores: str) -> str:
    shape = _add(graph, "Concat", _add(graph, "Shape", scores, end=1), np.array([1]), axis=0)
    return _add(graph, "Expand", np.array(NO_LABEL, np.float32), shape)


def _measure(model: onnx.ModelProto, batch: int, width: int) -> tuple[int, int | None]:
    """How many scores a row gets, and the rows that the graph must be run on at a time, if any."""
    session = open_session(model.SerializeToString())

    def shape(rows: int) -> tuple[int, ...]:
        return tuple(session.run(None, {"features": np.zeros((rows, width), np.float32)})[0].shape)

    try:
        count = shape(batch)[1] - 1
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise VoltakitError(
            f"The model fails on rows of {width} columns: {first_line(error)}. Check --ignore, --use and --output."
        ) from error
    try:
        return count, None if shape(batch + 2) == (batch + 2, count + 1) else batch
    except Exception:
        return count, batch
