"""Held out means held out."""

import numpy as np
import pytest

from voltakit.data.digests import digest_rows
from voltakit.data.splits import Role, find_identities, find_units, split_rows
from voltakit.errors import VoltakitError


@pytest.mark.parametrize("seed", range(30))
def test_duplicates_and_groups_stay_on_one_side_and_every_class_is_fitted(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([60, 700, 30_000]))
    labels = rng.choice(6, rows, p=[0.6, 0.3, 0.08, 0.018, 0.001, 0.001])
    identities = np.where(rng.random(rows) < 0.05, rng.integers(0, rows, rows), np.arange(rows))
    groups = rng.integers(0, rows, rows).astype(str) if seed % 2 else None
    split = split_rows(labels, find_units(identities, groups), None, seed)

    sides = split.roles.astype(int) * 100 + split.folds
    for together in (identities, groups if seed % 2 else identities):
        assert len(set(zip(together.tolist(), sides.tolist(), strict=True))) == len(set(together.tolist()))
    assert set(labels[split.rows(Role.FIT)]) == set(labels)
    assert not set(split.held_out()) & set(split.rows(Role.TEST))
    if split.fold_count:
        assert set(split.folds[split.rows(Role.FIT)]) == set(range(split.fold_count))
    else:
        assert min(len(split.rows(role)) for role in (Role.TUNE, Role.CALIBRATE)) > 800


def test_classes_keep_their_shares_and_seeds_differ():
    labels, units = np.repeat([0, 1, 2], [200, 100, 20]), np.arange(320)
    tests = [split_rows(labels, units, None, seed).rows(Role.TEST) for seed in (0, 0, 1)]
    assert np.bincount(labels[tests[0]]).tolist() == [30, 15, 3]
    assert tests[0].tolist() == tests[1].tolist() != tests[2].tolist()


def test_a_training_copy_of_a_test_row_is_not_trained_on(caplog):
    units, parts = np.array([*range(40), 0, 40]), np.array(["train"] * 40 + ["test"] * 2)
    split = split_rows(np.arange(42) % 2, units, parts, 0)
    assert split.rows(Role.UNUSED).tolist() == [0]
    assert split.rows(Role.TEST).tolist() == [40, 41]
    assert "Left 1 rows out" in caplog.text


def test_a_large_validation_part_tunes_and_calibrates():
    parts = np.repeat(["train", "val", "test"], [500, 2400, 100])
    split = split_rows(np.arange(3000) % 2, np.arange(3000), parts, 0)
    assert set(parts[split.held_out()]) == {"val"}
    assert len(split.rows(Role.TUNE)) == pytest.approx(1200, abs=2)


def test_too_few_groups_are_refused():
    with pytest.raises(VoltakitError, match="distinct rows or groups"):
        split_rows(np.arange(100) % 2, np.arange(100) % 4, None, 0)


def test_the_threshold_rows_hold_their_share_of_a_long_tail():
    labels = np.concatenate([np.zeros(8000, int), 1 + np.arange(4000) // 4])
    split = split_rows(labels, np.arange(len(labels)), None, 0)
    assert (labels[split.rows(Role.CALIBRATE)] > 0).mean() == pytest.approx(1 / 3, abs=0.05)


def test_groups_that_each_have_a_class_of_their_own_still_give_test_rows():
    sites = np.arange(2000) // 100
    labels = np.where(np.arange(2000) % 100 == 99, 2 + sites, np.arange(2000) % 2)
    assert len(split_rows(labels, sites, None, 0).rows(Role.TEST)) == 300


def test_copies_are_told_from_repeats_by_nature():
    rng = np.random.default_rng(0)
    oversampled, answers = np.repeat(rng.normal(size=(200, 3)), 12, 0), rng.integers(0, 2, (2400, 9)).astype(float)
    assert len(set(find_identities(digest_rows(oversampled), oversampled))) == 200
    assert len(set(find_identities(digest_rows(answers), answers))) == 2400
