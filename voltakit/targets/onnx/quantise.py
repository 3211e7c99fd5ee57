"""int8 recipes for a backbone graph, chosen by what it is made of.

All scales are static, so a row's answer never depends on its neighbours in a batch.
"""

from collections.abc import Callable, Iterable

import numpy as np
import onnx
from numpy.typing import NDArray

from voltakit.arrays import Floats, Ints, Pixels
from voltakit.errors import VoltakitError
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.activations import Activations, observe
from voltakit.targets.onnx.editing import AddNode, Editor, attributes_of

WEIGHT_LIMIT = 63  # 7 bits: on x86 without VNNI, pairs of 8-bit products overflow
SMALL_WEIGHTS = 8192  # where only the file shrinks, smaller layers stay in float: they are the sensitive ones
RANGE_SHARES = (0.8, 0.95, 1.0)  # a narrow grid clips some images, a wide one blurs all: the features decide
DAMPING = 0.01
FLOAT = onnx.TensorProto.FLOAT

Rounded = tuple[NDArray[np.int8], Floats]  # whole numbers, and the step of each output


def quantise(graph: bytes, pictures: Callable[[], Iterable[Pixels]]) -> bytes:
    """Lower a graph from `image` to `features`, with ranges and rounding fitted to the pictures."""
    model = onnx.load_from_string(graph)
    editor = Editor(model, "int8")

    def layers(operator: str, rank: int) -> list[onnx.NodeProto]:
        alike = (node for node in model.graph.node if node.op_type == operator and node.input[1] in editor.stored)
        return [node for node in alike if len(editor.stored[node.input[1]].dims) == rank]

    def size(*nodes: onnx.NodeProto) -> int:
        return sum(int(np.prod(editor.stored[node.input[1]].dims)) for node in nodes)

    convolutions, products = layers("Conv", 4), layers("MatMul", 2)
    dense = [node for node in convolutions if attributes_of(node).get("group", 1) == 1]
    if not dense and not products:
        raise VoltakitError("This backbone has no layer that int8 can take. Use fp32 or fp16.")
    if size(*products) > size(*convolutions):
        _lower_products(editor, products, observe(model, products, [], pictures()))
    elif len(dense) < len(convolutions):
        large = [node for node in dense if size(node) >= SMALL_WEIGHTS]
        _lower_weights(editor, large, observe(model, large, [], pictures()) if large else Activations())
    else:
        tensors = _integer_tensors(model, dense)
        seen = observe(model, dense, tensors, pictures())
        filters = {node.output[0]: _round_filters(editor, node, seen) for node in dense}
        ranges = ({name: seen.usual_range(name, share) for name in tensors} for share in RANGE_SHARES)
        return _closest(graph, [_lower_convolutions(graph, filters, each) for each in ranges], pictures)
    return editor.finish()


def _closest(exact: bytes, candidates: list[bytes], pictures: Callable[[], Iterable[Pixels]]) -> bytes:
    def features(graph: bytes) -> Floats:
        session = open_session(graph)
        return np.concatenate([session.run(["features"], {"image": picture[None]})[0] for picture in pictures()])

    wanted = features(exact)
    return min(candidates, key=lambda graph: float(np.linalg.norm(features(graph) - wanted)))


def round_weights(weights: Floats, moments: Floats | None) -> Rounded:
    """Round [outputs, inputs] weights, with one step for each output.

    Given the inputs' moments, the weights not yet rounded make up for each error (GPTQ, Frantar et al. 2023).
    """
    steps = (np.abs(weights).max(1).clip(min=1e-12) / WEIGHT_LIMIT).astype(np.float32)
    scaled = np.ascontiguousarray((weights / steps[:, None]).T, np.float32)
    if moments is None or not moments.trace() > 0:
        return np.rint(scaled.T).astype(np.int8), steps
    damped = moments.astype(np.float64) + DAMPING * moments.trace() / len(moments) * np.eye(len(moments))
    factor = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    feedback = np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)
    whole, errors = np.empty(scaled.shape, np.int8), np.empty_like(scaled)
    for index, row in enumerate(scaled):
        whole[index] = np.rint(row + feedback[index, :index] @ errors[:index]).clip(-WEIGHT_LIMIT, WEIGHT_LIMIT)
        errors[index] = row - whole[index]
    return whole.T, steps


def _round_filters(editor: Editor, node: onnx.NodeProto, seen: Activations) -> Rounded:
    filters = editor.value(node.input[1])
    whole, steps = round_weights(filters.reshape(len(filters), -1), seen.moments.get(node.output[0]))
    return whole.reshape(filters.shape), steps


