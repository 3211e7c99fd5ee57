"""The small install of docs/devices.md, and the oldest ONNX Runtime of docs/embedding.md, in clean environments."""

import json
import re
import shlex
import shutil
import sys

import pytest
from answers import assert_same, decisions, golden, parse
from installed import INT8, REPOSITORY, commands_in, run, shell
from samples import write_photos, write_table

import voltakit

DEVICES, EMBEDDING = REPOSITORY / "docs/devices.md", REPOSITORY / "docs/embedding.md"


@pytest.fixture(scope="module")
def device(tmp_path_factory, wheel):
    """The page's install, with the wheel for the clone, and the oldest ONNX Runtime that it allows."""
    folder, install = tmp_path_factory.mktemp("device"), "\n".join(commands_in(DEVICES)[0])
    install = install.replace("--no-deps .", f"--no-deps {shlex.quote(str(wheel))}")
    shell([install.replace("onnxruntime>=", "onnxruntime==")], folder)
    installed = json.loads(run(folder / "device/bin/pip", "list", "--format", "json"))
    assert not {"torch", "timm", "scipy", "onnx"} & {package["name"] for package in installed}
    return folder


def test_a_device_predicts_and_benches_photos_without_torch(device, export_kit, predictions):
    model = shutil.copy(export_kit("python"), device / "model.onnx")
    photos = write_photos(device / "photos", per_class=10, seed=1)
    shutil.rmtree(photos / "green")  # this model knows it by another name
    predict, bench = commands_in(DEVICES)[1]
    assert_same(parse(shell([predict], device)), predictions(model, photos))
    assert_same_accuracy(shell([bench], device), model, photos)


def test_a_device_predicts_and_benches_a_table_with_the_extra_packages(device, export_kit, predictions):
    extras = re.search(r"Tables in CSV.*`(.+)`", DEVICES.read_text())[1]
    run(device / "device/bin/pip", "install", *extras.split())
    model = shutil.copy(export_kit("python", table=True), device / "table.onnx")
    rows, command = write_table(device / "rows.csv", rows=50, seed=1), device / "device/bin/voltakit"
    assert_same(parse(run(command, "predict", model, rows, "--json", cwd=device)), predictions(model, rows))
    assert_same_accuracy(run(command, "bench", model, "--data", rows, "--json", cwd=device), model, rows)


def assert_same_accuracy(printed, model, data):
    in_full = voltakit.bench(model, data=data, seconds=0.05).to_dict()
    found, wanted = (result["results"][0]["accuracy"] for result in (json.loads(printed), in_full))
    assert found == wanted


@pytest.fixture(scope="module")
def classify_in_oldest(tmp_path_factory):
    version = re.search(r"loads in ONNX Runtime (\d+\.\d+) and later", EMBEDDING.read_text())[1]
    folder = tmp_path_factory.mktemp("oldest")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", f"onnxruntime=={version}", "Pillow")

    def answers(model):
        [golden_input] = model.parent.glob("golden-input.*")
        return parse(run(folder / "bin/python", model.with_name("classify.py"), model, golden_input))

    return answers


@pytest.mark.parametrize("is_table", [False, True])
def test_the_oldest_runtime_gives_the_golden_output(is_table, export_kit, classify_in_oldest):
    model = export_kit("python", table=is_table)
    assert_same(classify_in_oldest(model), golden(model.parent))


def test_the_oldest_runtime_gives_the_golden_decisions_at_int8(export_kit, classify_in_oldest):
    model = export_kit("python", *INT8)
    assert decisions(classify_in_oldest(model)) == decisions(golden(model.parent))
