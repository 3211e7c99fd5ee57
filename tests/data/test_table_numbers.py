"""Training decides how a column's numbers are written, and no later file changes what a cell means."""

import msgspec
import numpy as np
import pytest
from table_making import COUNT, HEADER, ROWS, read, save, save_with

from voltakit.data.dataset import Column
from voltakit.errors import VoltakitError

WHOLE = np.random.default_rng(0).integers(1, 90, COUNT).tolist()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


def predicted(path, columns, *rows):
    save(path, [[column.name for column in columns], *rows], delimiter=";")
    return read(path, columns=columns).inputs.values.tolist()


def stored(dataset):
    return msgspec.json.decode(msgspec.json.encode(dataset.columns), type=tuple[Column, ...])


@pytest.mark.parametrize(
    ("form", "unit", "scale"),
    [
        ("{} kg", "kg", 1),
        ("{}KG", "kg", 1),
        ("{},5 °C", "°c", None),
        ("{} km/h", "km/h", 1),
        ("{} m2", "m2", 1),
        ("{} years", "year", 1),
        ("{} sq ft", "sq ft", 1),
        ("CHF {}", "chf", 1),
        ("£{}", "£", 1),
        ("{} %", "%", 100),
    ],
)
def test_numbers_with_one_unit_are_numbers(path, form, unit, scale):
    trained = read(save_with(path, "a", [form.format(number) for number in WHOLE]))
    expected = np.float32([number / scale if scale else number + 0.5 for number in WHOLE])
    assert (trained.columns[0].categories, trained.columns[0].unit) == (None, unit)
    np.testing.assert_array_equal(trained.inputs.values[:, 0], expected)
    np.testing.assert_array_equal(read(path, columns=stored(trained)).inputs.values[:, 0], expected)


@pytest.mark.parametrize("forms", [("{} kg", "{} lb"), ("{}g", "{}kg"), ("${}", "€{}"), ("{}%", "{}"), ("{}k", "{}")])
def test_mixed_units_are_refused(path, forms):
    save_with(path, "a", [forms[index % 2].format(number) for index, number in enumerate(WHOLE)])
    with pytest.raises(VoltakitError, match=r"mixes units.*--ignore"):
        read(path)
    assert len(read(path, ignore=("a",)).columns) == 2


def test_one_cell_in_another_unit_is_missing_and_reported(path, caplog):
    trained = read(save_with(path, "a", ["9 lb", *(f"{number} kg" for number in WHOLE)]))
    assert np.flatnonzero(np.isnan(trained.inputs.values[:, 0])).tolist() == [0]
    assert "'9 lb' in row 1" in caplog.text
    np.testing.assert_array_equal(read(path, columns=trained.columns).inputs.values, trained.inputs.values)


@pytest.mark.parametrize(
    "cells", [["6 months", "1 year", "2 years"], ["1st", "2nd", "3rd"], ["1A", "2A", "1B"], ["1", "3a", "4a"]]
)
def test_a_few_numbered_words_are_categories(path, cells):
    assert set(read(save_with(path, "a", cells)).columns[0].categories) == set(cells)


def test_the_unit_of_training_holds_at_prediction(path):
    kilos, share, plain = ((Column("a", decimal="point", unit=unit),) for unit in ("kg", "%", None))
    assert predicted(path, kilos, ["50 Kgs"], ["7"]) == [[50], [7]]
    assert predicted(path, share, ["50%"], ["0"]) == [[0.5], [0]]
    for columns, cell in [(kilos, "110 lb"), (share, "50"), (plain, "50%")]:
        with pytest.raises(VoltakitError, match=f"has '{cell}', and the model was trained on"):
            predicted(path, columns, [cell])


def test_the_decimal_mark_of_training_holds_for_a_single_row(path):
    rows = [
        [f"{size * 100:,.0f}".replace(",", "."), str(other).replace(".", ","), label] for size, other, label in ROWS
    ]
    trained = read(save(path, [HEADER, *rows], delimiter=";"))
    np.testing.assert_array_equal(read(path, columns=stored(trained)).inputs.values, trained.inputs.values)
    assert predicted(path, stored(trained), ["6.500", "1"]) == [[6500, 1]]
    points = read(save(path, [HEADER, *ROWS])).columns
    assert predicted(path, points, ["6.500", "1,250"]) == [[6.5, 1250]]


def test_a_file_that_proves_the_other_mark_is_read_by_it_or_refused(path):
    points, commas = ((Column("a", decimal=mark), Column("b", decimal=mark)) for mark in ("point", "comma"))
    assert predicted(path, points, ["12,5", "1"], ["1,250", "2"]) == [[12.5, 1], [1.25, 2]]
    assert predicted(path, commas, ["12.5", "1"], ["1.250", "2"]) == [[12.5, 1], [1.25, 2]]
    for columns, row in [(points, ["1,250", "0,5"]), (points, ["1.250", "0,5"]), (commas, ["6.500", "0.5"])]:
        with pytest.raises(VoltakitError, match=f"'{row[0]}' in column 'a'.*Training had decimal"):
            predicted(path, columns, row)


def test_a_model_of_format_1_still_goes_by_each_file(path):
    columns = msgspec.json.decode('[{"name": "a", "categories": null}, {"name": "b"}]', type=tuple[Column, ...])
    assert predicted(path, columns, ["6.500", "0,5"], ["50%", "1"]) == [[6500, 0.5], [0.5, 1]]
    assert predicted(path, columns, ["6.500", "1"]) == [[6.5, 1]]
