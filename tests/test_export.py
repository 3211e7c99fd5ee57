"""The exported file, held to its contract with plain ONNX Runtime and plain torch."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from PIL import Image
from samples import COLOURS, photo, write_table

import voltakit
from voltakit.targets.onnx import parts
from voltakit.targets.onnx.rewrite import set_constants

TYPES = {
    "probabilities": np.float32,
    "label": np.int32,
    "confidence": np.float32,
    "ood_score": np.float32,
    "is_unknown": np.bool_,
    "prediction_set": np.bool_,
    "is_accepted": np.bool_,
}


def plain_session(model):
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(None, {session.get_inputs()[0].name: batch}), strict=True))


def metadata_of(path):
    return json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["voltakit"])


@pytest.mark.parametrize("file", ["photo_onnx", "table_onnx"])
def test_the_file_is_clean_and_stands_alone(file, request, tmp_path_factory):
    path = request.getfixturevalue(file)
    content = path.read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 10
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    assert not [node for node in model.graph.node if node.domain or "Random" in node.op_type]
    for private in (sys.prefix, str(Path(voltakit.__file__).parent), str(tmp_path_factory.getbasetemp()), ".py"):
        assert f'{private}"'.encode() not in content
        assert f"{private}/".encode() not in content
    assert [output.name for output in ort.InferenceSession(content).get_outputs()] == list(TYPES)


@pytest.mark.parametrize("shape", [(1, 32, 32), (2, 90, 41), (7, 17, 300), (1, 1, 1)])
def test_any_batch_and_size_gives_the_contract(photo_onnx, shape):
    images = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    run = plain_session(photo_onnx)
    outputs = run(images)
    assert {name: array.dtype for name, array in outputs.items()} == TYPES
    assert outputs["probabilities"].shape == outputs["prediction_set"].shape == (shape[0], 3)
    np.testing.assert_allclose(outputs["probabilities"].sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(outputs["label"], outputs["probabilities"].argmax(1))
    np.testing.assert_array_equal(outputs["confidence"], outputs["probabilities"].max(1))
    assert outputs["prediction_set"][np.arange(shape[0]), outputs["label"]].all()
    np.testing.assert_allclose(run(images[-1:])["probabilities"], outputs["probabilities"][-1:], atol=1e-5)


def test_the_stated_preprocessing_is_the_one_inside(photo_onnx):
    stated = metadata_of(photo_onnx)["preprocessing"]
    assert (stated["crop"], stated["resize"]["interpolation"]) == ("none", "bicubic")
    pixels = np.random.default_rng(0).integers(60, 200, (70, 100, 3), np.uint8)
    planes = [Image.fromarray(pixels[..., channel].astype(np.float32)) for channel in range(3)]
    by_pillow = np.stack([plane.resize(stated["resize"]["size"], Image.Resampling.BICUBIC) for plane in planes])

    model = onnx.load(photo_onnx)
    resized = [node.output[0] for node in model.graph.node if node.name.startswith("backbone/resize")][-1]
    model.graph.output.append(onnx.ValueInfoProto(name=resized))
    np.testing.assert_allclose(plain_session(model.SerializeToString())(pixels[None])[resized][0], by_pillow, atol=0.01)


def test_constants_and_tensors_have_names_and_can_be_set_again(table_onnx):
    model, stated = onnx.load(table_onnx), metadata_of(table_onnx)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    assert constants["temperature"] == stated["temperature"]
    assert constants["unknown_threshold"] == stated["thresholds"]["unknown"]
    assert {"logits", "embedding"} <= {name for node in model.graph.node for name in node.output}

    row = np.array([[10, 1, 0, 0]], np.float32)
    assert not plain_session(table_onnx)(row)["is_unknown"][0]
    set_constants(model, {"temperature": np.array(1e6, np.float32), "unknown_threshold": np.array(-1e9, np.float32)})
    changed = plain_session(model.SerializeToString())(row)
    assert changed["is_unknown"][0]
    np.testing.assert_allclose(changed["probabilities"], 1 / 3, atol=1e-3)


def test_extreme_rows_give_finite_probabilities_and_are_unknown(table_onnx):
    rows = np.tile(np.array([10, 1, 0, 0], np.float32), (7, 1))
    rows[1], rows[2] = np.nan, 0
    rows[3, 0], rows[4, 1], rows[5, 3], rows[6] = 1e6, np.inf, -np.inf, 3e38
    outputs = plain_session(table_onnx)(rows)
    assert np.isfinite(outputs["probabilities"]).all()
    assert outputs["is_unknown"][3:].all()
    assert not outputs["is_unknown"][0]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_gives_what_onnx_gives(photo_onnx, photo_torchscript):
    extra = {"voltakit.json": ""}
    module, run = torch.jit.load(photo_torchscript, _extra_files=extra), plain_session(photo_onnx)
    assert json.loads(extra["voltakit.json"])["classes"] == metadata_of(photo_onnx)["classes"] == list(COLOURS)
    rng = np.random.default_rng(1)
    for count, colour in zip((1, 2, 7), COLOURS.values(), strict=True):
        images = np.repeat(photo(colour, rng)[None], count, 0)
        found = module(torch.from_numpy(images))
        for name, wanted in run(images).items():
            assert found[name].numpy().dtype == wanted.dtype
            np.testing.assert_allclose(found[name].numpy(), wanted, atol=1e-3 if name == "ood_score" else 1e-4)


def test_torchscript_holds_no_local_path_and_no_device(photo_torchscript):
    with zipfile.ZipFile(photo_torchscript) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    assert not [
        name for name, data in content.items() if sys.prefix.encode() in data or b"voltakit/model/decision.py" in data
    ]
    assert not [name for name, data in content.items() if name.endswith(".py") and b'device("cpu")' in data]


def test_thresholds_are_fitted_on_the_files_own_outputs(tmp_path):
    data = write_table(tmp_path / "large.csv", rows=9600)
    run = voltakit.train(data, label="kind", out=tmp_path / "run").run
    path = voltakit.export(run, keep=0.8, coverage=0.97).path

    from voltakit.data.splits import Role
    from voltakit.run.folder import Run
    from voltakit.run.recall import recall_training

    rows = recall_training(Run.open(run))
    inputs = rows.inputs(found := rows.split.rows(Role.CALIBRATE))
    outputs = plain_session(path)(inputs.values)
    assert metadata_of(path)["calibration"]["guarantee"] == "exact"
    assert metadata_of(path)["calibration"]["outputs_of"] == "the file"
    assert outputs["is_unknown"].mean() == pytest.approx(0.2, abs=0.003)
    for number in range(3):
        covered = outputs["prediction_set"][rows.labels[found] == number, number]
        assert covered.sum() == np.ceil(0.97 * (len(covered) + 1))


@pytest.mark.parametrize(("constant", "value"), [("temperature", 9.0), ("unknown_threshold", -50.0)])
def test_a_file_that_disagrees_is_not_written(table_run, tmp_path, monkeypatch, constant, value):
    wrong = {constant: np.array(value, np.float32)}
    monkeypatch.setattr(parts, "set_constants", lambda model, constants: set_constants(model, constants | wrong))
    with pytest.raises(voltakit.VoltakitError, match="disagrees"):
        voltakit.export(table_run.run, out=tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_moved_data_is_asked_for_and_found_by_content(table, tmp_path):
    first = shutil.copy(table, tmp_path / "first.csv")
    run = voltakit.train(first, label="kind", method="volta", out=tmp_path / "run").run
    header, *lines = first.read_text().splitlines()
    (tmp_path / "moved.csv").write_text("\n".join([header, *reversed(lines)]))
    before = voltakit.export(run, format="torchscript").metadata
    first.unlink()
    with pytest.raises(voltakit.VoltakitError, match="--data"):
        voltakit.export(run)
    with pytest.raises(voltakit.VoltakitError, match="still there"):
        voltakit.export(run, data=write_table(tmp_path / "other.csv", rows=600, seed=5))
    assert voltakit.export(run, format="torchscript", data=tmp_path / "moved.csv").metadata == before


def test_out_cannot_replace_another_kind_of_file(table_run, table, tmp_path):
    with pytest.raises(voltakit.VoltakitError, match=r"\.onnx"):
        voltakit.export(table_run.run, out=table)
    (tmp_path / "weights.pth").write_text("theirs")
    with pytest.raises(voltakit.VoltakitError, match="did not write it"):
        voltakit.export(table_run.run, format="torchscript", out=tmp_path / "weights.pth")


def test_gelu_is_written_so_that_onnx_runtime_fuses_it(table_onnx, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(table_onnx, options, providers=["CPUExecutionProvider"])
    written, fused = (
        {node.op_type for node in onnx.load(path).graph.node} for path in (table_onnx, tmp_path / "fused.onnx")
    )
    assert "Erf" in written - fused
