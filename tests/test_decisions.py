"""Accept, review or unknown, and costs: through `export`, `predict`, `bench` and `calibrate`."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from made_up import measurement, simulate
from samples import RELEASED, run_cli, write_table
from sklearn import metrics

import voltakit
from voltakit.evaluation.by_class import quality_by_class
from voltakit.evaluation.metrics import quality
from voltakit.evaluation.requirements import parse_requirement


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("fresh") / "plants.csv", rows=3000, seed=5)


def measured(model, data, **options):
    return voltakit.bench(model, data=data, seconds=0.02, batch_sizes=[1], **options).measurements[0]


def test_the_error_rate_and_the_costs_change_at_export_and_hold_on_new_rows(table_run, table_onnx, fresh, tmp_path):
    changed = voltakit.export(table_run.run, max_error=0.02, cost="moss=8", format="torchscript", out=tmp_path / "m.pt")
    usual, strict = measured(table_onnx, fresh), measured(changed.path, fresh, require="recall:moss>=0.9")
    assert 0.3 < strict.quality.accepted < usual.quality.accepted
    assert strict.quality.accepted_error <= 0.02
    assert usual.quality.accepted_error <= 0.05
    assert usual.quality.accepted == pytest.approx(table_run.automatic[0.05], abs=0.05)
    assert usual.classes["moss"].recall < strict.classes["moss"].recall
    scored = usual.scored
    assert strict.quality.cost < quality(scored.outputs, scored.labels, costs=changed.metadata.costs).cost
    np.testing.assert_allclose(strict.scored.outputs.probabilities, scored.outputs.probabilities, atol=1e-4)


def test_too_few_rows_accept_nothing_and_say_how_many_are_needed(table_run, fresh, tmp_path, caplog):
    path = voltakit.export(table_run.run, max_error=0.001, format="torchscript", out=tmp_path / "m.pt").path
    assert "No answer will be accepted. --max-error 0.001 needs at least 2302 distinct" in caplog.text
    assert not any(answer.is_accepted for answer in voltakit.predict(path, fresh))


def test_predict_gives_the_decision_in_every_form(table_onnx, table, tmp_path):
    answers = voltakit.predict(table_onnx, table)
    accepted = [answer.is_accepted for answer in answers]
    printed = run_cli("predict", table_onnx, table, "--json", "--csv", tmp_path / "out.csv").stdout
    assert [json.loads(line)["is_accepted"] for line in printed.splitlines()] == accepted
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as stream:
        assert [row["is_accepted"].lower() == "true" for row in csv.DictReader(stream)] == accepted
    lines = run_cli("predict", table_onnx, table).stdout.splitlines()
    assert [line.endswith("  accept") for line in lines] == accepted
    assert [line.endswith("  review") for line in lines] == [not (a.is_accepted or a.is_unknown) for a in answers]
    assert 0 < sum(accepted) < len(accepted)


def test_a_file_of_format_1_accepts_nothing_until_it_is_refitted(fresh, tmp_path):
    old, later = RELEASED / "volta" / "model.onnx", write_table(tmp_path / "later.csv", rows=2000, seed=6)
    before = voltakit.predict(old, fresh)
    assert not any(answer.is_accepted for answer in before)
    result = voltakit.calibrate(old, later, max_error=0.1, out=tmp_path / "new.onnx")
    assert [answer.label for answer in voltakit.predict(result.path, fresh)] == [answer.label for answer in before]
    found = measured(result.path, fresh).quality
    assert found.accepted > 0.4
    assert found.accepted_error <= 0.1
    again = voltakit.calibrate(result.path, later, cost={"moss": 5}, out=tmp_path / "again.onnx")
    assert (again.metadata.max_error, again.metadata.costs) == (0.1, [1, 5, 1])
    assert again.after.cost < again.before.cost


@pytest.mark.parametrize("name", ["model-int8.onnx", "wrapped.onnx"])
def test_a_refit_gives_a_photo_file_of_format_1_the_new_output(name, photos, tmp_path):
    old, classes = RELEASED / "photos" / name, voltakit.Predictor(RELEASED / "photos" / name).metadata.classes
    pixels = np.load(RELEASED / "photos" / "photos.npz")["images"] ^ 1
    labels = np.array(classes)[voltakit.Predictor(old)(pixels).label]
    new = voltakit.calibrate(old, (pixels, labels), max_error=0.2, out=tmp_path / "new.onnx").path
    assert voltakit.Predictor(new)(pixels).is_accepted.mean() > 0.5


def test_figures_for_each_class_are_scikit_learns():
    outputs, labels = simulate(4, 800)
    found = quality_by_class(outputs, labels, "abcd")
    wanted = metrics.precision_recall_fscore_support(labels, outputs.label)
    for number, name in enumerate("abcd"):
        one = found[name]
        assert (one.precision, one.recall, one.f1, one.rows) == pytest.approx([each[number] for each in wanted])
        area = metrics.average_precision_score(labels == number, outputs.probabilities[:, number])
        assert one.pr_auc == pytest.approx(area)
    assert [one.recall for one in found.values()] == sorted(wanted[1])
    whole = quality(outputs, labels, costs=[1, 2, 3, 4])
    assert whole.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, outputs.label))
    assert whole.cost == pytest.approx(np.mean((outputs.label != labels) * (labels + 1)))
    assert whole.accepted_error == pytest.approx(np.mean((outputs.label != labels)[outputs.is_accepted]))


def test_a_gate_names_a_class_or_takes_the_weakest():
    made = measurement()
    weakest, *_, best = made.classes
    between = (made.classes[weakest].recall + made.classes[best].recall) / 2
    texts = [f"recall:{best}>={between}", f"recall:{weakest}>={between}", f"recall>={between}"]
    assert [parse_requirement(text, []).check(made).passed for text in texts] == [True, False, False]
    with pytest.raises(voltakit.VoltakitError, match=r"names no class.*Choose from: a, b, c"):
        parse_requirement("recall:yes>=0.8", []).check_class(made.metadata.classes)
    with pytest.raises(voltakit.VoltakitError, match="allows for noise only in"):
        parse_requirement("ece<~0.02", [])


def test_a_gate_that_allows_for_noise_passes_honest_files_and_fails_others():
    rng, made = np.random.default_rng(0), measurement(rows=1000)
    made.metadata.calibration["rows"] = 999

    def passes(text, keep):
        met = []
        for rate in rng.binomial(1000, rng.beta(1000 * (1 - keep), 1000 * keep, 400)) / 1000:
            one = replace(made, quality=replace(made.quality, false_unknown=rate))
            met.append(parse_requirement(text, []).check(one).passed)
        return np.mean(met)

    assert 0.4 < passes("false_unknown<=0.05", 0.95) < 0.6
    assert passes("false_unknown<~0.05", 0.95) > 0.95
    assert passes("false_unknown<~0.05", 0.9) < 0.03
