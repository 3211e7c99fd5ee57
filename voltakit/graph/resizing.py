"""Cropping and antialiased resizing as matrix products, which runtimes vectorise and their Resize does not.

Resizing one axis is a product with a matrix of weights. An output row draws on few input rows, so going by bands
skips most of its zeros, and never holds the whole photo as floats. The graph works the weights out from the size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
import onnx
from numpy.typing import ArrayLike

from voltakit.graph.editing import Editor

TAG = "resize"
BANDS = 12
SUPPORT = {"bilinear": 1, "bicubic": 2}  # each way, in output pixels; in input pixels where it enlarges
FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


def lower_resize(graph: bytes, size: Sequence[int], interpolation: str, square: bool) -> bytes:
    """Replace the traced crop and Resize of `image`. With a `square` window and size, both axes share weights."""
    editor = Editor(onnx.load_from_string(graph), TAG)
    resize = first_resize(editor)
    add, (height, width) = _Writer(editor, resize), size
    (top, bottom), (left, right) = _window(editor, resize, add)
    down, kept_columns = _plan(add, add("Sub", bottom, top), height, interpolation), add("Sub", right, left)
    across = down if square else _plan(add, kept_columns, width, interpolation)

    def by_bands(values: str, plan: _Plan, starts: str, ends: str, *axes: int) -> str:
        """Resize the middle axis of [N, length, M], and put it last."""
        products = []
        for band, weights in enumerate(plan.weights):
            bounds = (add("Gather", edges, add.whole(band)) for edges in (starts, ends))
            products.append(
                add("MatMul", weights, add("Cast", add("Slice", values, *bounds, add.whole(axes)), to=FLOAT))
            )
        return add("Transpose", add("Concat", *products, axis=1), perm=[0, 2, 1])

    def corners(rows: str, column: str) -> str:
        shifted = add("Add", rows, top), add("Mul", column, add.whole(np.full((len(down.weights), 1), 3)))
        return add("Concat", *shifted, axis=1)

    # −1 in a shape fails on an empty batch, and ONNX Runtime would turn a Concat of lengths into one.
    rows = add("Reshape", "image", add("Mul", add("Shape", "image", end=3), add.whole([0, 0, 3])))
    shortened = by_bands(rows, down, corners(down.starts, left), corners(down.ends, right), 1, 2)
    shape = add("Add", add("Mul", kept_columns, add.whole([0, 1, 0])), add.whole([0, 0, 3 * height]))
    columns = add("Reshape", shortened, shape)
    add("Reshape", by_bands(columns, across, across.starts, across.ends, 1), add.whole([0, 3, height, width]))
    return editor.finish()


def first_resize(editor: Editor) -> onnx.NodeProto:
    resize: onnx.NodeProto = next(node for node in editor.graph.node if node.op_type == "Resize")
    return resize


@final
class _Writer:
    """Adds nodes in the place of one. A float among a node's inputs becomes a constant."""

    def __init__(self, editor: Editor, old: onnx.NodeProto) -> None:
        self.editor, self.add = editor, editor.replace(old)

    def __call__(self, operator: str, *inputs: str | ArrayLike, **attributes: object) -> str:
        names = (each if isinstance(each, str) else self.editor.constant(np.array(each, np.float32)) for each in inputs)
        return self.add(operator, *names, **attributes)

    def whole(self, numbers: ArrayLike) -> str:
        return self.editor.constant(np.array(numbers, np.int64))


@dataclass(frozen=True)
class _Plan:
    """The tensors that say how to resize one axis."""

    starts: str  # [bands, 1]: the input rows of each band
    ends: str
    weights: list[str]  # for each band, [its output rows, its input rows]


def _window(editor: Editor, resize: onnx.NodeProto, add: _Writer) -> list[tuple[str, str]]:
    """The start and end of the rows, then of the columns, that the trace cuts out."""
    window = {axis: (add.whole([0]), add("Shape", "image", start=axis, end=axis + 1)) for axis in (1, 2)}
    makers, node = {node.output[0]: node for node in editor.graph.node}, resize
    while node.input[0] != "image":
        node = makers[node.input[0]]
        if node.op_type == "Slice":
            window[editor.value(node.input[3]).item()] = node.input[1], node.input[2]
    return [window[1], window[2]]


def _plan(add: _Writer, input_rows: str, size: int, interpolation: str) -> _Plan:
    """The weights that Pillow and torch use: a kernel as wide as the reduction, normalised over the rows there are."""
    bands = np.array_split(np.arange(size), min(BANDS, size))
    length = add("Cast", add("Squeeze", input_rows), to=FLOAT)
    scale = add("Div", length, size)
    stretch = add("Max", scale, 1)
    reach = add("Mul", stretch, SUPPORT[interpolation])
    # Every band takes as many rows, so that all weights are one array.
    needed = add("Add", add("Mul", scale, len(bands[0]) - 1), add("Add", add("Mul", reach, 2), 2))
    span = add("Min", add("Ceil", needed), length)
    earliest = add("Floor", add("Sub", add("Mul", scale, [[band[0] + 0.5] for band in bands]), reach))
    starts = add("Min", add("Relu", earliest), add("Sub", length, span))

    band_of_row = add.whole(np.repeat(range(len(bands)), list(map(len, bands))))
    centres = add("Mul", scale, np.arange(size)[:, None] + 0.5)
    offsets = add("Add", add("Sub", add("Gather", starts, band_of_row), centres), add("Range", 0.5, span, 1))
    kernel = _kernel(add, add("Div", add("Abs", offsets), stretch), interpolation)
    weights = add("Div", kernel, add("ReduceSum", kernel, add.whole([1])))
    return _Plan(
        add("Cast", starts, to=INT64),
        add("Cast", add("Add", starts, span), to=INT64),
        [add("Slice", weights, add.whole(band[:1]), add.whole(band[-1:] + 1)) for band in bands],
    )


def _kernel(add: _Writer, distance: str, interpolation: str) -> str:
    """With v = max(1 − d, 0) and u = max(2 − d, 0): v is the triangle, and u²(u − 1) + v²(2 − 4v) twice Keys' cubic."""
    v = add("Relu", add("Sub", 1, distance))
    if interpolation == "bilinear":
        return v
    u = add("Relu", add("Sub", 2, distance))
    outer = add("Mul", add("Mul", u, u), add("Sub", u, 1))
    return add("Add", outer, add("Mul", add("Mul", v, v), add("Sub", 2, add("Mul", v, 4))))
