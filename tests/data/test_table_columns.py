"""Columns get the right type in training, and keep it at prediction."""

import csv
import logging

import numpy as np
import pytest

from voltakit.data.dataset import Column
from voltakit.data.load import load_dataset, load_inputs
from voltakit.errors import VoltakitError

NAN = np.nan
SCHEMA = (Column("Body mass"), Column("colour", ("2", "blue", "red")))


@pytest.fixture
def table(tmp_path):
    def write(**columns):
        with (path := tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([columns, *zip(*columns.values(), strict=True)])
        return path

    return write


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12,345,678", "1,234", "1,23,456"], [1234.5, 12345678, 1234, 123456]),
        (["1.234,5", "1.234", "0,076", "-"], [1234.5, 1234, 0.076, NAN]),
        (["1\u202f234,5", "−2,5", "1,5E+3", "3 €"], [1234.5, -2.5, 1500, 3]),
        (["$5.50", "-$3", "(7)", "1'000"], [5.5, -3, -7, 1000]),
        (["12%", "5.5 %", "１２%", "None"], [0.12, 0.055, 0.12, NAN]),
        (["1.234", "1e60", "-inf", " 7 "], [1.234, np.inf, -np.inf, 7]),
    ],
)
def test_numbers_are_read_as_people_write_them(table, caplog, cells, expected):
    values = load_dataset(table(a=cells, y="xzxz")).inputs.values
    np.testing.assert_array_equal(values[:, 0], np.array(expected, np.float32))
    assert not caplog.records


def test_other_columns_settle_an_ambiguous_number_or_it_is_refused(table, caplog):
    def first(**columns):
        return load_dataset(table(**columns, y="xz")).inputs.values[0, 0]

    assert first(a=["3.750", "9"], b=["1,5", "2"]) == 3750
    assert "thousands" in caplog.text
    assert first(a=["3,750", "9"], b=["1,5", "2"]) == 3.75
    assert first(a=["3,750", "9"], b=["1.5", "2"]) == 3750
    with pytest.raises(VoltakitError, match="'3,750' in column 'a'"):
        first(a=["3,750", "9"])


@pytest.mark.parametrize("word", ["tbd", "#DIV/0!", "1_0", "1,2,3", "$"])
def test_a_stray_word_is_missing_and_reported(table, caplog, word):
    dataset = load_dataset(table(a=[1.5, 2, word, 4], y="xzxz"))
    np.testing.assert_array_equal(dataset.inputs.values[:, 0], [1.5, 2, NAN, 4])
    assert f"{word!r} in row 3" in caplog.text


def test_a_regular_word_among_few_numbers_makes_categories_and_says_so(table, caplog):
    dataset = load_dataset(table(doors=["2", "4", "10", "5more"] * 5, y="xz" * 10))
    assert dataset.inputs.columns == (Column("doors", ("2", "4", "10", "5more"), pooled_share=0),)
    assert "'5more'" in caplog.text


def test_columns_that_cannot_teach_are_left_out_by_name(table, caplog):
    caplog.set_level(logging.INFO)
    rng = np.random.default_rng(0)
    useful = {"width": rng.permutation(30) * 7, "store_id": [3, 5] * 15, "paid": rng.normal(size=30)}
    useless = {
        "PassengerId": rng.permutation(30) + 500,
        "position": range(1, 31),
        "code": [f"K{row}x" for row in range(30)],
        "remark": [f"seen {row} times, twice by night" for row in range(30)],
        "joined": ["2024-03-01 10:00", "5 Jan 2024", "01.02.2024"] * 10,
        "fixed": [4] * 30,
        "blank": ["NA"] * 30,
    }
    dataset = load_dataset(table(**useless, **useful, y="xz" * 15))
    assert [column.name for column in dataset.inputs.columns] == list(useful)
    np.testing.assert_array_equal(dataset.inputs.values.T, np.array(list(useful.values()), np.float32))
    assert all(repr(name) in caplog.text for name in useless)
    with pytest.raises(VoltakitError, match="no column to learn from"):
        load_dataset(table(**useless, y="xz" * 15))


