"""Reading other people's graphs, checked against numpy and against the graphs as they were given."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from foreign_models import HIDDEN, SIDE, branching, classifier, node, quantise, reference, softmax
from onnxruntime.transformers.float16 import convert_float_to_float16
from scipy.special import erf

from voltakit import VoltakitError
from voltakit.foreign.graph import adapt, describe_graph, load_graph
from voltakit.targets.onnx.rewrite import chain

PIXELS = np.random.default_rng(0).normal(size=(7, 3, 1, 1)).astype(np.float32) * np.ones((SIDE, SIDE), np.float32)
PIXELS += np.random.default_rng(1).normal(0, 0.2, PIXELS.shape).astype(np.float32)


def run(model, pixels):
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: pixels})[0]


def joined(adapted):
    model = chain({"wrapped": adapted.graph}, ["features"], keep_shapes=True)
    onnx.checker.check_model(model)
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ending": softmax()},
        {"ending": [node("LogSoftmax", ["logits"], ["log"]), node("Flatten", ["log"], ["scores"])]},
        {"nhwc": True},
        {"batch": 1},
        {"batch": 3, "nhwc": True, "ending": softmax()},
        {"baked": 1},
        {"opset": 9, "ending": softmax(), "middle": [node("Dropout", ["pooled"], ["embedding", "mask"], ratio=0.5)]},
        {"opset": 22},
        {"middle": branching()},
        {"middle": branching(), "batch": 2, "opset": 16},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_every_form_gives_the_logits_and_embedding_for_any_batch(options):
    model = joined(adapt(classifier(**options), None, None))
    for rows in (1, 2, 7):
        pixels = PIXELS[:rows].transpose(0, 2, 3, 1) if options.get("nhwc") else PIXELS[:rows]
        np.testing.assert_allclose(run(model, pixels), np.hstack(reference(PIXELS[:rows])), atol=1e-4)
    assert describe_graph(model) == ("fp32", {"ai.onnx": 18})
    assert model.ir_version == 10
    assert b"someone" not in model.SerializeToString()


@pytest.mark.parametrize("kind", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("ending", [[], softmax()], ids=["logits", "softmax"])
def test_a_quantised_graph_keeps_its_labels_and_shows_its_embedding(kind, ending, tmp_path):
    onnx.save(classifier(opset=13, ending=ending), tmp_path / "float.onnx")
    path = quantise(tmp_path / "float.onnx", tmp_path / "int8.onnx", kind, [PIXELS])
    model = joined(adapt(load_graph(path), None, None))
    features = run(model, PIXELS)
    theirs = np.concatenate([run(onnx.load(path), row[None]) for row in PIXELS])
    np.testing.assert_array_equal(features[:, :3].argmax(1), theirs.argmax(1))
    np.testing.assert_allclose(features, np.hstack(reference(PIXELS)), atol=0.15)
    np.testing.assert_array_equal(run(model, PIXELS[:1]), features[:1])
    precision, operator_sets = describe_graph(model)
    assert precision == "int8"
    assert ("com.microsoft" in operator_sets) == (kind == "QOperator")


@pytest.mark.parametrize(("approximate", "opset"), [("none", 18), ("tanh", 20)])
def test_a_newer_opset_is_lowered_where_it_can_be_and_stated_where_not(approximate, opset):
    middle = [node("Gelu", ["pooled"], ["embedding"], approximate=approximate)]
    model = joined(adapt(classifier(opset=20, middle=middle), None, None))
    pooled = reference(PIXELS)[1]
    np.testing.assert_allclose(run(model, PIXELS)[:, 3:], pooled * (1 + erf(pooled / 2**0.5)) / 2, atol=1e-3)
    assert describe_graph(model)[1] == {"ai.onnx": opset}


def test_a_half_precision_graph_gives_float_features():
    adapted = adapt(convert_float_to_float16(classifier(ending=softmax())), None, None)
    model = joined(adapted)
    assert (adapted.spec.dtype, describe_graph(model)[0]) == ("float16", "fp16")
    np.testing.assert_allclose(run(model, PIXELS.astype(np.float16)), np.hstack(reference(PIXELS)), atol=0.02)


def test_the_ending_is_read_from_the_graph_and_not_the_values():
    by_hand = [
        node("Exp", ["logits"], ["exp"]),
        node("ReduceL1", ["exp"], ["total"], axes=[1]),
        node("Div", ["exp", "total"], ["scores"]),
    ]
    hidden = adapt(classifier(opset=17, ending=by_hand), None, None)
    assert (hidden.ending, hidden.embedding) == ("logits", 0)
    shown = adapt(classifier(ending=softmax()), None, None)
    assert (shown.ending, shown.embedding) == ("Softmax", HIDDEN)


def test_weights_in_a_sidecar_move_inside(tmp_path):
    path = tmp_path / "net.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="someone.bin", size_threshold=100)
    model = joined(adapt(load_graph(path), None, None))
    (tmp_path / "someone.bin").unlink()
    assert b"someone" not in model.SerializeToString()
    np.testing.assert_allclose(run(model, PIXELS)[:, :3], reference(PIXELS)[0], atol=1e-4)
    with pytest.raises(VoltakitError, match="weights file beside it"):
        load_graph(path)


def test_what_the_graph_leaves_open_is_asked_for():
    with pytest.raises(VoltakitError, match="--size 224"):
        adapt(classifier(side="S"), None, None)
    with pytest.raises(VoltakitError, match="only 12x12"):
        adapt(classifier(), None, (9, 9))
    assert adapt(classifier(side=None), None, (9, 5)).spec.shape(2) == [2, 3, 9, 5]

    def two_outputs():
        model = classifier(ending=softmax())
        model.graph.output.append(onnx.helper.make_tensor_value_info("embedding", 1, ["N", HIDDEN]))
        return model

    with pytest.raises(VoltakitError, match="--output"):
        adapt(two_outputs(), None, None)
    assert adapt(two_outputs(), "probabilities", None).logits == 3
