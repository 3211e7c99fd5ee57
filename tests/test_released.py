"""What users stored with a released version must keep opening. Never regenerate these files: add a folder.

`format-1` was written by commit f2645a4. It holds a small run on `samples.write_table(rows=120)` for each network, and
`photos`: a cross-fitted run on made-up images with a tiny backbone, its exports, and a wrapped file. Each `then.json`
is what they answered at that commit.
"""

import json
import shutil

import numpy as np
import pytest
from answers import assert_same
from samples import RELEASED, write_table

import voltakit
from voltakit.run.folder import Run
from voltakit.training.classifiers import load_classifier

PHOTOS = RELEASED / "photos"
THEN = json.loads((PHOTOS / "then.json").read_text())


def answers(model, inputs=PHOTOS / "new.npz"):
    return [vars(answer) for answer in voltakit.predict(model, inputs)]


@pytest.fixture
def photo_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PHOTOS, tmp_path / "run"))  # it names its data by a relative path
    return tmp_path / "run"


@pytest.mark.parametrize("folder", sorted(set(RELEASED.glob("*/")) - {PHOTOS}), ids=lambda folder: folder.name)
def test_a_released_run_still_gives_its_logits(folder):
    then = json.loads((folder / "then.json").read_text())
    readout = load_classifier(Run.open(folder)).heads[0].read(np.array(then["rows"], np.float32))
    np.testing.assert_allclose(readout.logits, then["logits"], atol=1e-4)
    np.testing.assert_allclose(readout.signals, then["signals"], rtol=1e-3, atol=1e-4)


def test_a_released_run_exports_what_its_released_file_says(tmp_path):
    run, data = shutil.copytree(RELEASED / "volta", tmp_path / "run"), write_table(tmp_path / "plants.csv", rows=120)
    assert_same(
        answers(voltakit.export(run, data=data).path, data),
        answers(RELEASED / "volta" / "model.onnx", data),
        accepts=False,
    )


@pytest.mark.parametrize("name", THEN)
def test_a_released_photo_file_answers_as_it_did(name):
    assert_same(answers(PHOTOS / name), THEN[name], accepts=False)


@pytest.mark.parametrize("options", [{}, {"fixed_size": "40x64"}, {"format": "torchscript"}], ids=str)
def test_a_released_photo_run_keeps_its_crop_and_its_folds(photo_run, options):
    path = voltakit.export(photo_run, **options).path
    assert_same(answers(path), THEN[path.name], accepts=False)
