"""`bench` on real exported files."""

import csv
import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from PIL import Image
from samples import run_cli, write_noise, write_photos, write_table
from sklearn import metrics

import voltakit
from voltakit import VoltakitError
from voltakit.data.load import load_dataset
from voltakit.evaluation.results import FIGURE_NAMES, UnmetRequirementsError
from voltakit.run.folder import find_run

QUICK = {"seconds": 0.01, "batch_sizes": [1], "threads": [1]}
QUICKLY = ["--seconds", "0.01", "--batch-size", "1", "--threads", "1"]


def measure(model, **options):
    return voltakit.bench(model, **QUICK | options).measurements[0]


def run_plainly(model, files):
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    rows = [session.run(None, {"image": np.asarray(Image.open(file))[None]}) for file in files]
    columns = map(np.concatenate, zip(*rows, strict=True))
    return dict(zip((output.name for output in session.get_outputs()), columns, strict=True))


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """New photos, a few of them in the wrong folder so that there are mistakes to count."""
    folder = write_photos(tmp_path_factory.mktemp("fresh"), per_class=20, seed=1)
    for number in range(4):
        (folder / "red" / f"1-{number}.png").rename(folder / "blue" / f"red-{number}.png")
    return folder


@pytest.fixture(scope="module")
def strange(tmp_path_factory):
    """Noise, and some familiar photos so that detection is not perfect."""
    return write_photos(write_noise(tmp_path_factory.mktemp("ood") / "strange", 20), per_class=3, seed=2)


@pytest.fixture(scope="module")
def measured(photo_onnx, fresh, strange):
    return measure(photo_onnx, data=fresh, ood=strange, batch_sizes=[3])


@pytest.fixture
def stray_table_onnx(table_onnx, tmp_path, monkeypatch):
    """A file whose run is nowhere to be found."""
    monkeypatch.chdir(tmp_path)
    return shutil.copy(table_onnx, tmp_path / "stray.onnx")


