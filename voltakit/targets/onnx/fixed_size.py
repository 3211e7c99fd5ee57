"""Graphs for frames of one size, with static shapes."""

import numpy as np
import onnx

from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.editing import Editor
from voltakit.targets.onnx.resizing import TAG, first_resize
from voltakit.targets.onnx.rewrite import tidy
from voltakit.targets.onnx.walk import cut


def skip_resize(graph: bytes) -> bytes:
    """For frames whose window has the backbone's own size."""
    editor = Editor(onnx.load_from_string(graph), TAG)
    resize = first_resize(editor)
    editor.replace(resize)("Identity", resize.input[0])
    return editor.finish()


def fix_frame(graph: bytes, height: int, width: int) -> bytes:
    """Fix the frame's size, and with it the weights and bounds that the resizing would work out for every image."""
    editor, planner = Editor(onnx.load_from_string(graph), "frame"), onnx.load_from_string(graph)
    of_pixels, users = {"image"}, []
    for node in editor.graph.node:
        if node.op_type != "Shape" and of_pixels.intersection(node.input):
            of_pixels.update(node.output)
            users.append(node)
    planned = {name for node in users for name in node.input if name.startswith(TAG)}
    if names := sorted(planned - of_pixels - editor.stored.keys()):
        cut(planner.graph, list(editor.graph.input), [onnx.ValueInfoProto(name=name) for name in names])
        values = open_session(planner.SerializeToString()).run(
            names, {"image": np.zeros((1, height, width, 3), np.uint8)}
        )
        constants = dict(zip(names, map(editor.constant, values), strict=True))
        for node in users:
            node.input[:] = [constants.get(name, name) for name in node.input]
    dimensions = editor.graph.input[0].type.tensor_type.shape.dim
    dimensions[1].dim_value, dimensions[2].dim_value = height, width
    return editor.finish()


def fix_batch(model: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """Fix the last free axis, and work out every shape that follows from it."""
    from onnxscript import optimizer

    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    for _ in range(2):  # a folded shape lets the next ones be inferred
        model.CopyFrom(onnx.shape_inference.infer_shapes(model, data_prop=True))
        optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=_keeps_weights_small)
        optimizer.remove_unused_nodes(model)
    return tidy(model)


def _keeps_weights_small(node: object) -> bool | None:
    return False if getattr(node, "op_type", "") in ("Cast", "DequantizeLinear") else None
