"""Small ONNX classifiers written by hand, in the shapes that other exporters give them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from samples import COLOURS

SIDE, HIDDEN = 12, 16
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
node = helper.make_node


def weights(sharpness=1.0, spare_classes=0):
    """A 1x1 convolution, then a linear layer that together pick the nearest of the sample colours."""
    rng = np.random.default_rng(0)
    centres = (np.array(list(COLOURS.values())) / 255 - MEAN) / STD
    half = rng.normal(size=(HIDDEN // 2, 3))
    linear = centres @ np.linalg.pinv(half)
    arrays = {
        "kernel": np.concatenate([half, -half])[:, :, None, None],  # relu(x) − relu(−x) is x again
        "matrix": sharpness * np.pad(np.concatenate([linear, -linear], 1).T, [(0, 0), (0, spare_classes)]),
        "bias": sharpness * np.append(-(centres**2).sum(1) / 2, np.full(spare_classes, -9)),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def reference(pixels, **options):
    """The logits and embedding of NCHW pixels, in numpy."""
    arrays = weights(**options)
    embedding = np.maximum(np.einsum("nchw,dc->ndhw", pixels, arrays["kernel"][:, :, 0, 0]), 0).mean((2, 3))
    return embedding @ arrays["matrix"] + arrays["bias"], embedding


def classifier(*, opset=18, batch="N", baked=None, nhwc=False, side=SIDE, ending=(), middle=(), **options):
    """`middle` leads from `pooled` to `embedding`, and `ending` from `logits` to the output."""
    arrays = weights(**options) | {"shape": np.array([baked or (-1 if batch == "N" else batch), HIDDEN])}
    nodes = [
        *([node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2])] if nhwc else []),
        node("Conv", ["planes" if nhwc else "image", "kernel"], ["mixed"], doc_string="/home/someone/net.py:7"),
        node("Relu", ["mixed"], ["features"]),  # names that the wrapping uses too
        node("GlobalAveragePool", ["features"], ["temperature"]),
        node("Reshape", ["temperature", "shape"], ["pooled" if middle else "embedding"]),
        *middle,
        node("Gemm", ["embedding", "matrix", "bias"], ["logits"]),
        *ending,
    ]
    shape = [batch, side, side, 3] if nhwc else [batch, 3, side, side]
    graph = helper.make_graph(
        nodes,
        "/home/someone/graph",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [batch, None])],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    helper.set_model_props(model, {"trained_in": "/home/someone/work"})
    return model


def softmax():
    return [node("Softmax", ["logits"], ["probabilities"], axis=1)]


def branching():
    """An If whose branch holds a Loop; both use tensors from around them, and leave the embedding as it is."""

    def value(name, kind=TensorProto.FLOAT, shape=None):
        return helper.make_tensor_value_info(name, kind, shape)

    body = helper.make_graph(
        [node("Identity", ["go"], ["again"]), node("Add", ["sum", "pooled"], ["more"], doc_string="/home/someone/x")],
        "body",
        [value("step", TensorProto.INT64, []), value("go", TensorProto.BOOL, []), value("sum")],
        [value("again", TensorProto.BOOL, []), value("more")],
    )
    looped = [node("Sub", ["pooled", "pooled"], ["zero"]), node("Loop", ["once", "yes", "zero"], ["a"], body=body)]
    branches = {
        "then_branch": helper.make_graph(looped, "then", [], [value("a")]),
        "else_branch": helper.make_graph([node("Neg", ["pooled"], ["b"])], "else", [], [value("b")]),
    }
    return [
        node("Constant", [], ["once"], value_int=1),
        node("ReduceMin", ["pooled"], ["least"], keepdims=0),
        node("GreaterOrEqual", ["least", "least"], ["yes"]),
        node("If", ["yes"], ["embedding"], **branches),
    ]


def assembled(nodes, inputs, outputs, arrays=None, opset=18, **entries):
    """`inputs` and `outputs` give each name's type and shape, or the type of a ZipMap's keys."""

    def value(name, kind):
        if isinstance(kind, tuple):
            return helper.make_tensor_value_info(name, *kind)
        pairs = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        return helper.make_value_info(name, helper.make_sequence_type_proto(pairs))

    ends = ([value(*each) for each in side.items()] for side in (inputs, outputs))
    constants = [numpy_helper.from_array(np.asarray(array), name) for name, array in (arrays or {}).items()]
    sets = [helper.make_opsetid("ai.onnx.ml", 1), *([helper.make_opsetid("", opset)] if opset else [])]
    model = helper.make_model(helper.make_graph(nodes, "graph", *ends, constants), opset_imports=sets, ir_version=8)
    helper.set_model_props(model, entries)
    return model


def ml_node(operator, inputs, outputs, **attributes):
    return node(operator, inputs, outputs, domain="ai.onnx.ml", **attributes)


def light_meter(shape, size=None, zipped=(), **entries):
    """Says the second class where the mean of its input is over 0.7."""
    size = size or int(np.prod(shape[1:]))
    nodes = [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "matrix", "bias"], ["y"])]
    arrays = {"matrix": np.float32(np.outer(np.ones(size), [-20, 20]) / size), "bias": np.float32([14, -14])}
    outputs = {"y": (TensorProto.FLOAT, ["N", 2])}
    if zipped:
        nodes += [node("Softmax", ["y"], ["p"]), ml_node("ZipMap", ["p"], ["z"], classlabels_strings=zipped)]
        outputs = {"z": TensorProto.STRING}
    return assembled(nodes, {"x": (TensorProto.FLOAT, shape)}, outputs, arrays, **entries)


def quantise(source, target, kind, batches):
    """By plain ONNX Runtime: `kind` is dynamic, QDQ or QOperator."""
    from onnxruntime import quantization

    if kind == "dynamic":
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)
        return target
    feeds = iter({"image": batch} for batch in batches)
    reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
    types = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
    quantization.quantize_static(source, target, reader, quant_format=quantization.QuantFormat[kind], **types)
    return target
