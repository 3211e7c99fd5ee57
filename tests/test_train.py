"""Training, and the run folder that it leaves."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from samples import write_noise, write_photos, write_table

import voltakit
from voltakit.data.load import load_dataset
from voltakit.data.splits import Role, split_rows
from voltakit.methods.volta import Volta
from voltakit.run.folder import Run, find_run
from voltakit.run.plan import Plan
from voltakit.training.heads import choose_trainers, train_heads


def test_photos_are_learned_and_noise_is_unknown(photo_run, photo_onnx, tmp_path):
    assert photo_run.folds == 10
    familiar = voltakit.predict(photo_onnx, write_photos(tmp_path / "new", per_class=40, seed=7))
    assert np.mean([f"/{answer.label}/" in answer.input for answer in familiar]) > 0.9
    assert np.mean([answer.is_unknown for answer in familiar]) < 0.12
    assert (
        np.mean([answer.is_unknown for answer in voltakit.predict(photo_onnx, write_noise(tmp_path / "n", 20))]) > 0.9
    )


def test_a_cross_fitted_file_keeps_its_promises_on_new_rows(table_run, tmp_path):
    predictor = voltakit.Predictor(voltakit.export(table_run.run, coverage=0.98, out=tmp_path / "model.onnx").path)
    fresh = load_dataset(
        write_table(tmp_path / "new.csv", 5000, seed=9), label="kind", columns=predictor.metadata.columns
    )
    outputs, truth = predictor(fresh.inputs.values), np.searchsorted(predictor.metadata.classes, fresh.labels)
    assert 0.02 < outputs.is_unknown.mean() < 0.08
    assert (outputs.label == truth).mean() < 0.93  # so the label alone is far from the coverage
    assert outputs.prediction_set[np.arange(5000), truth].mean() == pytest.approx(0.98, abs=0.015)
    assert outputs.confidence.mean() == pytest.approx((outputs.label == truth).mean(), abs=0.04)


def test_the_same_seed_gives_the_same_model_and_a_new_run(photo_run, photos, backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    same, other = (voltakit.train(photos, **backbone, device="cpu", seed=seed) for seed in (0, 1))
    first, second, third = ((result.run / "heads.safetensors").read_bytes() for result in (photo_run, same, other))
    assert first == second != third
    assert same.extracted == other.extracted == 0
    assert find_run(None).folder == other.run != same.run
    with pytest.raises(voltakit.VoltakitError, match="never overwrites"):
        voltakit.train(photos, **backbone, out=same.run)


def test_a_run_holds_no_pickle(photo_run):
    assert {path.suffix for path in photo_run.run.iterdir() if not path.name.startswith("model")} <= {
        ".json",
        ".safetensors",
        ".txt",
    }


def test_messy_folders_are_reported_and_never_inflate_the_test(backbone, tmp_path, caplog, few_folds):
    data = tmp_path / "data"
    write_photos(data / "train", per_class=25)
    write_photos(data / "Test", per_class=4, seed=1)
    shutil.rmtree(data / "Test" / "blue")
    write_noise(data / "Test" / "moth", 2)
    Image.open(data / "Test" / "red" / "1-0.png").save(data / "train" / "red" / "leak.bmp")
    shutil.copy(data / "train" / "red" / "0-1.png", data / "train" / "green" / "twin.png")
    (data / "train" / "blue" / "0-0.png").write_bytes((data / "train" / "blue" / "0-0.png").read_bytes()[:200])
    (data / "train" / "blue" / "empty.jpg").touch()
    (data / "train" / "blue" / "text.jpg").write_text("hello")

    result = voltakit.train(data, **backbone, out=tmp_path / "run")
    for named in ("0-0.png", "empty.jpg", "text.jpg", "3 unreadable", "moth", "twin.png", "copy of a held-out row"):
        assert named in caplog.text
    assert result.classes == ("blue", "green", "red")
    assert (result.rows["fit"], result.rows["unused"], result.rows["test"]) == (75, 1, 8)
    assert result.test.accuracy >= 7 / 8

    for number in range(5):
        (data / "train" / "red" / f"{number}.jpg").touch()
    with pytest.raises(voltakit.VoltakitError, match="unreadable, more than 5%"):
        voltakit.train(data, **backbone, out=tmp_path / "other")


def test_rows_of_a_group_stay_together(table, tmp_path, few_folds):
    header, *lines = table.read_text().splitlines()
    (tmp_path / "g.csv").write_text(
        "\n".join([f"{header},plot", *(f"{line},p{n % 30}" for n, line in enumerate(lines))])
    )
    split = Run.open(
        voltakit.train(tmp_path / "g.csv", label="kind", group="plot", out=tmp_path / "run").run
    ).plan.split
    assert len(split.rows(Role.TEST))
    assert all(len({*zip(split.roles[n::30], split.folds[n::30], strict=True)}) == 1 for n in range(30))


def test_a_wide_array_of_features_with_a_rare_class(tmp_path, few_folds, caplog):
    rng = np.random.default_rng(0)
    labels = np.array([0, 1] * 60 + [2])
    features = np.maximum(0, rng.normal(size=(121, 200)) + rng.normal(size=(3, 200))[labels])
    np.savez(tmp_path / "features.npz", features=features, labels=labels)
    caplog.set_level("INFO", "voltakit")
    result = voltakit.train(tmp_path / "features.npz", out=tmp_path / "run")
    assert result.test.accuracy == 1
    assert "so these are pooled: '2'" in caplog.text


def test_one_class_is_refused(tmp_path):
    (tmp_path / "one.csv").write_text("size,label\n" + "".join(f"{n % 7}.5,a\n" for n in range(30)))
    with pytest.raises(voltakit.VoltakitError, match="at least one other"):
        voltakit.train(tmp_path / "one.csv", out=tmp_path / "run")


@pytest.mark.parametrize("name", ["run.json", "rows.safetensors", "heads.safetensors"])
def test_a_truncated_run_says_so(table_run, tmp_path, name):
    run = shutil.copytree(table_run.run, tmp_path / "run")
    (run / name).write_bytes((run / name).read_bytes()[:300])
    with pytest.raises(voltakit.VoltakitError, match="damaged"):
        voltakit.export(run)


def test_a_newer_run_asks_for_an_upgrade(table_run, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(voltakit.VoltakitError, match="Upgrade"):
        Run.open(tmp_path)


def test_a_run_can_go_into_the_empty_working_folder(table, tmp_path, monkeypatch, few_folds):
    monkeypatch.chdir(tmp_path)
    voltakit.train(table, label="kind", out=".")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["heads.safetensors", "rows.safetensors", "run.json"]


def test_test_labels_spelled_otherwise_and_many_infinities_are_refused(table, tmp_path):
    header, *lines = write_table(tmp_path / "test.csv", 50, seed=3).read_text().splitlines()
    (tmp_path / "test.csv").write_text("\n".join([header, *(f"{line}s" for line in lines)]))
    with pytest.raises(voltakit.VoltakitError, match="Spell them alike"):
        voltakit.train(table, test=tmp_path / "test.csv", label="kind", out=tmp_path / "run")
    np.savez(tmp_path / "ratios.npz", features=np.array([[1, 2], [3, np.inf]] * 20), labels=np.arange(40) % 2)
    with pytest.raises(voltakit.VoltakitError, match="infinite"):
        voltakit.train(tmp_path / "ratios.npz", out=tmp_path / "run")


def test_classes_that_differ_faintly_in_degree_are_not_drowned_by_the_training_noise():
    """As a backbone's features of near-identical photos: most are dead, and the rest tell one quantity."""
    rng, labels = np.random.default_rng(0), np.arange(9500) % 8
    features = np.zeros((len(labels), 128), np.float32)
    features[:, :4] = (labels + rng.uniform(0, 0.5, len(labels)))[:, None]
    units = np.arange(len(labels))
    plan = Plan(tuple("abcdefgh"), None, None, labels, units, split_rows(labels, units, None, 0), features=features)
    (head,) = train_heads(Volta, choose_trainers(plan, Volta, 0, torch.device("cpu")), joined=False)
    held_out = plan.evidence([head.read])
    assert (held_out.readout.logits.argmax(1) == held_out.labels).mean() > 0.95
