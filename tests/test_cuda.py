"""What can only be checked on a GPU: `pytest -m cuda`."""

import numpy as np
import pytest
import torch
from samples import BOLD_RATES, write_stripes

import voltakit
from voltakit.data.load import load_dataset
from voltakit.features.extraction import extract
from voltakit.methods.registry import METHODS
from voltakit.model.backbones import load_backbone
from voltakit.model.torch_engine import torch_engine
from voltakit.targets.registry import open_model

pytestmark = pytest.mark.cuda
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 1, 48, 64, 3), np.uint8)


def test_extraction_on_the_gpu_gives_the_cpus_features(backbone, photos):
    module, images = load_backbone(backbone["backbone"], backbone["weights"]), load_dataset(photos).inputs
    wanted = extract(images, torch_engine(module, torch.device("cpu"), exact=True)).features
    found = extract(images, torch_engine(module, torch.device("cuda"))).features
    assert np.linalg.norm(found - wanted) < 0.01 * np.linalg.norm(wanted)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_trains_on_the_gpu_and_exports(method, table, tmp_path):
    result = voltakit.train(table, label="kind", method=method, device="cuda", out=tmp_path / "run")
    assert result.test.accuracy > 0.8
    model = open_model(voltakit.export(result.run, format="torchscript").path, "cuda")
    assert np.isfinite(model(np.zeros((2, 4), np.float32)).probabilities).all()


def test_the_same_seed_gives_the_same_model_on_the_gpu(photos, backbone, tmp_path):
    runs = [voltakit.train(photos, **backbone, device="cuda", out=tmp_path / name).run for name in "ab"]
    assert (runs[0] / "heads.safetensors").read_bytes() == (runs[1] / "heads.safetensors").read_bytes()


def test_tuning_on_the_gpu_learns_and_gives_the_same_model_twice(backbone, tmp_path, monkeypatch):
    for name, rate in BOLD_RATES.items():
        monkeypatch.setattr(f"voltakit.tuning.recipe.Recipe.{name}", rate)
    data, options = write_stripes(tmp_path / "stripes.npz", 400), {"tune": True, "teacher": "none", "epochs": 25}
    first, second = (voltakit.train(data, **backbone, **options, device="cuda", out=tmp_path / name) for name in "ab")
    assert first.tuning.kept
    assert first.test.accuracy > 0.8
    assert (first.run / "backbone.safetensors").read_bytes() == (second.run / "backbone.safetensors").read_bytes()


@pytest.mark.parametrize("file", ["photo_onnx", "photo_torchscript"])
def test_a_file_gives_on_the_gpu_what_it_gives_on_the_cpu(file, request):
    on_cpu, on_gpu = (open_model(request.getfixturevalue(file), provider)(FRAMES[0]) for provider in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu.probabilities, on_cpu.probabilities, atol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_cuda_graph_never_replays_stale_input(photo_run, tmp_path, precision):
    path = voltakit.export(photo_run.run, precision=precision, fixed_size="48x64", out=tmp_path / "m.onnx").path
    replayed, plain = voltakit.Predictor(path, "cuda"), voltakit.Predictor(path, "cuda", cuda_graph=False)
    assert replayed.cuda_graph
    for frame in (FRAMES[0], FRAMES[1] // 3, FRAMES[0], FRAMES[1] // 3):
        np.testing.assert_allclose(replayed(frame).ood_score, plain(frame).ood_score, rtol=1e-3)


def test_bench_times_with_and_without_host_copies(photo_onnx):
    (measured,) = voltakit.bench(photo_onnx, providers="cuda", seconds=0.2).measurements
    assert measured.agreement > 0.9
    assert measured.speeds[0].on_device_p50_ms is not None
