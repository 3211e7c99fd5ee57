"""`--unknown`, and the score's weights for near neighbours."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import photo, write_noise, write_photos

import voltakit
from voltakit.data.splits import Role, Split
from voltakit.methods.volta import Volta
from voltakit.run.plan import Plan
from voltakit.training import neighbours
from voltakit.training.heads import EMBEDDING_RECIPES, make_trainers


def rows(count, seed, kind=None):
    """Two classes in 12 columns. A look-alike is a little off in three columns, and a stranger far off in six."""
    rng = np.random.default_rng(seed)
    values, labels = rng.normal(size=(count, 12)).astype(np.float32), rng.integers(0, 2, count)
    values[:, 0] += 4 * labels
    values[:, 1:4] += 1.6 * (kind == "alike")
    values[:, 6:] *= 1 + 3 * (kind == "stranger")
    return values, labels


def unknown_shares(run):
    model = voltakit.export(run, format="torchscript").path
    kinds = (None, "alike", "stranger")
    return [np.mean([each.is_unknown for each in voltakit.predict(model, rows(2000, 9, kind)[0])]) for kind in kinds]


@pytest.mark.parametrize("method", ["volta", "temperature"])
def test_examples_catch_their_kind_and_the_promise_holds(method, tmp_path, small_heads):
    data, examples = rows(1200, 0), rows(40, 1, "alike")[0]
    plain = voltakit.train(data, method=method, out=tmp_path / "plain")
    shown = voltakit.train(data, method=method, unknown=examples, out=tmp_path / "shown")
    (_, alike_before, stranger_before), (familiar, alike, stranger) = map(unknown_shares, (plain.run, shown.run))
    assert shown.classes == plain.classes
    assert shown.test.accuracy == plain.test.accuracy
    assert familiar == pytest.approx(0.05, abs=0.025)
    assert alike > max(0.65, alike_before + 0.25)
    assert stranger > stranger_before - 0.05
    assert shown.catch.caught == pytest.approx(alike, abs=0.15)  # two deviations of 40 examples


def test_the_printed_catch_is_chance_where_the_examples_are_like_any_row(tmp_path, small_heads):
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(330, 200)).astype(np.float32), rng.integers(0, 2, 300)
    result = voltakit.train((values[:300], labels), unknown=values[300:].repeat(3, 0), out=tmp_path / "run")
    assert result.catch.examples == 30
    assert result.catch.caught < 0.2  # a score that had seen them, or their copies, would catch all


def test_photos_of_two_unwanted_kinds_reach_the_onnx_file(photos, photo_onnx, backbone, tmp_path, small_heads):
    rng = np.random.default_rng(0)

    def between(colour, count):
        return np.stack([photo(colour, rng)[:36, :36] for _ in range(count)])

    olive, purple = (130, 130, 40), (130, 50, 140)
    result = voltakit.train(photos, **backbone, unknown=[between(olive, 15), between(purple, 15)], out=tmp_path / "run")
    model = voltakit.Predictor(voltakit.export(result.run).path)
    assert result.catch.caught > result.catch.caught_before + 0.15
    for fresh in (between(olive, 200), between(purple, 200)):
        assert model(fresh).is_unknown.mean() > voltakit.Predictor(photo_onnx)(fresh).is_unknown.mean() + 0.1


def test_examples_that_are_labelled_too_or_of_another_kind_are_refused(photos, table, backbone, tmp_path):
    with pytest.raises(voltakit.VoltakitError, match="are in the labelled data too"):
        voltakit.train(photos, **backbone, unknown=photos / "red", out=tmp_path / "run")
    with pytest.raises(voltakit.VoltakitError, match="takes a table"):
        voltakit.train(table, label="kind", unknown=photos, out=tmp_path / "run")


def test_a_dozen_photos_still_call_noise_unknown(backbone, tmp_path, small_heads):
    result = voltakit.train(write_photos(tmp_path / "photos", per_class=6), **backbone, out=tmp_path / "run")
    model = voltakit.export(result.run, format="torchscript").path
    noise, fresh = write_noise(tmp_path / "noise", 30), write_photos(tmp_path / "fresh", per_class=30, seed=1)
    assert np.mean([each.is_unknown for each in voltakit.predict(model, noise)]) > 0.6
    assert np.mean([each.is_unknown for each in voltakit.predict(model, fresh)]) <= 0.1


@pytest.mark.parametrize(
    ("usual", "outliers_are_far", "bold_pays"),
    [((0, 1, 0, 0), True, False), ((1, -1, 0, 0), True, True), ((1, -1, 0, 0), False, False)],
)
def test_bold_weights_are_taken_only_where_they_catch_more_at_no_cost(usual, outliers_are_far, bold_pays, monkeypatch):
    """The classes lie so far apart that the distance alone catches each."""
    monkeypatch.setattr(neighbours, "signal_shares", lambda rows, directions: usual)
    rng, labels = np.random.default_rng(0), np.arange(600) % 4
    features = (rng.normal(3, 0.3, (600, 64)) + np.eye(4)[labels].repeat(16, 1)).astype(np.float32)
    split = Split(np.full(600, Role.FIT), np.full(600, -1))
    plan = Plan(
        tuple("abcd"), None, np.zeros(600, "S16"), labels, np.arange(600, dtype=np.uint64), split, features=features
    )
    (trainer,) = make_trainers(plan, replace(EMBEDDING_RECIPES[0], hidden=(64,)), 0, torch.device("cpu"))
    outliers = rng.normal(3, 3, (30, 64)).astype(np.float32) if outliers_are_far else features
    assert neighbours.choose_shares(Volta, trainer, plan, True, lambda: outliers) == (
        neighbours.BOLD_SHARES if bold_pays else usual
    )
    assert neighbours.choose_shares(Volta, trainer, plan, False, lambda: outliers) == usual
