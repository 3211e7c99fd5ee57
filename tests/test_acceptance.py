"""Accepting answers at a bounded error rate, costs, and rare classes: against SciPy and by simulation."""

import numpy as np
import pytest
from scipy import stats

from voltakit.calibration.acceptance import NOTHING, accept_threshold, units_for_errors, units_to_accept
from voltakit.calibration.costs import class_costs
from voltakit.calibration.evidence import Evidence, Readout
from voltakit.calibration.fitting import fit_calibration
from voltakit.calibration.policy import Policy
from voltakit.calibration.thresholds import UNBOUNDED, conformal_thresholds
from voltakit.errors import VoltakitError
from voltakit.model.decision import Decision


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3, 0.5])
def test_the_bound_is_the_binomials(rate):
    needed = units_for_errors(rate, 5000)
    errors = np.arange(len(needed))
    assert (stats.binom.cdf(errors, needed, rate) <= 0.1).all()
    assert (stats.binom.cdf(errors, needed - 1, rate) > 0.1).all()
    assert stats.binom.cdf(len(needed), 5000, rate) > 0.1
    assert needed[0] == units_to_accept(rate)


def error_above(threshold, overconfidence):
    """Of confidences drawn as 1 − u⁴ / 2, for a uniform u."""
    return overconfidence * min(1 - threshold, 0.5) / 5 if threshold <= 1 else 0


@pytest.mark.parametrize("overconfidence", [1, 1.6])
@pytest.mark.parametrize(("rows", "least_share"), [(200, 0.5), (2000, 0.85), (20_000, 0.95)])
def test_the_error_rate_is_seldom_passed_and_most_is_accepted(rows, least_share, overconfidence):
    rng, errors = np.random.default_rng(rows), []
    for _ in range(200):
        doubt = rng.random(rows) ** 4 / 2
        threshold = accept_threshold(1 - doubt, rng.random(rows) < overconfidence * doubt, np.ones(rows), 0.05)
        errors.append(error_above(threshold, overconfidence))
    assert np.mean(np.array(errors) > 0.05) <= 0.12
    assert np.mean((np.array(errors) / 0.05) ** 0.25) >= least_share  # of what the best threshold would accept


def test_a_few_sure_mistakes_do_not_stop_everything():
    doubt = np.sort(np.random.default_rng(0).random(3000) ** 4 / 2)
    wrong = np.random.default_rng(1).random(3000) < doubt
    wrong[:3] = True
    assert np.mean(1 - doubt >= accept_threshold(1 - doubt, wrong, np.ones(3000), 0.05)) > 0.7


def test_copies_count_once_and_ties_go_together():
    right = np.zeros(440, bool)
    assert accept_threshold(np.full(440, 0.99), right, np.full(440, 0.1), 0.05) == NOTHING
    assert accept_threshold(np.full(45, 0.99), right[:45], np.ones(45), 0.05) < 0.99
    assert accept_threshold(np.full(440, 0.99), np.arange(440) >= 400, np.ones(440), 0.05) == NOTHING
    assert accept_threshold(np.zeros(0), right[:0], np.zeros(0), 0.05) == NOTHING


def rare_yes(rows, rng):
    """One row in ten is a yes, and those also lie further out."""
    labels = (rng.random(rows) < 0.1).astype(int)
    sign = rng.normal(2 * labels, 1)
    logits = np.stack([0 * sign, 2 * sign - 2 + np.log(1 / 9)], 1)
    parts = (logits, np.zeros((rows, 3)), rng.normal(0.5 * sign, 0.7)[:, None], np.zeros(rows))
    return Readout(*(part.astype(np.float32) for part in parts)), labels


def answers(rows=4000, **options):
    rng, policy, tunes = np.random.default_rng(0), Policy(score="own", **options), np.arange(rows) % 2 == 0
    evidence = Evidence(*rare_yes(rows, rng), np.arange(rows), tunes, ~tunes, by_fold_heads=False)
    new, truth = rare_yes(40_000, rng)
    return fit_calibration(evidence, policy, Decision(policy).decide).answer(new), truth


