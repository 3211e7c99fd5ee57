"""Which rows `bench` and a refit use: none that a file was fitted on, the same for every file, with today's labels."""

import json
import shutil

import numpy as np
import pytest
from samples import RELEASED, write_photos, write_table
from scipy import stats

import voltakit
from voltakit.data.load import load_dataset
from voltakit.data.splits import Role
from voltakit.evaluation import measuring
from voltakit.evaluation.latency import Speed
from voltakit.report.tables import print_bench
from voltakit.run.folder import Run


@pytest.fixture(autouse=True)
def away_from_runs_and_untimed(tmp_path, monkeypatch):
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a" / "b")
    monkeypatch.setattr(measuring, "time_in_new_process", lambda *_: Speed(1, 1, 5, 1, 1, 1, 1, 1, 1))


def measure(model, **options):
    return voltakit.bench(model, **options).measurements[0]


def copy_by_role(run, photos, target, *roles):
    plan, images = Run.open(run).plan, load_dataset(photos)
    for row in np.flatnonzero(np.isin(images.inputs.digests(), plan.digests[plan.split.rows(*roles)])):
        (target / images.labels[row]).mkdir(parents=True, exist_ok=True)
        shutil.copy(images.inputs.name(row), target / images.labels[row] / f"renamed-{row}.png")
    return target


def test_a_photo_file_leaves_out_the_same_rows_with_and_without_its_run(photo_run, photo_onnx, photos):
    beside, alone = (measure(path, data=photos) for path in (photo_onnx, shutil.copy(photo_onnx, "alone.onnx")))
    assert beside.quality == alone.quality
    assert alone.quality.rows == photo_run.rows["test"]
    assert (alone.left_out, alone.unchecked) == ({"it was fitted on them": photo_run.rows["fit"]}, None)


@pytest.mark.parametrize("file", ["photo_onnx", "photo_torchscript"])
def test_no_gate_passes_on_photos_that_were_trained_on(file, request, photo_run, photos, tmp_path):
    alone, trained = (
        shutil.copy(request.getfixturevalue(file), "."),
        copy_by_role(photo_run.run, photos, tmp_path / "t", Role.FIT),
    )
    with pytest.raises(voltakit.UnmetRequirementsError, match="on rows it was fitted on") as raised:
        measure(alone, data=trained, require=["accuracy>=0.5", "size_mb<100"])
    assert [check.passed for check in raised.value.result.checks] == [False, True]


def test_a_refit_and_a_second_one_keep_what_the_file_knew(photo_run, photo_onnx, photos, tmp_path):
    new = write_photos(tmp_path / "new", per_class=15, seed=4)
    first = voltakit.calibrate(shutil.copy(photo_onnx, "alone.onnx"), new, out="first.onnx")
    assert measure("first.onnx", data=photos).quality.rows == photo_run.rows["test"]
    assert measure("first.onnx", data=new).quality.rows == first.rows["test"]
    second = voltakit.calibrate("first.onnx", shutil.copytree(photos, new, dirs_exist_ok=True), out="second.onnx")
    assert second.rows["thresholds"] + second.rows["test"] == 45 + photo_run.rows["test"]


def test_a_table_file_knows_its_whole_table_however_it_is_saved_and_no_row_of_it(table_onnx, table, tmp_path, caplog):
    alone, (header, *lines) = shutil.copy(table_onnx, "alone.onnx"), table.read_text().splitlines()
    (tmp_path / "again.csv").write_text("\r\n".join([header, *reversed(lines)]).replace(",", ";"))
    with pytest.raises(voltakit.UnmetRequirementsError, match="fitted on"):
        measure(alone, data=tmp_path / "again.csv", require="accuracy>=0.5")
    with pytest.raises(voltakit.VoltakitError, match="fitted on this data"):
        voltakit.calibrate(alone, table, out="refitted.onnx")

    (tmp_path / "some.csv").write_text("\n".join([header, *lines[1:]]))
    assert measure(alone, data=tmp_path / "some.csv").quality.rows == 599
    assert "Could not check for rows that it was fitted on" in caplog.text
    fitted_on = voltakit.Predictor(alone).metadata.fitted_on
    assert (fitted_on.weights.count, fitted_on.constants) == (1, None)


def test_a_table_refitted_on_its_test_rows_passes_no_gate_on_them_and_is_not_refitted_on_others(
    table_run, table_onnx, table, tmp_path
):
    run = shutil.copytree(table_run.run, tmp_path / "runs" / "run")
    first = voltakit.calibrate(run / table_onnx.name, table, out=run / "first.onnx")
    with pytest.raises(voltakit.UnmetRequirementsError, match="fitted on"):
        measure(first.path, require="accuracy>=0.5")
    second = voltakit.calibrate(first.path, table, out=run / "second.onnx")
    assert second.rows["thresholds"] + second.rows["test"] == table_run.rows["test"]


