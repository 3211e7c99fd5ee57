"""Cropping and antialiased resizing as matrix products, which runtimes vectorise and their Resize does not.

Resizing one axis is a product with a matrix of weights. An output row draws on few input rows, so going by bands
skips most of its zeros, and never holds the whole photo as floats. The graph works the weights out from the size.
"""

import math
from dataclasses import dataclass
from typing import final

import numpy as np
import onnx
from numpy.typing import ArrayLike

from voltakit.model.specs import InputSpec
from voltakit.targets.onnx.editing import Editor

TAG = "resize"
MOST_BANDS = 10
SUPPORT = {"bilinear": 1, "bicubic": 2}  # each way, in output pixels; in input pixels where it enlarges
FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


def lower_resize(graph: bytes, spec: InputSpec) -> bytes:
    """Replace the traced crop and Resize of `image`."""
    size, interpolation = [spec.height, spec.width], spec.interpolation
    editor = Editor(onnx.load_from_string(graph), TAG)
    resize = first_resize(editor)
    add, (height, width) = _Writer(editor, resize), size
    (top, bottom), (left, right) = _window(editor, resize, add)
    down, kept_columns = _bands(add, add("Sub", bottom, top), height, interpolation), add("Sub", right, left)
    # In a square window both axes share their weights.
    across = down if spec.crop and height == width else _bands(add, kept_columns, width, interpolation)

    def corners(rows: str, column: str) -> str:
        shifted = add("Add", rows, top), add("Mul", column, add.whole(np.full((down.bands, 1), 3)))
        return add("Concat", *shifted, axis=1)

    # Downwards one band at a time, so that its floats stay in the cache.
    # −1 in a shape fails on an empty batch, and ONNX Runtime would turn a Concat of lengths into one.
    rows = add("Reshape", "image", add("Mul", add("Shape", "image", end=3), add.whole([0, 0, 3])))
    each_band, products = (down.weights, corners(down.starts, left), corners(down.ends, right)), []
    for band in range(down.bands):
        weights, start, end = (add("Gather", tensor, add.whole(band)) for tensor in each_band)
        pixels = add("Slice", rows, start, end, add.whole([1, 2]))
        products.append(add("MatMul", weights, add("Cast", pixels, to=FLOAT)))
    shortened = add("Transpose", add("Concat", *products, axis=1), perm=[0, 2, 1])

    # What is left is small, so all bands go across at once.
    shape = add("Add", add("Mul", kept_columns, add.whole([0, 1, 0])), add.whole([0, 0, 3 * down.size]))
    product = add("MatMul", across.weights, add("Gather", add("Reshape", shortened, shape), across.taps, axis=1))
    planes = add("Transpose", add("Reshape", product, add.whole([0, across.size, 3 * down.size])), perm=[0, 2, 1])
    padded = add("Reshape", planes, add.whole([0, 3, down.size, across.size]))
    add("Slice", padded, add.whole([0, 0]), add.whole(size), add.whole([2, 3]))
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
class _Bands:
    """The tensors that say how to resize one axis."""

    bands: int
    size: int  # of the output, filled up to whole bands
    starts: str  # [bands, 1]: the input rows of each band
    ends: str
    taps: str  # the same rows one by one, [bands, span]
    weights: str  # [bands, output rows, span]


def _window(editor: Editor, resize: onnx.NodeProto, add: _Writer) -> list[tuple[str, str]]:
    """The start and end of the rows, then of the columns, that the trace cuts out."""
    window = {axis: (add.whole([0]), add("Shape", "image", start=axis, end=axis + 1)) for axis in (1, 2)}
    makers, node = {node.output[0]: node for node in editor.graph.node}, resize
    while node.input[0] != "image":
        node = makers[node.input[0]]
        if node.op_type == "Slice":
            window[editor.value(node.input[3]).item()] = node.input[1], node.input[2]
    return [window[1], window[2]]


def _bands(add: _Writer, input_rows: str, size: int, interpolation: str) -> _Bands:
    """The weights that Pillow and torch use: a kernel as wide as the reduction, normalised over the rows there are."""
    band_rows = math.ceil(size / MOST_BANDS)
    bands = math.ceil(size / band_rows)
    middles = np.arange(bands * band_rows).clip(max=size - 1).reshape(bands, band_rows, 1) + 0.5
    length = add("Cast", add("Squeeze", input_rows), to=FLOAT)
    scale = add("Div", length, size)
    stretch = add("Max", scale, 1)
    reach = add("Mul", stretch, SUPPORT[interpolation])
    # Every band takes as many rows, so that all weights are one array.
    needed = add("Add", add("Mul", scale, band_rows - 1), add("Add", add("Mul", reach, 2), 2))
    span = add("Min", add("Ceil", needed), length)
    earliest = add("Floor", add("Sub", add("Mul", scale, middles[:, 0]), reach))
    starts = add("Min", add("Relu", earliest), add("Sub", length, span))
    taps = add("Add", starts, add("Range", 0, span, 1))

    offsets = add("Sub", add("Unsqueeze", add("Add", taps, 0.5), add.whole([1])), add("Mul", scale, middles))
    kernel = _kernel(add, add("Div", add("Abs", offsets), stretch), interpolation)
    weights = add("Div", kernel, add("ReduceSum", kernel, add.whole([2])))
    starts, ends, taps = (add("Cast", rows, to=INT64) for rows in (starts, add("Add", starts, span), taps))
    return _Bands(bands, bands * band_rows, starts, ends, taps, weights)


def _kernel(add: _Writer, distance: str, interpolation: str) -> str:
    """With v = max(1 − d, 0) and u = max(2 − d, 0): v is the triangle, and u²(u − 1) + v²(2 − 4v) twice Keys' cubic."""
    v = add("Relu", add("Sub", 1, distance))
    if interpolation == "bilinear":
        return v
    u = add("Relu", add("Sub", 2, distance))
    outer = add("Mul", add("Mul", u, u), add("Sub", u, 1))
    return add("Add", outer, add("Mul", add("Mul", v, v), add("Sub", 2, add("Mul", v, 4))))