def _grid(editor: Editor, least: float, greatest: float) -> tuple[np.float32, list[str]]:
    """The step of a uint8 grid over this range and 0, and the names of its step and zero point."""
    least, greatest = min(least, 0.0), max(greatest, 1e-6)
    step = np.float32((greatest - least) / 255)
    return step, [editor.constant(np.array(step)), editor.constant(np.array(round(-least / step), np.uint8))]


def _integer_tensors(model: onnx.ModelProto, convolutions: list[onnx.NodeProto]) -> list[str]:
    """What convolutions read and write, and what follows from that by addition, ReLU and pooling."""
    tensors = dict.fromkeys(name for node in convolutions for name in (node.input[0], node.output[0]))
    for node in model.graph.node:
        if node.op_type in ("Add", "Relu", "MaxPool") and all(name in tensors for name in node.input):
            tensors[node.output[0]] = None
    other_reads = {name for node in model.graph.node if node.op_type != "Relu" for name in node.input}
    return [name for name in tensors if name in other_reads]  # rounding after a ReLU stands for both


def _lower_convolutions(graph: bytes, lowered: dict[str, Rounded], ranges: dict[str, tuple[float, float]]) -> bytes:
    """Plain CNNs run in integers throughout, written as the quantise-dequantise pairs that runtimes fuse."""
    editor = Editor(onnx.load_from_string(graph), "int8")
    grids = {name: _grid(editor, *extremes) for name, extremes in ranges.items()}
    for node in editor.graph.node:
        output, inputs = node.output[0], list(node.input)
        if output not in grids and output not in lowered:
            continue
        add = editor.replace(node)
        if node.op_type == "MaxPool" and inputs[0] in grids:
            grids[output] = grids[inputs[0]]
        if output in lowered:
            filters, steps = lowered[output]
            inputs[1] = _restore(editor, add, filters, steps)
            if len(inputs) > 2:
                bias_steps = steps * grids[inputs[0]][0]
                bias = np.rint(editor.value(inputs[2]) / bias_steps).clip(-(2**30), 2**30).astype(np.int32)
                inputs[2] = _restore(editor, add, bias, bias_steps)
        result = add(node.op_type, *inputs, **attributes_of(node))
        if output in grids:
            add("DequantizeLinear", add("QuantizeLinear", result, *grids[output][1]), *grids[output][1])
    return editor.finish()


def _restore(editor: Editor, add: AddNode, whole: Ints, steps: Floats) -> str:
    return add("DequantizeLinear", *map(editor.constant, (whole, steps, np.zeros(len(steps), whole.dtype))), axis=0)


def _lower_products(editor: Editor, layers: list[onnx.NodeProto], seen: Activations) -> None:
    """Transformers: only the products with weights. Attention, norms and the residual stream stay in float.

    A few channels of their activations dwarf the rest, so each channel is scaled first and its weights make up
    for it (SmoothQuant, Xiao et al. 2023).
    """
    for node in layers:
        weights, extremes = editor.value(node.input[1]), seen.channel_range[node.input[0]]
        reach, heft = (
            sizes.clip(min=1e-3 * sizes.max() + 1e-12) for sizes in (abs(extremes).max(0), abs(weights).max(1))
        )
        smoothing = np.sqrt(reach / heft)
        moments = seen.moments.get(node.output[0])
        whole, steps = round_weights(
            weights.T * smoothing, None if moments is None else moments / np.outer(smoothing, smoothing)
        )
        step, grid = _grid(editor, (extremes / smoothing).min(), (extremes / smoothing).max())

        add = editor.replace(node)
        quantised = add("QuantizeLinear", add("Mul", node.input[0], editor.constant(1 / smoothing)), *grid)
        product = add("MatMulInteger", quantised, editor.constant(whole.T), grid[1])
        add("Mul", add("Cast", product, to=FLOAT), editor.constant(step * steps))


def _lower_weights(editor: Editor, layers: list[onnx.NodeProto], seen: Activations) -> None:
    """Depthwise CNNs lose much accuracy to int8 activations and gain little speed, so only their files shrink."""
    for node in layers:
        filters, steps = _round_filters(editor, node, seen)
        add = editor.replace(node)
        restored = add(
            "Mul", add("Cast", editor.constant(filters), to=FLOAT), editor.constant(steps.reshape(-1, 1, 1, 1))
        )
        add("Conv", node.input[0], restored, *node.input[2:], **attributes_of(node))
