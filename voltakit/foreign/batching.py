"""Making a graph with a fixed batch take any number of rows.

Its batch size may be baked into any Reshape, so the graph is left as it is and run by a Scan, once for each chunk.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from voltakit.targets.onnx.walk import floats, rename


def run_in_chunks(model: onnx.ModelProto, chunk_shape: Sequence[int], width: int) -> None:
    """Rewrite a graph from one input of `chunk_shape` to one float output of `width` columns."""
    graph, body = model.graph, onnx.GraphProto()
    source, result, kind = graph.input[0].name, graph.output[0].name, graph.input[0].type.tensor_type.elem_type
    body.CopyFrom(graph)
    rename(body, lambda name: f"chunk/{name}")
    batch, *row_shape = chunk_shape
    constants = {
        "zero": [0],
        "batch": [batch],
        "other_pads": [0] * len(row_shape),
        "leading_pads": [0] * len(chunk_shape),
        "chunked_shape": [-1, *chunk_shape],
        "joined_shape": [-1, width],
    }
    node = helper.make_node
    padding = [
        node("Neg", ["rows"], ["negated"]),
        node("Mod", ["negated", "batch"], ["missing"]),
        node("Concat", ["leading_pads", "missing", "other_pads"], ["pads"], axis=0),
        node("Pad", [source, "pads"], ["padded"]),
    ]
    nodes = [
        node("Shape", [source], ["rows"], end=1),
        *(padding if batch > 1 else []),
        node("Reshape", ["padded" if batch > 1 else source, "chunked_shape"], ["chunks"]),
        node("Scan", ["chunks"], ["answers"], body=body, num_scan_inputs=1),
        node("Reshape", ["answers", "joined_shape"], ["joined"]),
        node("Slice", ["joined", "zero", "rows"], [result]),
    ]
    used = {name for step in nodes for name in step.input}
    graph.Clear()
    graph.name = body.name
    graph.node.extend(nodes)
    graph.input.append(helper.make_tensor_value_info(source, kind, ["batch", *row_shape]))
    graph.output.extend(floats([result], ["batch", width]))
    graph.initializer.extend(
        numpy_helper.from_array(np.array(value, np.int64), name) for name, value in constants.items() if name in used
    )
