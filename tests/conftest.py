"""Small data and models made on the spot: the tests need no download and no GPU."""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads crawl on a busy machine
os.environ["HF_HUB_OFFLINE"] = "1"

from dataclasses import replace

import pytest
from samples import BACKBONE, photo, write_photos, write_table

import voltakit


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOLTAKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VOLTAKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def few_folds(monkeypatch):
    monkeypatch.setattr("voltakit.data.splits.TEN_FOLDS_BELOW", 0)


@pytest.fixture
def small_heads(monkeypatch, few_folds):
    """For tests of what comes before or after the head, whose training would take most of their time."""
    from voltakit.training import heads

    for name in ("EMBEDDING_RECIPES", "TABLE_RECIPES"):
        monkeypatch.setattr(heads, name, [replace(getattr(heads, name)[0], hidden=(64,))])
    monkeypatch.setattr(heads, "AFTER_TUNING", replace(heads.AFTER_TUNING, hidden=(64,)))


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Arguments that choose a tiny backbone with random weights, whose norms have seen photos as trained ones have."""
    import numpy as np
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    network, rng = timm.create_model(BACKBONE.partition("@")[0], zero_init_last=False), np.random.default_rng(0)
    pixels = torch.from_numpy(np.stack([photo(colour, rng)[:32, :32] for colour in rng.uniform(40, 215, (256, 3))]))
    torch.optim.swa_utils.update_bn([pixels.permute(0, 3, 1, 2) / 127.5 - 1], network)
    save_file(network.state_dict(), weights)
    return {"backbone": BACKBONE, "weights": weights}


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), per_class=40)


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "plants.csv", rows=600)


@pytest.fixture(scope="session")
def photo_run(tmp_path_factory, photos, backbone):
    return voltakit.train(photos, **backbone, device="cpu", out=tmp_path_factory.mktemp("runs") / "photos")


@pytest.fixture(scope="session")
def table_run(tmp_path_factory, table):
    return voltakit.train(table, label="kind", device="cpu", out=tmp_path_factory.mktemp("runs") / "table")


@pytest.fixture(scope="session")
def photo_onnx(photo_run):
    return voltakit.export(photo_run.run, format="onnx").path


@pytest.fixture(scope="session")
def photo_torchscript(photo_run):
    return voltakit.export(photo_run.run, format="torchscript").path


@pytest.fixture(scope="session")
def table_onnx(table_run):
    return voltakit.export(table_run.run, format="onnx").path
