"""Lower precisions, fixed sizes and the latency budget."""

import tracemalloc

import numpy as np
import onnx
import pytest
import torch
from samples import write_photos
from test_export import TYPES, metadata_of, plain_session

import voltakit
from voltakit.data.load import load_dataset
from voltakit.evaluation.precision import precision_cost
from voltakit.model.backbones import Backbone, load_backbone
from voltakit.model.specs import BackboneSpec
from voltakit.targets.onnx.backbone import backbone_graph
from voltakit.targets.onnx.quantise import quantise, round_weights


@pytest.fixture(scope="module")
def pictures(photos):
    images = load_dataset(photos).inputs
    return [images.read(index) for index in range(len(images))]


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_lowered_file_keeps_the_contract_and_is_calibrated_again(photo_run, photo_onnx, pictures, precision):
    result = voltakit.export(photo_run.run, precision=precision)
    model, run, exact = onnx.load(result.path), plain_session(result.path), plain_session(photo_onnx)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version, len(model.opset_import)) == (10, 18, 1)
    assert {name: array.dtype for name, array in run(pictures[0][None]).items()} == TYPES
    assert np.mean([run(p[None])["label"] == exact(p[None])["label"] for p in pictures]) > 0.95
    assert metadata_of(result.path)["precision"] == precision
    assert result.verification.against == f"the {precision} graph that was calibrated"
    assert result.metadata.thresholds["unknown"] != metadata_of(photo_onnx)["thresholds"]["unknown"]

    lowered = onnx.TensorProto.INT8 if precision == "int8" else onnx.TensorProto.FLOAT16
    tensors = [tensor for tensor in model.graph.initializer if tensor.data_type == lowered]
    assert tensors
    assert all(tensor.name.startswith("backbone/") for tensor in tensors)


def tiny(name, **options):
    import timm

    torch.manual_seed(0)
    spec = BackboneSpec(name, 32, "bicubic", 0, [0.5] * 3, [0.25] * 3, "none")
    return Backbone(spec, timm.create_model(name, num_classes=0, **options))


@pytest.mark.parametrize(
    ("name", "options", "operator"),
    [
        ("test_resnet", {"zero_init_last": False, "block_args": None}, "QuantizeLinear"),
        ("test_vit", {"img_size": 32, "patch_size": 8}, "MatMulInteger"),
        ("test_efficientnet", {}, "Cast"),
    ],
)
def test_each_recipe_is_close_uses_seven_bits_and_ignores_the_batch(pictures, name, options, operator):
    graph = backbone_graph(tiny(name, **options))
    lowered = quantise(graph, lambda: pictures[::2])
    model = onnx.load_from_string(lowered)
    assert operator in {node.op_type for node in model.graph.node}
    weights = [onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT8]
    assert 32 < max(np.abs(array).max() for array in weights) < 64

    batch = np.stack([picture[:36, :36] for picture in pictures[1::8]])
    wanted, found = plain_session(graph)(batch)["features"], plain_session(lowered)(batch)["features"]
    assert np.linalg.norm(found - wanted) < 0.05 * np.linalg.norm(wanted)
    np.testing.assert_allclose(plain_session(lowered)(batch[3:4])["features"], found[3:4], atol=1e-4)


def test_compensated_rounding_beats_plain_rounding_on_correlated_inputs():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 40)) + 0.1 * rng.normal(size=(500, 40))
    weights = rng.normal(size=(8, 40))
    plain, compensated = (
        np.linalg.norm(inputs @ (whole * steps[:, None] - weights).T)
        for whole, steps in (round_weights(weights, None), round_weights(weights, inputs.T @ inputs))
    )
    assert compensated < plain / 2


