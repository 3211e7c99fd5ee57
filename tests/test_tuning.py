"""`train --tune` from end to end, on a tiny backbone with random weights."""

import logging

import h5py
import numpy as np
import pytest
import torch
from samples import BOLD_RATES, run_cli, torchrun, write_stripes

import voltakit
from voltakit.data.splits import Role
from voltakit.model.backbones import load_backbone
from voltakit.run.folder import Run
from voltakit.tuning import loop, recipe, stage


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("stripes") / "stripes.npz", 400)


@pytest.fixture(autouse=True)
def quickly(monkeypatch, small_heads):
    for name, rate in BOLD_RATES.items():
        monkeypatch.setattr(recipe.Recipe, name, rate)
    monkeypatch.setattr("voltakit.data.splits.WITHHELD_FOLDS", 2)


@pytest.fixture
def tune(backbone, tmp_path):
    def call(data, name="run", **options):
        usual = {"tune": True, "teacher": "none", "epochs": 15, "device": "cpu", "out": tmp_path / name}
        return voltakit.train(data, **backbone | usual | options)

    return call


@pytest.fixture
def teacher(backbone, monkeypatch):
    """The same network at a larger side, which is then leaned on whether or not it is better."""
    module, choose = load_backbone(backbone["backbone"].replace("32", "40"), backbone["weights"]), recipe.choose_recipe

    def leaning(read, taught, labels, *others):
        return choose(read, np.eye(labels.max() + 1, dtype=np.float32)[labels], labels, *others)

    monkeypatch.setattr(stage, "load_backbone", lambda *_, **__: module)
    monkeypatch.setattr(stage, "choose_recipe", leaning)
    return "any"


def keep_whatever_comes(monkeypatch):
    scores = iter([(0.0, 1.0), (0.0, 0.0)] * 9)
    monkeypatch.setattr(stage, "_validate", lambda *_: next(scores))


def weights(result):
    return [(result.run / name).read_bytes() for name in ("backbone.safetensors", "heads.safetensors")]


def test_tuning_learns_what_the_frozen_backbone_cannot_and_leaves_nothing_in_the_cache(
    stripes, tune, backbone, tmp_path, empty_cache
):
    frozen = voltakit.train(stripes, **backbone, device="cpu", out=tmp_path / "frozen")
    cached = {file for file in empty_cache.rglob("*") if file.is_file()}
    result = tune(stripes, epochs=25)
    assert result.tuning.kept
    # Not as the run's test rows: many stripes look like copies of these, and would be left out of training.
    fresh = np.load(write_stripes(tmp_path / "fresh.npz", 500, seed=1))
    answers = voltakit.Predictor(voltakit.export(result.run).path)(fresh["images"])
    assert np.mean(answers.label == fresh["labels"]) > max(0.85, frozen.test.accuracy + 0.1)
    assert {file for file in empty_cache.rglob("*") if file.is_file()} == cached


def test_random_labels_give_chance_and_the_promised_coverage(tune, teacher, tmp_path, monkeypatch):
    """Each photo has a mirrored copy, and the unlabelled photos include all the labelled ones."""
    rng = np.random.default_rng(0)

    def blobs(count):
        coarse = torch.from_numpy(rng.uniform(0, 255, (count, 3, 6, 6)))
        return torch.nn.functional.interpolate(coarse, 32, mode="bilinear").permute(0, 2, 3, 1).byte().numpy()

    photos, labels, others = blobs(300), np.tile(rng.integers(0, 3, 300), 2), blobs(50)
    photos = np.concatenate([photos, photos[:, :, ::-1]])
    lessons, teach = [], stage.teach
    monkeypatch.setattr(stage, "teach", lambda *given: (lessons.append(given[1]), teach(*given)))
    monkeypatch.setattr("voltakit.data.splits.WITHHELD_UNITS", (100, 100))
    keep_whatever_comes(monkeypatch)
    result = tune((photos, labels), teacher=teacher, epochs=10, unlabelled=np.concatenate([others, photos]))

    plan, (seen,) = Run.open(result.run).plan, lessons
    held = np.isin(plan.units, plan.units[np.append(plan.split.held_out(), plan.split.rows(Role.TEST))])
    assert len(np.unique(plan.units)) <= 305
    assert not np.isin(plan.digests[held], seen.squares.digests).any()
    assert len(seen.squares) - len(seen.labels) == pytest.approx(len(others) + (~held).sum(), abs=10)
    exported = voltakit.export(result.run, format="torchscript")
    assert exported.metadata.figures["accuracy"] < 1 / 3 + 0.15  # three deviations of 100 units
    assert result.test.accuracy < 1 / 3 + 0.21  # and of 45
    fresh = (blobs(600), rng.integers(0, 3, 600))
    quality = voltakit.bench(exported.path, data=fresh, seconds=0.05).measurements[0].quality
    assert quality.coverage > 0.84
    assert quality.false_unknown < 0.1


