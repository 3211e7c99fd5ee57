"""How `calibrate` learns the way that a model's photos were prepared: from its file, or by trial."""

import json
import logging

import numpy as np
import onnx
import pytest
import torch
from foreign_models import light_meter
from PIL import Image

import voltakit
from voltakit import VoltakitError
from voltakit.data.load import load_dataset
from voltakit.data.photos.images import ImageArray
from voltakit.data.splits import Role
from voltakit.foreign import wrap
from voltakit.foreign.classes import name_classes
from voltakit.foreign.graph import adapt
from voltakit.foreign.options import BYTES, CAFFE, IMAGENET, Choices, Preparation, WrapOptions
from voltakit.foreign.search import Search
from voltakit.foreign.stated import Stated
from voltakit.model.preprocessing import Preprocessing
from voltakit.model.specs import InputSpec

SQUARE = ["N", 3, 8, 8]
OPEN = Choices(InputSpec(8, 8), WrapOptions(), Stated())


@pytest.fixture(scope="module")
def levels(tmp_path_factory):
    """Grey levels on either side of 0.7, in folders whose sorted order is not the model's."""
    folder, rng = tmp_path_factory.mktemp("levels"), np.random.default_rng(0)
    for number, level in enumerate([*np.linspace(130, 177, 60), *np.linspace(180, 230, 60)]):
        (place := folder / ("dim" if level < 178.5 else "bright")).mkdir(exist_ok=True)
        Image.fromarray(rng.normal(level, 3, (8, 8, 3)).round().astype(np.uint8)).save(place / f"{number}.png")
    return folder


def calibrated(model, data, folder, **options):
    onnx.save(model, folder / "theirs.onnx")
    return voltakit.calibrate(folder / "theirs.onnx", data, out=folder / "out.onnx", **options)


def test_a_pixel_range_is_found_on_the_fitting_rows_and_printed(levels, tmp_path, caplog, monkeypatch):
    plans, searched = [], []
    choose = wrap._choose_preparation
    monkeypatch.setattr(wrap, "_choose_preparation", lambda model, plan: plans.append(plan) or choose(model, plan))
    monkeypatch.setattr(wrap, "Search", lambda *given: searched.extend(given[2].paths) or Search(*given))
    (tmp_path / "to-index.json").write_text(json.dumps({"bright": 1, "dim": 0}))
    with caplog.at_level(logging.INFO, "voltakit"):
        result = calibrated(light_meter(SQUARE), levels, tmp_path, classes=tmp_path / "to-index.json")
    assert (result.after.accuracy, result.metadata.classes) == (1, ("dim", "bright"))
    assert (result.metadata.preprocessing["mean"], result.metadata.preprocessing["std"]) == ([0] * 3, [1] * 3)
    assert "did best: 0 to 1, RGB, the centre" in caplog.text
    assert set(searched) == set(plans[0].inputs(plans[0].split.rows(Role.FIT)).paths)


def test_an_ultralytics_file_gives_its_classes_size_range_and_licence(levels, tmp_path, monkeypatch):
    monkeypatch.delattr(wrap, "Search")
    entries = {"author": "Ultralytics", "names": "{0: 'dim', 1: 'bright'}", "imgsz": "[6, 6]", "license": "AGPL-3.0"}
    result = calibrated(light_meter(["N", 3, "H", "W"], size=108, **entries), levels, tmp_path)
    assert (result.after.accuracy, result.metadata.classes) == (1, ("dim", "bright"))
    assert result.metadata.backbone["licence"] == "AGPL-3.0"


def test_a_zipmap_names_the_classes_of_a_model_with_no_channel_axis(levels, tmp_path):
    entries = {"Image.NominalPixelRange": "Normalized_0_1"}
    result = calibrated(light_meter(["N", 8, 8], zipped=["dim", "bright"], **entries), levels, tmp_path)
    assert (result.after.accuracy, result.metadata.classes) == (1, ("dim", "bright"))
    assert result.metadata.backbone["ending"] == "Softmax"


