"""Which columns are left out, which are codes, and how the user overrules that."""

import logging
from datetime import date, timedelta

import numpy as np
import pytest
from table_making import COUNT, assert_clean, names, read, save, save_with

from voltakit.errors import VoltakitError

RNG = np.random.default_rng(1)
STEPS = np.arange(COUNT)
DAYS = [date(2023, 11, 1) + timedelta(int(day)) for day in RNG.integers(0, 300, COUNT)]
PEOPLE = ["Ann Lee", "José de Souza", "Li Wei", "O'Neil, Pat", "Mia J. Roth", "Tom Hay"]

LEFT_OUT = [
    ("who", [f"user{index}@mail.example" for index in range(9)]),
    ("route", ["post", "call", "fax", "Ann <ann@mail.example>"]),
    ("a", ["+44 20 7946 0958", "+1-212-555-0100"]),
    ("a", ["+442079460958", "+12125550100"]),
    ("a", ["(212) 555-0100", "212.555.0101"]),
    ("a", ["020 7946 0958", "07700 900123"]),
    ("Mobile No.", ["7700900123", "7700900456"]),
    ("a", ["12 High Street", "4b Mill Rd, Leeds"]),
    ("a", ["Hauptstraße 5", "Am Mühlweg 12a"]),
    ("billing_address", ["Rose Cottage, Bath", "Flat 2 The Mews", "PO Box 77"]),
    ("Surname", ["Lee", "Roth"]),
    ("customerName", PEOPLE[:2]),
    ("Name", PEOPLE),
    ("approved_by", PEOPLE),
    ("ip", ["192.0.2.17", "198.51.100.4"]),
    ("created_at", 1_700_000_000 + 1000 * STEPS),
    ("a", 1_700_000_000_000 + RNG.integers(0, 10**10, COUNT)),
    ("event_time", [1_700_000_000.25, 1_600_000_000.5, 0]),
    ("a", [f"{day:%Y%m%d}" for day in DAYS]),
    ("a", [f"{day:%Y%m%d}093000" for day in DAYS]),
    ("OrderDate", 45_000 + RNG.integers(0, 300, COUNT)),
    ("a", [f"{day:%Y-%m}" for day in DAYS]),
    ("No", 1001 + STEPS),
    ("a", 90_000 - STEPS),
    ("a", 5000 + RNG.integers(1, 5, COUNT).cumsum()),
    ("a", np.concatenate([700 + STEPS[::2], 700 + STEPS[1::2]])),
    ("a", [f"{1001 + step:,}.0" for step in STEPS]),
    ("a", np.concatenate([70 + STEPS[:60], 900_000 + STEPS[60:]])),
    ("Invoice No.", RNG.integers(100_000, 999_999, COUNT)),
    ("S.No", RNG.permutation(COUNT)),
    ("a", RNG.integers(10**15, 10**16, COUNT)),
]
KEPT = [
    ("contact", ["cellular", "telephone"]),
    ("address", ["U", "R"]),
    ("Street", ["Pave", "Grvl"]),
    ("product_name", ["Green Tea", "Red Wine", "Rye Bread", "Oat Milk", "Sea Salt"]),
    ("phone", ["yes", "no"]),
    ("version", ["10.0.1", "10.2.0"]),
    ("a", ["+1234567.25", "+7654321.50"]),
    ("a", np.sort(RNG.integers(20_000, 90_000, COUNT))),
    ("a", np.sort(RNG.integers(18, 90, COUNT))),
    ("a", np.sort(RNG.normal(size=COUNT))),
    ("year", 1900 + STEPS),
    ("NO", RNG.normal(40, 5, COUNT).round(1)),
    ("number_of_visits", RNG.permutation(COUNT)),
    ("time", RNG.integers(30_000, 50_000, COUNT)),
    ("a", RNG.integers(10**9, 2 * 10**9, COUNT)),
    ("revenue", RNG.integers(15 * 10**8, 16 * 10**8, COUNT)),
    ("drive", ["2 Wheel Drive", "4 Wheel Drive", "Tracks"]),
    ("red_blood_cell", RNG.integers(4_000_000, 6_000_000, COUNT)),
    ("savings_account", RNG.integers(0, 90_000, COUNT)),
    ("updated_price", RNG.integers(30_000, 50_000, COUNT)),
    ("Reynolds number", RNG.integers(2000, 12_000, COUNT)),
    ("days_since_update", RNG.integers(0, 900, COUNT)),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


def short(value):
    return value if isinstance(value, str) else str(value[0])


@pytest.mark.parametrize(("name", "cells"), LEFT_OUT, ids=short)
def test_personal_details_timestamps_and_serial_numbers_are_left_out_unless_used(path, caplog, name, cells):
    caplog.set_level(logging.INFO)
    assert_clean(read(save_with(path, name, cells)))
    assert f"Left out of a.csv: {name!r}" in caplog.text
    used = read(path, use=(name,))
    assert names(used)[0] == name
    assert not np.isnan(used.inputs.values).any()
    np.testing.assert_array_equal(read(path, columns=used.columns).inputs.values, used.inputs.values)


@pytest.mark.parametrize(("name", "cells"), KEPT, ids=short)
def test_real_measurements_stay_also_when_the_table_is_sorted_by_them(path, name, cells):
    column = read(save_with(path, name, cells)).columns[0]
    assert column.name == name
    assert (column.categories is None) == (not isinstance(cells, list) or name == "a")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("a", ["00501", "02134", "90210"]),
        ("Postal Code", ["10115", "20095", "80331"]),
        ("a", ["100000001", "100000002", "100000003"]),
        ("a", ["12345678901234567891", "12345678901234567892"]),
        ("account", ["0012345678", "0087654321"]),
        ("zip", ["02134-1234", "90210-0001"]),
    ],
)
def test_postcodes_and_account_numbers_are_categories(path, name, cells):
    dataset = read(save_with(path, name, cells))
    assert sorted(dataset.columns[0].categories) == cells
    assert len(set(dataset.inputs.values[:, 0])) == len(cells)