def test_quantising_takes_no_more_memory_for_more_images(backbone, pictures):
    graph = backbone_graph(load_backbone(backbone["backbone"], backbone["weights"]))

    def peak(count):
        tracemalloc.start()
        quantise(graph, lambda: (pictures[index % len(pictures)] for index in range(count)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(256) < 1.2 * peak(32)


def test_a_precision_that_costs_too_much_leaves_no_file(photo_run, tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr("voltakit.targets.onnx.quantise.WEIGHT_LIMIT", 0.51)
    with pytest.raises(voltakit.VoltakitError, match=r"loses 0\.\d+ of accuracy.*--max-drop"):
        voltakit.export(photo_run.run, precision="int8", out=tmp_path / "out" / "model.onnx")
    assert not (tmp_path / "out").exists()


def test_few_rows_are_judged_by_agreement_and_many_by_accuracy():
    probabilities, truth, lowered = np.tile([0.9, 0.1], (10, 1)), np.array([1] + [0] * 9), np.array([1] + [0] * 9)
    assert precision_cost(probabilities, lowered, truth).drop == pytest.approx(0.08)
    many = (np.repeat(array, 300, 0) for array in (probabilities, lowered, truth))
    assert precision_cost(*many).drop == pytest.approx(-0.1)


@pytest.mark.parametrize(
    ("run", "options", "cure"),
    [
        ("photo_run", {"format": "torchscript", "precision": "int8"}, "--format onnx"),
        ("table_run", {"precision": "fp16"}, "table model has none"),
        ("photo_run", {"fixed_size": "big"}, "HEIGHTxWIDTH"),
        ("photo_run", {"batch": 4}, "goes with --fixed-size"),
    ],
)
def test_what_cannot_be_done_well_is_refused(run, options, cure, request):
    with pytest.raises(voltakit.VoltakitError, match=cure):
        voltakit.export(request.getfixturevalue(run).run, **options)


@pytest.mark.parametrize(("size", "precision"), [((48, 70), "fp32"), ((32, 32), "int8")])
def test_a_fixed_size_file_is_static_and_has_no_resize(photo_run, photo_onnx, photos, tmp_path, size, precision):
    options = {"fixed_size": "{}x{}".format(*size), "batch": 3, "precision": precision, "max_drop": 0.05}
    path = voltakit.export(photo_run.run, out=tmp_path / "fixed.onnx", **options).path
    model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
    assert not {"Resize", "Shape"} & {node.op_type for node in model.graph.node}
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        assert all(dimension.dim_value > 0 for dimension in value.type.tensor_type.shape.dim), value.name
    assert "temperature" in {tensor.name for tensor in model.graph.initializer}
    assert "logits" in {name for node in model.graph.node for name in node.output}

    answers = voltakit.predict(path, photos)
    assert np.mean([answer.label in answer.input for answer in answers]) > 0.9
    with pytest.raises(voltakit.VoltakitError, match=f"{size[0]}, {size[1]}"):
        voltakit.Predictor(path)(np.zeros((3, 20, 20, 3), np.uint8))


def test_the_budget_chooses_among_what_fits(backbone, tmp_path, monkeypatch):
    """With a made-up clock: a size costs a millisecond for each pixel of its side, and half that at int8."""
    from voltakit.training import budget

    def time(self, module, head, precision, *rest, time=budget.Searcher._time):
        if (module.spec.size, precision) == (64, "fp32") and not timed:  # one real file shows that timing works
            timed.append(time(self, module, head, precision, *rest))
        return 1 + module.spec.size / (2 if precision == "int8" else 1)

    timed = []
    monkeypatch.setattr(budget.Searcher, "_time", time)
    monkeypatch.setattr(budget, "MAX_DROP", 1)
    photos = write_photos(tmp_path / "photos", per_class=15)
    options = backbone | {"backbone": backbone["backbone"].replace("@32", "@96")}
    result = voltakit.train(photos, budget_ms=40, out=tmp_path / "run", **options)
    tried = [(each.backbone[-2:], each.precision, each.ms) for each in result.search.candidates]
    assert tried == [("64", "int8", 33), ("96", "int8", 49), ("64", "fp32", 65), ("96", "fp32", 97)]
    assert result.search.chosen.rows == result.rows["fit"]
    assert result.backbone.endswith("@64")
    assert timed[0] > 0
    assert voltakit.export(result.run, max_drop=1).metadata.precision == "int8"
    with pytest.raises(voltakit.VoltakitError, match=r"fastest was .*@64 at int8: 33\.00 ms"):
        voltakit.train(photos, budget_ms=20, out=tmp_path / "other", **options)