def test_past_the_category_limit_the_commonest_are_kept(table, caplog):
    towns = [f"t{number}" for number in range(1100)] * 5 + [f"t{number}" for number in range(100, 1100)]
    rows = load_dataset(table(town=towns, y="xz" * 3250)).inputs
    assert rows.columns[0].categories == tuple(towns[100:1100])
    assert np.isnan(rows.values).sum() == 500
    assert "1,100 categories" in caplog.text


def test_rows_without_a_label_go_and_the_rest_keep_their_numbers(table, caplog):
    dataset = load_dataset(table(a=[5, 6, 8, 9], site="ppqr", Kind=["x", " ", "X", ""]), label="kind", group="site")
    assert (dataset.label_column, dataset.inputs.columns) == ("Kind", (Column("a", decimal="point"),))
    assert (dataset.labels.tolist(), dataset.groups.tolist()) == (["x", "X"], ["p", "q"])
    assert dataset.inputs.numbers.tolist() == [1, 3]
    assert "2 rows" in caplog.text
    assert "'X', 'x'" in caplog.text


@pytest.mark.parametrize(
    ("columns", "label", "cause"),
    [
        ({"a": "12", "species": "xz"}, "speceis", "Did you mean 'species'"),
        ({"a": "12", "species": "xz"}, None, "--label.*'a', 'species'"),
        ({"y": "12", "class": "xz"}, None, "--label"),
        ({"a": "12", "y": ["", ""]}, None, "is empty"),
        ({"a": "12" * 20, "y": np.arange(40) / 7}, None, "continuous"),
        ({"a": "12" * 20, "y": np.arange(40) * 1375}, None, "continuous"),
        ({"a": "1" * 10_001, "y": [f"k{row}" for row in range(10_001)]}, None, "10,001 classes"),
    ],
)
def test_an_unusable_label_says_what_to_do(table, columns, label, cause):
    with pytest.raises(VoltakitError, match=cause):
        load_dataset(table(**columns), label=label)


@pytest.mark.parametrize("labels", [list(range(100)), [1, 1.5, 2, 2.5] * 25])
def test_numbered_classes_and_half_point_grades_are_classes(table, labels):
    assert load_dataset(table(a="12" * 50, y=labels)).labels.tolist() == list(map(str, labels))


def test_a_model_s_columns_are_matched_by_name_and_keep_their_type(table, caplog):
    path = table(label=["x", "", "", ""], COLOUR=["RED", "2.0", "green", "?"], body_mass=["1,5", "heavy", "", "4"])
    [rows] = load_inputs([path], SCHEMA)
    assert rows.columns == SCHEMA
    np.testing.assert_array_equal(rows.values, [[1.5, 2], [NAN, 0], [NAN, NAN], [4, NAN]])
    assert "'green'" in caplog.text
    assert "'heavy'" in caplog.text


def test_a_missing_column_is_named_with_its_close_match(table):
    with pytest.raises(VoltakitError, match=r"needs: 'colour'.*Did you mean 'color'"):
        load_inputs([table(body_mass="1", color="r")], SCHEMA)


@pytest.mark.parametrize("seed", range(4))
def test_any_rows_read_at_prediction_as_they_did_in_training(table, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "a": rng.normal(size=40) * 10.0 ** rng.integers(-9, 9, 40),
        "b": rng.choice(["1", "2", "3+", "None", "NA"], 40),
        "c": rng.choice(["0,5", "7", "", "-3,25"], 40),
        "y": rng.choice(["x", "z"], 40),
    }
    trained = load_dataset(table(**columns)).inputs
    chosen = rng.permutation(40)[: 1 + 3 * seed]
    path = table(**{name.upper(): columns[name][chosen] for name in rng.permutation(list(columns))})
    again = load_dataset(path, columns=trained.columns).inputs
    np.testing.assert_array_equal(again.values, trained.values[chosen])
    np.testing.assert_array_equal(again.digests(), trained.digests()[chosen])


def test_unlabelled_data_ignores_a_label_column_and_needs_none(table):
    for extra in ({}, {"Kind": ["x", ""]}):
        dataset = load_dataset(table(a=[3, 5], **extra), label="kind", labelled=False)
        assert (dataset.inputs.values.tolist(), dataset.labels) == ([[3], [5]], None)
