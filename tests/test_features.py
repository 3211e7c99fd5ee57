"""Extraction and the feature cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from samples import write_photos

from voltakit.data.load import load_dataset
from voltakit.errors import VoltakitError
from voltakit.features import extraction
from voltakit.features.engines import graph_engine
from voltakit.features.extraction import extract
from voltakit.model.backbones import PRESETS, load_backbone
from voltakit.model.torch_engine import torch_engine
from voltakit.targets.onnx.backbone import backbone_graph

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def module(backbone):
    return load_backbone(backbone["backbone"], backbone["weights"])


@pytest.fixture
def folder(tmp_path, empty_cache):
    return write_photos(tmp_path / "photos", per_class=12)


@pytest.fixture
def features_of(module):
    return lambda folder: extract(load_dataset(folder).inputs, torch_engine(module, CPU, exact=True))


def test_every_engine_gives_the_modules_features(module, photos, empty_cache):
    images = load_dataset(photos).inputs
    wanted = np.concatenate([module(torch.from_numpy(images.read(index)[None])) for index in range(len(images))])
    for engine, tolerance in [
        (torch_engine(module, CPU, exact=True), 1e-5),
        (graph_engine(backbone_graph(module)), 1e-5),
        (torch_engine(module, CPU), 0.03),
    ]:
        found = extract(images, engine)
        assert found.extracted == len(images)  # no engine is served another's features
        assert np.linalg.norm(found.features - wanted) < tolerance * np.linalg.norm(wanted)


def test_only_new_content_is_extracted(folder, features_of):
    first, again = features_of(folder), features_of(folder)
    assert (first.extracted, again.extracted) == (36, 0)
    np.testing.assert_array_equal(first.features, again.features)

    shutil.move(folder / "red" / "0-0.png", folder / "blue" / "moved.png")
    assert features_of(folder).extracted == 0
    assert features_of(write_photos(folder, per_class=3, seed=1)).extracted == 9


def test_copies_of_a_cached_image_are_all_served(folder, features_of):
    first = features_of(folder)
    for number, path in enumerate(sorted(folder.rglob("*.png"))[::5] * 2):
        shutil.copy(path, folder / "green" / f"copy-{number}.png")
    again, wanted = features_of(folder), dict(zip(first.digests, first.features, strict=True))
    assert (again.extracted, len(again.digests)) == (0, 52)
    np.testing.assert_array_equal(again.features, [wanted[digest] for digest in again.digests])


def test_an_image_replaced_with_its_size_and_time_kept_is_noticed(folder, features_of):
    path = folder / "red" / "plain.bmp"
    Image.new("RGB", (40, 40), "red").save(path)
    before, status = features_of(folder), path.stat()
    Image.new("RGB", (40, 40), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = features_of(folder)
    assert after.extracted == (before.features != after.features).any(1).sum() == 1


def test_weights_and_resolution_are_part_of_the_key(backbone, module):
    larger = load_backbone(backbone["backbone"].replace("@32", "@64"), backbone["weights"])
    retrained = load_backbone(backbone["backbone"], backbone["weights"])
    next(retrained.network.parameters()).view(-1)[0] += 1e-3
    assert len({torch_engine(each, CPU).key for each in (module, larger, retrained)}) == 3


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-9000] + bytes(9000), lambda _: b""]
)
def test_a_damaged_shard_is_never_read(folder, features_of, empty_cache, damage):
    first = features_of(folder)
    (shard,) = empty_cache.rglob("*.h5")
    shard.write_bytes(damage(shard.read_bytes()))
    again = features_of(folder)
    assert again.extracted == 36
    np.testing.assert_allclose(again.features, first.features, atol=1e-6)


def test_extraction_resumes_where_it_was_interrupted(folder, features_of, monkeypatch):
    add = extraction.FeatureCache.add

    def add_once(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(extraction, "SHARD_SECONDS", 0)
        patch.setattr(extraction.FeatureCache, "add", add_once)
        with pytest.raises(KeyboardInterrupt):
            features_of(folder)
    assert 0 < features_of(folder).extracted < 36


def test_two_writers_share_one_cache(folder, features_of):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(features_of, [folder, folder])
    third = features_of(folder)
    assert third.extracted == 0
    for other in (second, third):
        np.testing.assert_allclose(other.features, first.features, atol=1e-6)


def test_an_unwritable_cache_names_the_cure(folder, features_of, monkeypatch):
    monkeypatch.setenv("VOLTAKIT_CACHE", str(folder / "red" / "0-0.png" / "cache"))
    with pytest.raises(VoltakitError, match="VOLTAKIT_CACHE"):
        features_of(folder)


def test_backbones_that_cannot_be_had_name_the_cure(tmp_path, backbone):
    (tmp_path / "other.safetensors").write_text("not weights")
    for choice, weights, cure in [
        ("resnet_19", None, "neither a preset"),
        ("fast@huge", None, "whole number"),
        ("test_vit.r160_in1k", None, "--weights"),
        ("paper", tmp_path / "other.safetensors", "that model's weights"),
        ("paper", backbone["weights"], "that model's weights"),
    ]:
        with pytest.raises(VoltakitError, match=cure) as error:
            load_backbone(choice, weights)
        assert "\n" not in str(error.value)


def test_a_weights_file_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"conv1.weight": Trap()}, tmp_path / "weights.pth")
    with pytest.raises(VoltakitError):
        load_backbone("paper", tmp_path / "weights.pth")
    assert not (tmp_path / "sprung").exists()


def test_fast_joins_the_means_of_its_last_three_stages(tmp_path):
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    whole, stages = timm.create_model(PRESETS["fast"].name), []
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 64, 64)], whole)
    save_file(whole.state_dict(), tmp_path / "fast.safetensors")
    for stage in (whole.blocks[1], whole.blocks[2], whole.blocks[4]):  # the last at each of three resolutions
        stage.register_forward_hook(lambda _, inputs, output: stages.append(output.mean((2, 3))))
    fast = load_backbone("fast@64", tmp_path / "fast.safetensors")
    pixels = torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8)
    whole.eval()(
        (pixels.permute(0, 3, 1, 2) / 255 - torch.tensor(fast.spec.mean)[:, None, None])
        / torch.tensor(fast.spec.std)[:, None, None]
    )
    assert fast(pixels).shape == (2, 64 + 96 + 960)
    torch.testing.assert_close(fast(pixels), torch.cat(stages, 1), atol=1e-3, rtol=1e-3)