def test_ignore_leaves_a_column_out_and_both_options_check_their_names(path):
    assert_clean(read(save_with(path, "Weight", [3, 1, 4]), ignore=("weight",)))
    for options, cause in [
        ({"ignore": ("wieght",)}, "--ignore. Did you mean 'Weight'"),
        ({"use": ("wieght",)}, "--use. Did you mean 'Weight'"),
        ({"use": ("label",)}, "--use names 'label'"),
        ({"use": ("size",), "ignore": ("size",)}, "--use names 'size'"),
    ]:
        with pytest.raises(VoltakitError, match=cause):
            read(path, **options)
    with pytest.raises(VoltakitError, match="nothing to learn from 'a'"):
        read(save_with(path, "a", [f"k{step}x" for step in STEPS]), use=("a",))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT00:00:00Z", "%d/%m/%Y", "%m/%d/%y 00:00", "%d.%m.%Y", "%b %d, %Y"]
)
def test_a_used_date_is_days_since_1970(path, form):
    dataset = read(save_with(path, "day", [day.strftime(form) for day in DAYS]), use=("day",))
    assert dataset.inputs.values[:, 0].tolist() == [(day - date(1970, 1, 1)).days for day in DAYS]


def test_the_order_of_day_and_month_is_settled_in_training(path):
    columns = read(save_with(path, "day", ["13/01/1970", "02/01/1970"]), use=("day",)).columns[:1]
    assert read(save(path, [["day"], ["01/02/1970"], ["1970-01-03"]]), columns=columns).inputs.values.tolist() == [
        [31],
        [2],
    ]
    with pytest.raises(VoltakitError, match="training's order"):
        read(save(path, [["day"], ["01/02/1970"], ["01/25/1970"]]), columns=columns)
    with pytest.raises(VoltakitError, match="day or the month first"):
        read(save_with(path, "day", ["01/02/1970", "02/01/1970"]), use=("day",))


def test_rare_categories_are_pooled_and_only_a_new_table_is_warned_of(path, caplog):
    caplog.set_level(logging.INFO)
    towns = ["Bath"] * 5 + ["Hull"] * 4 + ["Wick"] + ["York"] * (COUNT - 10)
    trained = read(save_with(path, "town", towns))
    assert trained.columns[0].categories == ("Bath", "York")
    assert np.flatnonzero(np.isnan(trained.inputs.values[:, 0])).tolist() == [5, 6, 7, 8, 9]
    assert "fewer than 5 rows" in caplog.text
    caplog.clear()
    np.testing.assert_array_equal(read(path, columns=trained.columns).inputs.values, trained.inputs.values)
    assert not caplog.records
    read(save_with(path, "town", [*towns[:-1], "Ely"]), columns=trained.columns)
    assert "'Ely'" in caplog.text