def test_figures_match_scikit_learn_on_plain_onnxruntime_outputs(measured, photo_onnx, fresh, strange):
    files = sorted(fresh.rglob("*.png"))
    inside, outside = run_plainly(photo_onnx, files), run_plainly(photo_onnx, strange.rglob("*.png"))
    truth = np.array([measured.metadata.classes.index(file.parent.name) for file in files])
    right, confidence, probabilities = inside["label"] == truth, inside["confidence"], inside["probabilities"]
    bins = np.digitize(confidence, np.linspace(0, 1, 16)[1:-1])
    is_ood = np.repeat([0, 1], [len(truth), len(outside["label"])])
    scores = np.concatenate([inside["ood_score"], outside["ood_score"]])
    false, true, _ = metrics.roc_curve(1 - is_ood, -scores, drop_intermediate=False)
    expected = {
        "rows": 60,
        "accuracy": metrics.accuracy_score(truth, inside["label"]),
        "nll": metrics.log_loss(truth, probabilities),
        "brier": metrics.brier_score_loss(truth, probabilities, scale_by_half=False),
        "ece": sum((bins == b).mean() * abs((right - confidence)[bins == b].mean()) for b in set(bins)),
        "aurc": np.mean([1 - right[confidence >= least].mean() for least in confidence]),
        "coverage": inside["prediction_set"][np.arange(60), truth].mean(),
        "set_size": inside["prediction_set"].sum(1).mean(),
        "false_unknown": inside["is_unknown"].mean(),
        "auroc": metrics.roc_auc_score(is_ood, scores),
        "aupr": metrics.average_precision_score(is_ood, scores),
        "fpr95": false[np.argmax(true >= 0.95)],
        "caught": outside["is_unknown"].mean(),
    }
    assert 0.5 < expected["accuracy"] < 1
    assert {name: measured.figures()[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_batch_one_is_timed_first_on_an_input_of_the_data(measured):
    assert [(speed.batch_size, speed.threads) for speed in measured.speeds] == [(1, 1), (3, 1)]
    assert all(0 < speed.p50_ms <= speed.p95_ms <= speed.p99_ms for speed in measured.speeds)
    assert measured.input_shape == measured.scored.inputs.read(0).shape


def test_torchscript_gives_the_figures_of_onnx(measured, photo_torchscript, fresh, strange):
    scripted = measure(photo_torchscript, data=fresh, ood=strange)
    assert scripted.format == "torchscript"
    assert asdict(scripted.quality) == pytest.approx(asdict(measured.quality), abs=0.02)
    assert scripted.ood["strange"].auroc == pytest.approx(measured.ood["strange"].auroc, abs=0.01)


def test_defaults_are_the_newest_runs_exports_and_test_rows(table_onnx, tmp_path, monkeypatch):
    shutil.copytree(table_onnx.parent, tmp_path / "runs" / "copy")
    monkeypatch.chdir(tmp_path)
    found = measure(())
    assert found.quality.rows == pytest.approx(0.15 * 600, abs=3)
    assert found.data == "the run's test rows"
    assert found.agreement == 1
    assert set(found.figures()) | {"auroc", "aupr", "fpr95", "caught"} == set(FIGURE_NAMES)


def test_classes_are_matched_by_name_and_an_extra_one_is_unfamiliar(measured, photo_onnx, fresh, tmp_path, caplog):
    for name in ("green", "red"):
        shutil.copytree(fresh / name, tmp_path / name)
    write_noise(tmp_path / "moth", 7)
    found, whole = measure(photo_onnx, data=tmp_path), measured.scored
    kept = whole.labels != measured.metadata.classes.index("blue")
    assert found.quality.accuracy == (whole.outputs.label == whole.labels)[kept].mean() > 0.5
    assert (found.quality.rows, found.ood["other classes"].rows) == (36, 7)
    assert "'moth'" in caplog.text


def test_rows_that_were_trained_on_are_left_out(table_onnx, table, caplog):
    rows = find_run(table_onnx.parent).plan
    tested = rows.digests[rows.split.roles == rows.split.roles.max()]
    found = measure(table_onnx, data=table)
    assert set(found.scored.inputs.digests()) == set(tested)
    assert f"Left out {600 - len(tested)} rows" in caplog.text


def test_without_data_only_speed_is_measured_and_quality_gates_fail(stray_table_onnx, tmp_path):
    with pytest.raises(UnmetRequirementsError, match=r"accuracy>0 \(not measured\).*--data") as raised:
        measure(stray_table_onnx, require=["accuracy>0", "p50_ms>0"], report=tmp_path / "speed.html")
    assert [check.passed for check in raised.value.result.checks] == [False, True]
    assert "nothing is known of its answers" in (tmp_path / "speed.html").read_text()


def test_a_fixed_size_file_is_timed_at_that_shape_alone(photo_onnx, tmp_path, monkeypatch, caplog):
    metadata, model = voltakit.Predictor(photo_onnx).metadata, onnx.load(photo_onnx)
    fixed = replace(metadata, preprocessing=metadata.preprocessing | {"fixed_shape": [2, 40, 56, 3]})
    onnx.helper.set_model_props(model, {"voltakit": fixed.to_json()})
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (2, 40, 56, 3), strict=True):
        axis.dim_value = size
    onnx.save(model, tmp_path / "fixed.onnx")
    monkeypatch.chdir(tmp_path)
    found = measure("fixed.onnx", batch_sizes=[8])
    assert (found.input_shape, [speed.batch_size for speed in found.speeds]) == ((40, 56, 3), [2])
    assert "batches of 2 only" in caplog.text


def test_shift_is_measured_on_photos_without_the_unreadable(photo_onnx, tmp_path, caplog):
    (write_photos(tmp_path, per_class=2, seed=3) / "red" / "empty.png").touch()
    found = measure(photo_onnx, data=tmp_path, shift="generated", shift_rows=100)
    assert len({(point.kind, point.severity) for point in found.shift}) == 75
    assert all(point.generated and point.quality.rows == 6 for point in found.shift)
    assert caplog.text.count("empty.png") == 1


def test_json_holds_shift_and_gates_and_needs_no_torch(table_onnx, tmp_path):
    data = write_table(tmp_path / "new.csv", 300, seed=1)
    words = ["--data", data, "--shift", "generated", "--shift-rows", 250, "--require", "accuracy>=50%", "--json"]
    done = run_cli("bench", table_onnx, *words, *QUICKLY, python_options=["-X", "importtime"])
    assert done.returncode == 0
    assert not {"torch", "matplotlib"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    printed = json.loads(done.stdout)
    (result,), (check,) = printed["results"], printed["requirements"]

    model = voltakit.Predictor(table_onnx)
    rows = load_dataset(data, label="kind", columns=model.metadata.columns).inputs
    said = np.array(model.metadata.classes)[model(rows.values).label]
    truth = [row["kind"] for row in csv.DictReader(data.read_text().splitlines())]
    assert result["accuracy"] == check["value"] == metrics.accuracy_score(truth, said)
    mildest, *_, harshest = result["shift_by_severity"]
    by_kind = [point["quality"]["accuracy"] for point in result["shift"] if point["severity"] == 5]
    assert harshest["accuracy"] == pytest.approx(np.mean(by_kind))
    assert harshest["accuracy"] < mildest["accuracy"]


def test_a_failed_gate_prints_the_results_and_names_itself(table_onnx):
    gates = ["--require", "accuracy>0.3", "--require", "size_mb<0.0001"]
    done = run_cli("bench", table_onnx, *gates, "--shift", "generated", *QUICKLY)
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("ECE (noise floor)", "Generated shift", "FAILED"))
    assert done.stderr.startswith("Error: Not met: size_mb<0.0001 (")
    assert "accuracy" not in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": "acuracy>0.9"}, "Did you mean accuracy"),
        ({"shift": "generate"}, "--shift generated"),
        ({"shift": "generated", "shift_rows": 0}, "at least 1"),
        ({"report": "notes.txt"}, r"ends in \.html"),
        ({"examples": True}, "--report"),
        ({"seconds": 0}, "above 0"),
    ],
)
def test_bad_options_fail_before_the_file_runs(table_onnx, monkeypatch, options, message):
    monkeypatch.setattr(voltakit.Predictor, "_run", lambda *_: pytest.fail("the file ran"))
    with pytest.raises(VoltakitError, match=message):
        measure(table_onnx, **options)


