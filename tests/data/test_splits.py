"""Held out means held out."""

import numpy as np
import pytest

from voltakit.data.digests import digest_rows, short_keys
from voltakit.data.splits import Role, split_rows
from voltakit.data.units import find_units, observations
from voltakit.errors import VoltakitError
from voltakit.run.planning import make_plan, open_sources


@pytest.mark.parametrize("seed", range(30))
def test_duplicates_and_groups_stay_on_one_side_and_every_class_is_fitted(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([60, 700, 30_000]))
    labels = rng.choice(6, rows, p=[0.6, 0.3, 0.08, 0.018, 0.001, 0.001])
    identities = np.where(rng.random(rows) < 0.05, rng.integers(0, rows, rows), np.arange(rows))
    groups = rng.integers(0, rows, rows).astype(str) if seed % 2 else None
    split = split_rows(labels, find_units(identities.astype(np.uint64), groups), None, seed)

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
    assert len(set(observations(short_keys(digest_rows(oversampled)), oversampled))) == 200
    assert len(set(observations(short_keys(digest_rows(answers)), answers))) == 2400


@pytest.mark.parametrize("rows", [1300, 30_000])
def test_a_row_keeps_its_role_when_others_come_and_go(rows):
    rng = np.random.default_rng(rows)
    labels, units = rng.integers(0, 5, 2 * rows), rng.integers(0, 2**63, 2 * rows).astype(np.uint64)
    later = rng.permutation(np.arange(rows // 20, rows + rows // 20))
    before, after = split_rows(labels[:rows], units[:rows], None, 0), split_rows(labels[later], units[later], None, 0)
    stayed = later < rows
    for role in np.unique(before.roles):
        assert (after.roles[stayed] == role)[before.roles[later[stayed]] == role].mean() > 0.93


def test_a_group_keeps_its_name_when_it_gains_rows_and_a_blank_is_no_group():
    keys, groups = np.arange(6, dtype=np.uint64), np.array(["ann", "", "ann", "", "bob", "ann"])
    units = find_units(keys, groups)
    assert [np.flatnonzero(units == unit).tolist() for unit in units[[0, 1, 3, 4]]] == [[0, 2, 5], [1], [3], [4]]
    assert find_units(keys[2:3], groups[2:3])[0] == units[0]


@pytest.mark.parametrize("blank", ["", "NA"])
def test_blank_group_cells_drop_no_training_row(tmp_path, blank):
    rng = np.random.default_rng(0)
    for name in ("train", "test"):
        (tmp_path / f"{name}.csv").write_text(
            "x,site,label\n" + "".join(f"{rng.random()},{blank},{n % 2}\n" for n in range(40))
        )
        np.savez(
            tmp_path / f"{name}.npz", features=rng.random((40, 2)), labels=np.arange(40) % 2, site=np.full(40, np.nan)
        )
    for suffix in ("csv", "npz"):
        plan = make_plan(open_sources(tmp_path / f"train.{suffix}", tmp_path / f"test.{suffix}", None, "site"), None, 0)
        assert len(plan.split.rows(Role.FIT)) == 40
