"""Metrics and paired tests, against known values, scikit-learn and SciPy."""

import numpy as np
import pytest
from made_up import simulate
from scipy import stats
from sklearn import metrics as reference

from voltakit.evaluation import metrics, statistics


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_confidence_of_one_is_in_the_last_bin(kind):
    assert metrics.ece(np.array([0.92, 1.0], kind), np.array([True, False]), bins=10) == pytest.approx(0.46)


def test_the_floor_is_the_ece_of_redrawn_correctness():
    rng = np.random.default_rng(0)
    confidence = rng.beta(6, 1, 400)
    redrawn = [metrics.ece(confidence, rng.random(400) < confidence) for _ in range(1500)]
    assert metrics.calibrated_eces(confidence).mean() == pytest.approx(np.mean(redrawn), rel=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_ood_figures_match_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    inside, outside = (np.sort(rng.normal(mean, 1, rng.integers(5, 300)).round(1)) for mean in (0, 1))
    truth, scores = [0] * len(inside) + [1] * len(outside), np.concatenate([inside, outside])
    area = reference.roc_auc_score(truth, scores)
    assert metrics.auroc(inside, outside) == pytest.approx(area)
    assert metrics.auroc(inside * 1000 + 500, outside * 1000 + 500) == pytest.approx(area)
    assert metrics.aupr(inside, outside) == pytest.approx(reference.average_precision_score(truth, scores))
    assert [terms.mean() for terms in statistics.auroc_terms(inside, outside)] == pytest.approx([area, area])


def test_tied_scores_give_one_half():
    assert metrics.auroc(np.ones(7), np.ones(3)) == 0.5


def test_fpr95_takes_familiar_input_as_positive():
    assert metrics.fpr95(np.arange(1.0, 101), np.array([50.5] * 10 + [200.0] * 90)) == pytest.approx(0.10)


def test_risk_by_coverage_shares_errors_among_ties():
    confidence, correct = np.array([0.6, 0.9, 0.8, 0.8]), np.array([False, True, False, True])
    np.testing.assert_allclose(metrics.risk_by_coverage(confidence, correct), [0, 0.25, 1 / 3, 0.5])


def test_the_interval_is_wilsons():
    wanted = stats.binomtest(17, 20).proportion_ci(method="wilson")
    assert metrics.wilson_interval(0.85, 20) == pytest.approx(wanted, abs=1e-4)


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def drawn(values):
    return statistics.resample([[statistics.mean_terms(seed)] for seed in values])


def test_paired_tests_match_scipy_over_rows_and_over_seeds():
    rng = np.random.default_rng(0)
    base = rng.random((3, 800)) + 1
    other = base + rng.normal(0.01, 0.2, base.shape)
    one_seed = statistics.paired_test(drawn(other[:1]), drawn(base[:1]))
    wanted = stats.ttest_rel(other[0], base[0]).confidence_interval()
    assert (one_seed.low, one_seed.high) == pytest.approx(wanted, abs=0.001)
    by_seeds = stats.ttest_rel(other.mean(1), base.mean(1)).pvalue
    assert statistics.paired_test(drawn(other), drawn(base)).p_seeds == pytest.approx(by_seeds, rel=1e-2)


def test_equal_methods_are_seldom_told_apart():
    rng = np.random.default_rng(0)
    pairs = rng.random((200, 2, 3, 100)) + 0.05 * rng.random((200, 2, 3, 1))
    assert np.mean([statistics.paired_test(drawn(a), drawn(b)).p < 0.05 for a, b in pairs]) <= 0.05


def test_ece_terms_add_up_to_the_ece():
    rng = np.random.default_rng(0)
    confidence, correct = rng.random(500), rng.random(500) < 0.5
    found = statistics.resample([[statistics.ece_terms(confidence, correct)]])[0, 0, 0]
    assert found == pytest.approx(metrics.ece(confidence, correct), rel=1e-4)


@pytest.mark.parametrize(("fixed", "broken"), [(0, 0), (0, 7), (12, 5), (9, 9), (2100, 1950)])
def test_the_sign_test_is_scipys_binomial_test_and_counts_copies_once(fixed, broken):
    gains = np.repeat([1, -1, 0], [fixed, broken, 30])
    wanted = stats.binomtest(fixed, fixed + broken).pvalue if fixed + broken else 1
    units = np.arange(len(gains))
    assert metrics.sign_test(gains, units) == pytest.approx(wanted)
    assert metrics.sign_test(gains.repeat(3), units.repeat(3)) == pytest.approx(wanted)


def test_copies_narrow_no_interval_and_lower_no_noise_floor():
    outputs, labels = simulate(4, 300)
    units = np.arange(300).repeat(3)
    once, thrice = metrics.quality(outputs, labels), metrics.quality(outputs.take(units), labels[units], units)
    assert thrice.independent_rows == once.independent_rows == 300
    assert thrice.ece_floor == pytest.approx(once.ece_floor, rel=0.1)
    terms = statistics.mean_terms(outputs.confidence)
    np.testing.assert_allclose(statistics.by_unit(terms[units], units), terms, rtol=1e-6)
