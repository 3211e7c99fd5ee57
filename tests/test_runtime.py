"""Providers, sessions and the Predictor."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch

import voltakit
from voltakit.evaluation.latency import time_calls
from voltakit.runtime import providers, threads


def test_cuda_without_a_gpu_fails_with_cause_and_cure(table_onnx):
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(voltakit.VoltakitError, match=r"Cannot use the cuda provider: .*--provider cpu"):
        voltakit.bench(table_onnx, providers="cuda")


def test_a_provider_that_falls_back_to_the_cpu_is_an_error(table_onnx, monkeypatch):
    asked, real = {}, ort.InferenceSession

    def falls_back(model, settings, **options):
        asked.update(options)
        return real(model, settings, providers=[providers.CPU])

    monkeypatch.setattr(providers, "resolve_provider", lambda name: providers.CUDA)
    monkeypatch.setattr(ort, "preload_dlls", lambda: asked.update(preloaded=True))
    monkeypatch.setattr(ort, "InferenceSession", falls_back)
    with pytest.raises(voltakit.VoltakitError, match="did not start"):
        voltakit.Predictor(table_onnx, "cuda")
    assert asked["preloaded"]
    assert asked["enable_fallback"] is False
    assert asked["providers"] == [(providers.CUDA, {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"})]


def test_heavy_nodes_on_the_cpu_are_seen(photo_onnx):
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    assert "Conv" in providers.heavy_operators_on_cpu(ort.InferenceSession(photo_onnx, settings, [providers.CPU]))


def test_two_builds_of_the_runtime_are_named(monkeypatch):
    monkeypatch.setattr(providers, "installed_runtimes", lambda: ["onnxruntime", "onnxruntime-gpu"])
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in voltakit.doctor().problems[0]
    with pytest.raises(voltakit.VoltakitError, match="both installed"):
        providers.resolve_provider("cuda")


def test_threads_keep_to_a_containers_quota(tmp_path, monkeypatch, table_onnx):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    monkeypatch.setattr(threads, "CPU_QUOTA", tmp_path / "cpu.max")
    assert voltakit.Predictor(table_onnx).session.get_session_options().intra_op_num_threads == 1


def test_the_first_call_is_timed_apart(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    timing = time_calls(lambda: clock.insert(0, clock[0] + (0.01 if clock[0] else 2)), seconds=1)
    assert (timing.first_call_ms, timing.p99_ms) == pytest.approx((2000, 10))


def test_bound_buffers_never_give_stale_answers(photo_onnx):
    predictor = voltakit.Predictor(photo_onnx)
    a, b = np.random.default_rng(0).integers(0, 256, (2, 1, 40, 40, 3), np.uint8) // np.array([1, 3], np.uint8).reshape(
        2, 1, 1, 1, 1
    )
    answers = [predictor.bound(a)(batch) for batch in (a, b, a)]
    assert answers[0].ood_score != answers[1].ood_score
    for answer, batch in zip(answers, (a, b, a), strict=True):
        for name, wanted in vars(predictor(batch)).items():
            np.testing.assert_array_equal(getattr(answer, name), wanted)


@pytest.mark.parametrize(
    "batch", [np.zeros((8, 8, 3), np.uint8), np.zeros((1, 8, 8, 3)), np.zeros((0, 8, 8, 3), np.uint8)]
)
def test_a_wrong_array_is_explained(photo_onnx, batch):
    with pytest.raises(voltakit.VoltakitError, match=r"takes uint8 \[N, H, W, 3\]"):
        voltakit.Predictor(photo_onnx)(batch)


def test_truncated_foreign_and_newer_files_say_so(table_onnx, photo_torchscript, tmp_path):
    model = onnx.load(table_onnx)
    newer = json.loads(model.metadata_props[0].value) | {"format_version": 3}
    model.metadata_props[0].value = json.dumps(newer)
    files = {"newer.onnx": (model.SerializeToString(), "Upgrade")}
    del model.metadata_props[:]
    files["foreign.onnx"] = (model.SerializeToString(), "not a voltakit model")
    files["half.onnx"] = (table_onnx.read_bytes()[:5000], "damaged")
    files["half.pt"] = (photo_torchscript.read_bytes()[:5000], "damaged")
    files["disguised.onnx"] = (photo_torchscript.read_bytes(), "cannot load")
    for name, (content, cause) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(voltakit.VoltakitError, match=cause):
            voltakit.predict(tmp_path / name, [tmp_path / "any.csv"])