def test_a_row_of_pixels_is_a_grey_square_unless_the_size_says_otherwise():
    image = torch.arange(24, dtype=torch.uint8).view(1, 4, 6, 1).expand(1, 4, 6, 3)
    spec = adapt(light_meter(["N", 24]), None, (4, 6)).spec
    np.testing.assert_allclose(255 * Preprocessing(spec)(image), [range(24)], atol=1e-4)
    assert adapt(light_meter(["N", 784]), None, None).spec.facts()["resize"]["size"] == [28, 28]
    with pytest.raises(VoltakitError, match=r"rows of 24 values.*--size"):
        adapt(light_meter(["N", 24]), None, None)


def test_the_options_overrule_the_file_and_the_file_the_search():
    entries = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    stated = Stated.by(light_meter(SQUARE, **entries))
    told = Choices(OPEN.bare, WrapOptions(), stated)
    assert (told.ranges, told.orders, len(told.crops)) == ([BYTES], [True], 3)
    given = Choices(OPEN.bare, WrapOptions(mean=0.5, std=0.25, crop=None, bgr=False), stated)
    assert not given.are_open
    assert given.spec(given.default) == InputSpec(8, 8, None, mean=[0.5] * 3, std=[0.25] * 3)
    with pytest.raises(VoltakitError, match="'detect'"):
        Stated.by(light_meter(SQUARE, author="Ultralytics", task="detect"))


def searched(trained_on, rename=(0, 1, 2, 3)):
    """A model that picks the nearest of four pictures, as that way prepares them."""
    rng = np.random.default_rng(0)
    pictures = np.kron(rng.uniform(-25, 25, (4, 4, 12, 3)), np.ones((4, 4, 1))) + rng.uniform(60, 190, (4, 1, 1, 1))
    labels = rng.integers(0, 4, 200)
    images = (pictures[labels] + rng.normal(0, 25, (200, 1, 1, 3))).clip(0, 255).astype(np.uint8)
    prepare = Preprocessing(OPEN.spec(trained_on))
    centres = prepare(torch.from_numpy(pictures.astype(np.uint8))).flatten(1).numpy()

    def logits(pixels):
        return -np.square(pixels.reshape(len(pixels), 1, -1) - centres).mean(2) / centres.var()

    search = Search(logits, OPEN, ImageArray(images, "images"), np.array(rename)[labels])
    return search.best()


@pytest.mark.parametrize(
    "way",
    [OPEN.default, Preparation(CAFFE, True, 1.0), Preparation(BYTES, False, None), Preparation(IMAGENET, True, None)],
    ids=str,
)
def test_the_search_finds_the_way_that_the_model_was_trained_on(way):
    assert searched(way) == way


def test_the_search_does_not_cover_up_classes_in_the_wrong_order():
    assert {searched(OPEN.default, rename) for rename in [(1, 0, 3, 2), (3, 2, 1, 0), (2, 3, 0, 1)]} == {OPEN.default}


def test_the_default_stays_where_no_way_is_clearly_better():
    rng = np.random.default_rng(0)
    images, matrix = ImageArray(rng.integers(0, 256, (96, 8, 12, 3), np.uint8), "noise"), rng.normal(size=(192, 2))
    search = Search(lambda pixels: pixels.reshape(-1, 192) @ matrix, OPEN, images, rng.integers(0, 2, 96))
    assert search.best() == OPEN.default


@pytest.mark.parametrize(
    "stored", [{"lit": 1, "dim": 0}, {"1": "lit", "0": "dim"}, {"label2id": {"lit": 1, "dim": 0}}, ["dim", "lit"]]
)
def test_a_class_file_may_map_either_way(stored, levels, tmp_path):
    (path := tmp_path / "classes.json").write_text(json.dumps(stored))
    assert name_classes(path, load_dataset(levels), 2) == ("dim", "lit")


def test_a_class_file_that_counts_from_one_is_refused(levels, tmp_path):
    (path := tmp_path / "classes.json").write_text('{"dim": 1, "lit": 2}')
    with pytest.raises(VoltakitError, match="no name has the number 0"):
        name_classes(path, load_dataset(levels), 2)
