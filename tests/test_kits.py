"""Writing kits. `make test-kits` builds and runs them."""

import csv
import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from answers import assert_same, golden, parse
from PIL import Image

import voltakit
from voltakit.errors import VoltakitError
from voltakit.targets.kits import KITS, check_kit, write_kit


def kit_beside(model, name, folder, called=None):
    copy = folder / (called or model.name)
    shutil.copy(model, copy)
    return copy, write_kit(name, copy)


def run_python_kit(folder, *arguments):
    command = [sys.executable, "classify.py", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def predictions(model, inputs):
    return [vars(answer) for answer in voltakit.predict(model, inputs)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", KITS)
def test_golden_output_is_what_predict_says_of_the_golden_input(name, photo_onnx, photo_torchscript, tmp_path):
    model, written = kit_beside(photo_onnx if KITS[name].format == "onnx" else photo_torchscript, name, tmp_path)
    assert set(written) == set(tmp_path.glob("[!.]*")) - {model}
    assert_same(golden(tmp_path), predictions(model, tmp_path / "golden-input.png"), tolerance=1e-5)


def test_golden_picture_shows_a_wrong_decoding(photo_onnx, tmp_path):
    model, _ = kit_beside(photo_onnx, "python", tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "golden-input.png"))
    for wrong in (pixels[::-1], pixels[:, ::-1], pixels[..., ::-1], pixels.reshape(pixels.shape[1], -1, 3)):
        score = voltakit.Predictor(model)(wrong[None]).ood_score[0]
        assert score != pytest.approx(golden(tmp_path)[0]["ood_score"], abs=1e-3, rel=1e-3)


def test_table_kit_agrees_with_predict_on_the_same_rows(table_run, tmp_path):
    model = voltakit.export(table_run.run, kit="python", out=tmp_path / "plants.onnx").path
    rows = json.loads((tmp_path / "golden-input.json").read_text())
    assert_same(parse(run_python_kit(tmp_path, model, "golden-input.json").stdout), golden(tmp_path))

    rows = [{"extra": 1, "width": None, "soil": soil, "mass": 2.5, "height": 12} for soil in ("sand", "peat", None)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    with (tmp_path / "rows.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
    assert_same(parse(run_python_kit(tmp_path, model, "rows.json").stdout), predictions(model, tmp_path / "rows.csv"))

    (tmp_path / "rows.json").write_text('[{"height": 1}]')
    refused = run_python_kit(tmp_path, model, "rows.json")
    assert refused.returncode == 1
    assert refused.stderr.startswith("Error: rows.json: a row lacks the column 'mass'")


@pytest.mark.parametrize("called", ["my model.onnx", "-v$(touch x);'\"<é>#.onnx"])
def test_any_model_name_stays_text_in_the_readme(called, photo_onnx, tmp_path):
    model, _ = kit_beside(photo_onnx, "python", tmp_path, called)
    command = next(line for line in (tmp_path / "README.md").read_text().splitlines() if "classify.py" in line)
    assert (tmp_path / shlex.split(command)[2]).samefile(model)
    assert not shlex.split(command)[2].startswith("-")


def test_an_untouched_kit_follows_a_new_model(photo_onnx, table_onnx, tmp_path):
    kit_beside(photo_onnx, "node", tmp_path)
    kit_beside(table_onnx, "node", tmp_path, "other.onnx")
    assert "other.onnx golden-input.json" in (tmp_path / "README.md").read_text()
    assert set(golden(tmp_path)[0]["probabilities"]) == {"fern", "moss", "reed"}


@pytest.mark.parametrize("file", ["classify.py", "README.md", "golden-expected.jsonl"])
def test_an_edited_file_stops_the_export_before_anything_changes(file, photo_run, photo_onnx, tmp_path):
    model, _ = kit_beside(photo_onnx, "python", tmp_path)
    with (tmp_path / file).open("a") as stream:
        stream.write("# mine\n")
    before = contents(tmp_path)
    with pytest.raises(VoltakitError, match=f"edited '?{file}"):
        voltakit.export(photo_run.run, kit="python", out=model, keep=0.8)
    with pytest.raises(VoltakitError, match=file):
        write_kit("python", model)
    assert contents(tmp_path) == before


def test_a_project_of_the_users_or_another_kit_is_not_written_over(photo_onnx, tmp_path):
    (tmp_path / "package.json").write_text("{}")
    with pytest.raises(VoltakitError, match=r"package\.json"):
        check_kit("web", "onnx", False, tmp_path)
    kit_beside(photo_onnx, "python", tmp_path)
    with pytest.raises(VoltakitError, match="holds the python kit"):
        check_kit("cpp", "onnx", False, tmp_path)


@pytest.mark.parametrize(
    ("name", "format", "is_table", "batch", "cure"),
    [
        ("swift", "onnx", False, 1, "Choose from: python"),
        ("libtorch", "onnx", False, 1, "--format torchscript"),
        ("web", "torchscript", False, 1, "--format onnx"),
        ("cpp", "onnx", True, 1, "--kit python or node"),
        ("node", "onnx", False, 8, "--batch"),
    ],
)
def test_a_wrong_combination_is_refused_with_its_cure(name, format, is_table, batch, cure, tmp_path):
    with pytest.raises(VoltakitError, match=cure):
        check_kit(name, format, is_table, tmp_path / "new", batch)
