"""Temperatures and thresholds, against SciPy and by simulation."""

import numpy as np
import pytest
from scipy import optimize, special

from voltakit.calibration.evidence import Evidence, Readout
from voltakit.calibration.fitting import fit_calibration
from voltakit.calibration.policy import Policy
from voltakit.calibration.temperature import fit_temperature
from voltakit.calibration.thresholds import UNBOUNDED, conformal_quantile, conformal_thresholds, units_needed
from voltakit.model.decision import Decision


def draw_labels(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


def nll(logits, labels):
    return -special.log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()


@pytest.mark.parametrize("temperature", [0.05, 1.0, 3.0])
def test_the_temperature_that_drew_the_labels_is_recovered(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 10))
    labels = draw_labels(logits / temperature, rng)
    assert fit_temperature(logits, labels).temperature == pytest.approx(temperature, rel=0.06)


@pytest.mark.parametrize("seed", range(20))
def test_the_nll_is_scipys_minimum_and_no_worse_than_unscaled(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rng.integers(300, 2000), rng.integers(2, 30))) * 2
    labels = draw_labels(logits, rng)
    logits = logits * 10 ** rng.uniform(-2, 2) + rng.normal(0, 50)
    best = optimize.minimize_scalar(lambda log: nll(logits / np.exp(log), labels), bounds=(-8, 8))
    reached = nll(logits / fit_temperature(logits, labels).temperature, labels)
    assert reached == pytest.approx(best.fun, abs=1e-5)
    assert reached <= nll(logits, labels) + 1e-6


def test_twenty_right_answers_do_not_give_certainty():
    labels = np.arange(20) % 3
    logits = 8.0 * np.eye(3)[labels]
    confidence = special.softmax(logits / fit_temperature(logits, labels).temperature, 1).max(1)
    np.testing.assert_allclose(confidence, 21 / 22, atol=0.002)


def test_useless_logits_give_nearly_even_odds():
    rng = np.random.default_rng(0)
    logits, labels = 20 * rng.normal(size=(3000, 4)), rng.integers(0, 4, 3000)
    assert special.softmax(logits / fit_temperature(logits, labels).temperature, 1).max() < 0.3


def test_slopes_are_recovered_from_many_rows_and_held_back_on_few():
    rng = np.random.default_rng(0)
    logits, cues = 3 * rng.normal(size=(30_000, 5)), rng.normal(5, 2, size=(30_000, 2))
    labels = draw_labels(logits / (1.5 * np.exp(0.2 * (cues[:, :1] - 5))), rng)
    many, few = fit_temperature(logits, labels, cues), fit_temperature(logits[:30], labels[:30], cues[:30])
    assert many.temperature == pytest.approx(1.5, rel=0.03)
    np.testing.assert_allclose(many.slopes, [0.2, 0], atol=0.01)
    assert np.abs(few.slopes).max() < 0.06


def test_the_conformal_rank():
    assert conformal_quantile(np.arange(99.0, 0, -1), 0.9) == 90
    assert conformal_quantile(np.arange(1.0, 100), 0.07) == 7
    assert conformal_quantile(np.arange(18.0), 0.95) == UNBOUNDED
    assert conformal_quantile(np.arange(19.0), 0.95) == 18
    assert conformal_quantile(np.arange(1.0, 100), 0.9, margin=1 / 100) == 91
    assert conformal_quantile(np.arange(19.0), 0.95, margin=1 / 20) == 18
    assert (units_needed(0.95), units_needed(0.9)) == (19, 9)


@pytest.mark.parametrize("rows", [19, 50, 1000])
def test_a_new_score_stays_under_the_threshold_as_promised(rows):
    # Of uniform scores, the share under a threshold is the threshold.
    kept = np.mean([conformal_quantile(scores, 0.95) for scores in np.random.default_rng(0).random((4000, rows))])
    assert 0.948 <= kept <= 0.952 + 1 / (rows + 1)


def test_sets_cover_new_rows_where_few_rows_fitted_both_temperature_and_threshold():
    rng, policy = np.random.default_rng(0), Policy(score="top-probability")

    def sample(rows):
        logits = rng.normal(size=(rows, 5))
        parts = (3 * logits, rng.normal(size=(rows, 3)), np.zeros((rows, 1)), np.zeros(rows))
        return Readout(*(part.astype(np.float32) for part in parts)), draw_labels(logits, rng)

    (new, truth), every, covered = sample(4000), np.ones(29, bool), []
    for _ in range(400):
        evidence = Evidence(*sample(29), np.arange(29), every, every, by_fold_heads=False)
        sets = fit_calibration(evidence, policy, Decision(policy).decide).answer(new).prediction_set
        covered.append(sets[np.arange(4000), truth].mean())
    assert 0.9 <= np.mean(covered) <= 0.94


def test_per_class_thresholds_cover_a_rare_hard_class():
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.05).astype(int)
    scores = rng.random((20_000, 2)) * [0.5, 1]
    assert conformal_thresholds(scores, labels, np.arange(20_000), 0.9, per_class=False)[1] < 0.5
    np.testing.assert_allclose(
        conformal_thresholds(scores, labels, np.arange(20_000), 0.9, per_class=True), [0.45, 0.9], atol=0.02
    )


@pytest.mark.parametrize("misleading", [False, True])
def test_many_rows_reach_scipys_minimum_whatever_the_first_sample_says(misleading):
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(20_001, 100))
    labels = draw_labels(logits / 2, rng)
    if misleading:
        labels[::10] = logits[::10].argmax(1)
    best = optimize.minimize_scalar(lambda log: nll(logits / np.exp(log), labels), bounds=(-2, 2))
    assert nll(logits / fit_temperature(logits, labels).temperature, labels) == pytest.approx(best.fun, abs=1e-6)


def test_the_promise_holds_for_a_new_group_however_many_copies_the_old_ones_have():
    """Easy inputs have the most copies here, so counting rows would set the threshold far too low."""
    kept = []
    for scores in np.random.default_rng(0).random((1500, 20)):
        units = np.repeat(np.arange(20), np.where(scores < 0.5, 9, 1))
        kept.append([conformal_quantile(scores[units], 0.9, given) for given in (units, None)])
    by_unit, by_row = np.mean(kept, 0)
    assert by_row < 0.6
    assert by_unit == pytest.approx(19 / 21, abs=0.005)
    assert conformal_quantile(np.arange(18.0).repeat(3), 0.95, np.arange(18).repeat(3)) == UNBOUNDED


def test_copies_weighed_as_one_give_the_temperature_of_the_originals():
    rng = np.random.default_rng(0)
    logits, copies = 3 * rng.normal(size=(60, 4)), rng.integers(1, 30, 60)
    labels, rows = draw_labels(logits / 2, rng), np.repeat(np.arange(60), copies)
    once, weighed = fit_temperature(logits, labels), fit_temperature(logits[rows], labels[rows], None, 1 / copies[rows])
    assert weighed.temperature == pytest.approx(once.temperature, rel=1e-3)
    assert fit_temperature(logits[rows], labels[rows]).temperature != pytest.approx(once.temperature, rel=1e-2)