@pytest.mark.parametrize("option", ["ood", "shift"])
def test_ood_and_shift_need_familiar_data(stray_table_onnx, table, option):
    with pytest.raises(VoltakitError, match=f"--{option} needs"):
        measure(stray_table_onnx, **{option: table if option == "ood" else "generated"})


def test_pictures_are_in_a_report_only_when_asked_for(photo_onnx, fresh, tmp_path):
    for examples in (False, True):
        found = measure(photo_onnx, data=fresh, report=tmp_path / "report.html", examples=examples)
        page = (tmp_path / "report.html").read_text()
        mistakes = round((1 - found.quality.accuracy) * found.quality.rows)
        assert page.count("data:image/jpeg") == examples * min(mistakes, 12)
        assert ("red-0.png" in page) == examples
        assert not any(str(folder) in page for folder in (fresh, photo_onnx.parent, tmp_path))


def test_an_export_that_another_run_replaced_is_not_measured_as_this_runs(table_run, photo_onnx, tmp_path, caplog):
    run = shutil.copytree(table_run.run, tmp_path / "run", ignore=shutil.ignore_patterns("model*", "exports.txt"))
    shutil.copy(photo_onnx, run / "model.onnx")
    (run / "exports.txt").write_text("model.onnx\n")
    with pytest.raises(voltakit.VoltakitError, match="None of the run's exports"):
        voltakit.bench(run)
    assert "a model of another run" in caplog.text
