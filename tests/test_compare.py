"""`compare`: shared training, fair figures, resuming, and the recommendation."""

import csv
import json

import numpy as np
import pytest
from samples import run_cli, write_noise

import voltakit
from voltakit.evaluation.trials import Trial, best_on_validation
from voltakit.methods.softmax import Softmax
from voltakit.training import heads
from voltakit.training.experiment import Experiment
from voltakit.training.loop import Recipe

POST_HOC = ["softmax", "temperature", "energy", "mahalanobis", "conformal"]


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(
        heads, "TABLE_RECIPES", [Recipe((32,), epochs=1, noise=0.3, fewest_steps=60, learning_rate=0.01)]
    )
    monkeypatch.setattr("voltakit.data.splits.TEN_FOLDS_BELOW", 0)


def test_post_hoc_methods_share_one_network_and_are_all_scaled(table, monkeypatch):
    fits, fit = [], Softmax.fit
    monkeypatch.setattr(Softmax, "fit", lambda *arguments: fits.append(fit(*arguments)))
    result = voltakit.compare(table, label="kind", methods=POST_HOC, seeds=2, timing=False, shift="generated")
    assert len(fits) == 2 * (1 + 5)  # for each seed: the shipped head and the folds

    volta, softmax, temperature, *_ = result.methods
    assert [method.name for method in result.methods] == ["volta", *POST_HOC]
    assert softmax.figures["nll"] == softmax.figures["nll_raw"] == temperature.figures["nll_raw"]
    assert softmax.figures["nll_scaled"] == temperature.figures["nll"] != softmax.figures["nll"]
    assert softmax.tests["nll"].difference == pytest.approx(softmax.mean("nll") - volta.mean("nll"), abs=1e-5)
    assert softmax.tests["ece"].difference == pytest.approx(softmax.mean("ece") - volta.mean("ece"), abs=1e-5)
    noise = [point.quality.accuracy for point in volta.shift if point.kind == "noise"]
    assert noise[-1] < noise[0]


def test_an_interrupted_comparison_resumes_with_the_same_result(table, monkeypatch, empty_cache):
    def run():
        result = voltakit.compare(table, label="kind", methods="hyperbolic", seeds=2, timing=False)
        return [method.figures["nll"] for method in result.methods]

    wanted, calls, measure = run(), [], Experiment.measure

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(Experiment, "measure", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert run() == wanted
    assert len(calls) == 5
    assert not list((empty_cache / "voltakit-comparisons").iterdir())


@pytest.mark.parametrize(("gain", "tied"), [(0.002, ["volta"]), (0.2, [])])
def test_only_a_real_lead_on_validation_rows_counts(gain, tied):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.1, (2, 3, 300))
    losses = 1 + noise - noise.mean(2, keepdims=True) - np.array([0, gain])[:, None, None]
    trials = {
        name: [Trial({}, [], {"validation_nll": nll, "validation_units": np.arange(300)}) for nll in seeds]
        for name, seeds in zip(["volta", "other"], losses, strict=True)
    }
    assert best_on_validation(trials) == ("other", tied)


def test_the_command_writes_json_csv_and_a_page(photos, backbone, tmp_path):
    options = ["--backbone", backbone["backbone"], "--weights", backbone["weights"], "--method", "volta-plain"]
    options += ["--ood", write_noise(tmp_path / "noise", 20), "--csv", "out.csv", "--report", "out.html"]
    finished = run_cli("compare", photos, *options, "--seeds", "1", "--json", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    volta, plain = json.loads(finished.stdout)["methods"]
    assert volta["figures"]["auroc:noise"]["mean"] > max(0.95, plain["figures"]["auroc:noise"]["mean"])
    assert volta["cost"]["size_mb"] > plain["cost"]["size_mb"]
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert float(rows[1]["nll"]) == plain["figures"]["nll"]["mean"]
    assert "volta-plain" in (tmp_path / "out.html").read_text()
    assert finished.stderr.splitlines()[-1].startswith("Next: voltakit train")
