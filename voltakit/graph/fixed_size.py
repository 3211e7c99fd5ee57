"""Graphs for frames of one size: no Resize operator, and static shapes."""

import numpy as np
import onnx

from voltakit.arrays import Floats
from voltakit.graph.editing import Editor
from voltakit.graph.rewrite import tidy

BANDS = 5


def fix_frame(graph: bytes, height: int, width: int, weights: Floats) -> bytes:
    """Replace the crop and Resize by a constant crop and products with `weights`, [size, the shorter side]."""
    model = onnx.load_from_string(graph)
    editor = Editor(model, "resize")
    add = editor.replace(next(node for node in model.graph.node if node.op_type == "Resize"))
    size, side = weights.shape
    top, left = (height - side) // 2, (width - side) // 2

    def numbers(*values: int) -> str:
        return editor.constant(np.array(values, np.int64))

    def band(first: int, end: int) -> str:
        corners = numbers(top + first, left), numbers(top + end, left + side)
        return add("Cast", add("Slice", "image", *corners, numbers(1, 2)), to=onnx.TensorProto.FLOAT)

    if size == side:
        add("Transpose", band(0, side), perm=[0, 3, 1, 2])
    else:
        # An output row draws on few input rows, so going by bands skips most of the zeros.
        bands = []
        for block in np.array_split(weights, BANDS):
            used = np.flatnonzero(block.any(0))
            first, end = int(used[0]), int(used[-1]) + 1
            rows = add("Reshape", band(first, end), numbers(0, 0, 3 * side))
            bands.append(add("MatMul", editor.constant(block[:, first:end]), rows))
        shortened = add("Reshape", add("Concat", *bands, axis=1), numbers(0, size, side, 3))
        add("MatMul", add("Transpose", shortened, perm=[0, 3, 1, 2]), editor.constant(weights.T))
    dimensions = model.graph.input[0].type.tensor_type.shape.dim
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