def test_a_rare_class_is_covered_and_spared_by_default():
    (pooled, truth), (outputs, _) = answers(per_class=False), answers()
    yes = truth == 1
    assert pooled.prediction_set[yes, 1].mean() < 0.7 < 0.86 < outputs.prediction_set[yes, 1].mean()
    assert outputs.is_unknown[yes].mean() < 0.09 < 0.18 < pooled.is_unknown[yes].mean()
    assert outputs.is_unknown.mean() == pytest.approx(0.05, abs=0.012)


def test_costs_change_the_label_and_not_the_probabilities():
    (plain, truth), (costly, _) = answers(), answers(costs=(1.0, 10.0))
    np.testing.assert_array_equal(costly.probabilities, plain.probabilities)
    np.testing.assert_array_equal(costly.likeliest, plain.label)
    assert np.mean(costly.label == (10 * plain.probabilities[:, 1] > plain.probabilities[:, 0])) > 0.9999
    np.testing.assert_array_equal(costly.confidence, plain.probabilities[np.arange(len(truth)), costly.label])
    assert ((costly.label != truth) * (1 + 9 * truth)).mean() < 0.7 * ((plain.label != truth) * (1 + 9 * truth)).mean()
    for outputs in (plain, costly):
        assert outputs.is_accepted.mean() > 0.6
        assert (outputs.label != truth)[outputs.is_accepted].mean() < 0.05
        assert not (outputs.is_accepted & outputs.is_unknown).any()


def test_classes_too_rare_for_a_threshold_are_pooled():
    labels = np.repeat([0, 1, 2], [99, 5, 4])
    scores = np.linspace(0, 1, 108)[:, None].repeat(3, 1)
    assert conformal_thresholds(scores, labels, np.arange(108), 0.9, True).tolist() == pytest.approx([89 / 107, 1, 1])
    alone = conformal_thresholds(scores[:103], labels[:103], np.arange(103), 0.9, True)
    assert alone[1] == alone[2] == pytest.approx(102 / 107)
    assert (conformal_thresholds(scores[95:103], labels[95:103], np.arange(8), 0.9, True) == UNBOUNDED).all()


@pytest.mark.parametrize("draw", ["normal", "exponential", "lognormal"])
def test_on_a_dozen_rows_gross_outliers_are_unknown_and_the_promise_still_holds(draw):
    rng, policy, every, unknown = np.random.default_rng(0), Policy(score="own"), np.ones(12, bool), []

    def readout(scores):
        blank = np.zeros((len(scores), 3), np.float32)
        return Readout(blank, blank, scores[:, None].astype(np.float32), blank[:, 0])

    for _ in range(100):
        scores = getattr(rng, draw)(size=512)
        evidence = Evidence(readout(scores[:12]), np.arange(12) % 3, np.arange(12), every, every, False)
        calibration = fit_calibration(evidence, policy, Decision(policy).decide)
        unknown.append(calibration.answer(readout(np.append(scores[12:], 10 * scores[:12].max() + 5))).is_unknown)
    assert np.mean(np.array(unknown)[:, :-1]) < 0.05
    assert np.array(unknown)[:, -1].all()


def test_costs_are_read_by_class_name():
    classes = ("a=b", "no", "yes")
    assert class_costs(["yes=10", "a=b=0.5"], classes) == class_costs({"a=b": 0.5, "yes": 10}, classes) == (0.5, 1, 10)
    assert class_costs(None, classes) is None


@pytest.mark.parametrize(
    ("given", "message"),
    [(text, "such as yes=10") for text in ("yes", "yes=", "=3", "yes=0", "yes=-1", "yes=nan", "yes=inf", "yes=ten")]
    + [("maybe=2", "'maybe', which is no class.*'no', 'yes'"), (["yes=2", "yes=3"], "two costs")],
)
def test_bad_costs_are_refused(given, message):
    with pytest.raises(VoltakitError, match=message):
        class_costs(given, ("no", "yes"))
