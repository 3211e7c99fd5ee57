"""Graphs for frames of one size: no Resize operator, and static shapes."""

import numpy as np
import onnx

from voltakit.arrays import Floats
from voltakit.graph.editing import Editor
from voltakit.graph.rewrite import tidy


def fix_frame(graph: bytes, height: int, width: int, weights: Floats) -> bytes:
    """Replace the crop and Resize by a constant crop and two products with `weights`, [size, the shorter side]."""
    model = onnx.load_from_string(graph)
    editor = Editor(model, "resize")
    add = editor.replace(next(node for node in model.graph.node if node.op_type == "Resize"))
    size, side = weights.shape
    corner = np.array([height - side, width - side]) // 2
    square = add("Slice", "image", *map(editor.constant, (corner, corner + side, np.array([1, 2]))))
    planes = add("Cast", add("Transpose", square, perm=[0, 3, 1, 2]), to=onnx.TensorProto.FLOAT)
    if size != side:
        add("MatMul", editor.constant(weights), add("MatMul", planes, editor.constant(weights.T)))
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
