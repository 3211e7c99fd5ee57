"""Ordinary rows and columns that only resemble what the reader skips, leaves out or refuses."""

import numpy as np
import pandas as pd
import pytest

from voltakit.data.dataset import Column
from voltakit.data.load import load_dataset
from voltakit.data.splits import Role
from voltakit.run.planning import make_plan, open_sources

RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"size": RNG.normal(50, 10, 300).round(4), "label": RNG.choice(["a", "b"], 300)})


def saved(table, folder, name="rows.csv"):
    table.to_csv(folder / name, index=False)
    return folder / name


@pytest.mark.parametrize(
    ("last", "rows"), [(["Total", BASE["size"].sum(), ""], 300), (["Total shoulder", 50, "a"], 301)]
)
def test_a_category_that_starts_with_total_is_no_subtotal(tmp_path, last, rows):
    table = pd.concat([pd.Series(["Total hip", "Total knee", "Scope"] * 100, name="kind"), BASE], axis=1)
    table.loc[300] = last
    assert len(load_dataset(saved(table, tmp_path), labelled=False)) == rows


@pytest.mark.parametrize("word", ["SD", "Average", "Total"])
def test_a_table_in_memory_gets_an_answer_for_every_row(word):
    table = pd.DataFrame({"state": ["NY"] * 299 + [word], "size": BASE["size"]})
    assert len(load_dataset(table, columns=(Column("size"),), labelled=False)) == 300
    assert len(load_dataset((table, BASE["label"]))) == 300


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("z_acc", 0, 50),
        ("savings_account", 1000, 9999),
        ("followers_num", 10_000, 99_999),
        ("timestamp_diff", 1, 900),
        ("has_timestamp", 0, 2),
    ],
)
def test_a_measurement_stays_a_number_whatever_its_name_resembles(tmp_path, name, low, high):
    table = BASE.assign(**{name: np.random.default_rng(1).integers(low, high, 300)})
    column = load_dataset(saved(table, tmp_path)).columns[-1]
    assert (column.name, column.categories) == (name, None)


def test_seats_are_no_measurements_and_late_phone_numbers_are_left_out(tmp_path):
    seats = [f"{1 + number % 5}{'ABCDEF'[number % 6]}" for number in range(300)]
    table = BASE.assign(seat=seats, phone=[""] * 250 + [f"+44 20 7946 095{number % 5}" for number in range(50)])
    size, seat = load_dataset(saved(table, tmp_path)).columns
    assert (size.name, len(seat.categories)) == ("size", 30)


def test_a_stored_float_never_passes_for_thousands():
    read = load_dataset({"x": [1.125, "NA"]}, columns=(Column("x", decimal="comma"),), labelled=False)
    assert read.inputs.values[0, 0] == 1.125


def test_a_group_is_one_however_its_number_is_written(tmp_path):
    training, test = BASE.assign(patient=np.arange(300) % 30), BASE[:2].assign(size=[1.5, 2.5], patient=[17.0, np.nan])
    sources = open_sources(saved(training, tmp_path), saved(test, tmp_path, "test.csv"), None, "patient")
    assert len(make_plan(sources, None, 0).split.rows(Role.UNUSED)) == 10