def test_a_released_file_says_that_it_cannot_check_and_a_wrapped_one_keeps_its_fingerprints():
    folder = RELEASED / "photos"
    assert "no fingerprints" in measure(shutil.copy(folder / "model.onnx", "."), data=folder / "photos.npz").unchecked
    assert measure(folder / "model.onnx", data=folder / "photos.npz").quality.rows == 11
    wrapped = measure(folder / "wrapped.onnx", data=folder / "photos.npz")
    assert wrapped.left_out == {"it was fitted on them": wrapped.metadata.calibration["rows"]}


@pytest.mark.usefixtures("few_folds")
def test_files_side_by_side_are_scored_on_the_same_rows(table_onnx, table, tmp_path, capsys):
    header, *lines = table.read_text().splitlines()
    _, *new = write_table(tmp_path / "new.csv", 400, seed=2).read_text().splitlines()
    (tmp_path / "small.csv").write_text("\n".join([header, *new[:40]]))
    (tmp_path / "all.csv").write_text("\n".join([header, *lines[:200], *new]))
    small = voltakit.train(tmp_path / "small.csv", label="kind", method="temperature", out=tmp_path / "runs" / "small")
    other = voltakit.export(small.run, format="torchscript").path

    result = voltakit.bench([table_onnx, other], data=tmp_path / "all.csv", report=tmp_path / "report.html")
    first, second = result.measurements
    assert first.scored.inputs.numbers.tolist() == second.scored.inputs.numbers.tolist()
    assert (
        first.left_out["another file cannot be scored on them"]
        == second.left_out["it was fitted on them"]
        == small.rows["fit"]
    )
    assert second.left_out["another file cannot be scored on them"] == first.left_out["it was fitted on them"] > 150
    was, now = (each.scored.outputs.label == each.scored.labels for each in (first, second))
    fixed, broken = int((now & ~was).sum()), int((was & ~now).sum())
    assert (second.paired.fixed, second.paired.broken, first.paired) == (fixed, broken, None)
    assert 0 < fixed != broken
    assert second.paired.p == pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue)
    assert json.loads(json.dumps(result.to_dict()))["results"][1]["paired"]["fixed"] == fixed
    print_bench(result)
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "another file cannot be scored on them" in text
        assert second.paired.finding() in text


def test_runs_on_growing_data_are_compared_on_the_test_rows_that_they_share(table_onnx, table, tmp_path, few_folds):
    _, *new = write_table(tmp_path / "new.csv", 100, seed=2).read_text().splitlines()
    (tmp_path / "more.csv").write_text("\n".join([*table.read_text().splitlines(), "9,1,ash,0,fern", *new]))
    later = voltakit.export(voltakit.train(tmp_path / "more.csv", label="kind", out="later").run, format="torchscript")
    first, second = voltakit.bench([table_onnx, later.path]).measurements
    assert 80 <= first.quality.rows == second.quality.rows <= 91
    assert set(first.scored.inputs.numbers) == set(second.scored.inputs.numbers)


@pytest.fixture
def movable_run(table_run, table_onnx, table, tmp_path):
    """A copy of the run that reads its data from a table which the test may change."""
    run, data = shutil.copytree(table_run.run, tmp_path / "runs" / "run"), shutil.copy(table, tmp_path / "plants.csv")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"sources": [str(data)]}))
    return run / table_onnx.name, data


@pytest.mark.parametrize("reorder", [list, reversed])
def test_swapped_labels_are_noticed(movable_run, caplog, reorder):
    model, data = movable_run
    before = measure(model)
    header, *lines = data.read_text().replace("fern", "#").replace("moss", "fern").replace("#", "moss").splitlines()
    data.write_text("\n".join([header, *reorder(lines)]))
    after = measure(model)
    assert after.scored.labels.tolist() == np.array([1, 0, 2])[before.scored.labels].tolist()
    assert after.quality.accuracy < 0.5 < before.quality.accuracy
    assert "labels have changed since training" in caplog.text
    with pytest.raises(voltakit.VoltakitError, match="Train again"):
        voltakit.export(model.parent)


def test_a_renamed_class_keeps_its_rows(movable_run, caplog):
    model, data = movable_run
    before = measure(model).quality
    data.write_text(data.read_text().replace("fern", "bracken"))
    assert measure(model).quality == before
    assert "other names for 'fern'" in caplog.text