def test_a_tuning_that_does_harm_is_not_kept(photos, backbone, tune, monkeypatch, tmp_path):
    def wreck(student, *_):
        list(student.embedder.backbone.network.parameters())[-2].data.fill_(torch.nan)

    monkeypatch.setattr(stage, "teach", wreck)
    result = tune(photos)
    assert not result.tuning.kept
    assert weights(result) == weights(voltakit.train(photos, **backbone, device="cpu", out=tmp_path / "frozen"))


def test_an_interrupted_tuning_goes_on_to_the_same_model_from_a_spool_too(
    stripes, tune, teacher, empty_cache, monkeypatch, caplog
):
    keep_whatever_comes(monkeypatch)
    whole = tune(stripes, "whole", teacher=teacher, epochs=3)
    views = sum(len(h5py.File(shard)["digests"]) for shard in empty_cache.rglob("*.h5")) - 400
    assert views == 3 * whole.tuning.recipe.photos
    shards, batch, steps = set(empty_cache.rglob("*.h5")), loop.Lessons.batch, []

    def batch_or_stop(self, step, *others):
        steps.append(step)
        if steps == list(range(8)):
            raise KeyboardInterrupt
        return batch(self, step, *others)

    monkeypatch.setattr(loop.Lessons, "batch", batch_or_stop)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("voltakit.storage.spool.MOST_BYTES_IN_MEMORY", 500_000)
    caplog.set_level(logging.INFO, "voltakit")
    with pytest.raises(KeyboardInterrupt):
        tune(stripes, "resumed", teacher=teacher, epochs=3)
    assert weights(tune(stripes, "resumed", teacher=teacher, epochs=3)) == weights(whole)
    assert steps[8:] == list(range(7, whole.tuning.recipe.steps))
    assert "Going on from an interrupted tuning" in caplog.text
    assert set(empty_cache.rglob("*.h5")) == shards  # the teacher was not asked again
    assert not list(empty_cache.rglob("*.checkpoint"))


# Each rank says what it tuned on, and what its weights came to.
SCRIPT = f"""
import sys
import voltakit
from voltakit.data import splits
from voltakit.tuning import recipe, stage

for name, rate in {BOLD_RATES}.items():
    setattr(recipe.Recipe, name, rate)

def teach_and_tell(student, lessons, checkpoint, teach=stage.teach):
    teach(student, lessons, checkpoint)
    sys.stdout.write(f"{{len(lessons.labels)}} {{student.embedder.backbone.digest}}\\n")

stage.teach, splits.WITHHELD_FOLDS, (data, backbone, weights, out) = teach_and_tell, 2, sys.argv[1:]
voltakit.train(data, backbone=backbone, weights=weights, tune=True, teacher="none", epochs=25, device="cpu", out=out)
"""


def test_two_ranks_share_the_photos_and_end_with_one_model(stripes, backbone, tmp_path):
    finished = torchrun(SCRIPT, tmp_path, stripes, backbone["backbone"], backbone["weights"], tmp_path / "run")
    assert finished.returncode == 0, finished.stderr
    shares, digests = zip(*map(str.split, finished.stdout.splitlines()), strict=True)
    run = Run.open(tmp_path / "run")
    assert (len(shares), len(set(digests))) == (2, 1)
    assert sum(map(int, shares)) == len(run.plan.split.rows(Role.FIT)) - len(run.plan.split.held_out())
    assert run.record.backbone.tuned
    assert run.record.test["accuracy"] > 0.8


def test_the_command_reports_in_plain_lines(stripes, backbone, tmp_path):
    options = ["--backbone", backbone["backbone"], "--weights", backbone["weights"], "--out", tmp_path / "run"]
    finished = run_cli("train", stripes, *options, "--tune", "--teacher", "none", "--epochs", 8, "--device", "cpu")
    assert finished.stderr.count("% done, about") == 9, finished.stderr
    assert "The tuned backbone is kept." in finished.stderr
    assert not set("\x1b\r") & set(finished.stderr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": False}, "Add --tune"),
        ({"epochs": 0}, "--epochs must be from 1"),
        ({"unlabelled": "digits"}, "Only a teacher"),
        ({"teacher": "nobody"}, "The teacher cannot be used. 'nobody' is neither"),
        ({"teacher": "large"}, "Cannot load the weights for vit_base_patch14_dinov2.*--teacher none"),
        ({"teacher": "large", "unlabelled": {"height": [1.0, 2.0]}}, "--unlabelled takes photos"),
    ],
)
def test_bad_options_are_refused_before_any_work(stripes, tune, empty_cache, options, message, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(voltakit.VoltakitError, match=message):
        tune(stripes, **options)
    assert not list(empty_cache.rglob("*.h5"))


def test_a_table_has_no_backbone_to_tune(table, tmp_path):
    with pytest.raises(voltakit.VoltakitError, match="a table has none"):
        voltakit.train(table, label="kind", tune=True, out=tmp_path / "run")
