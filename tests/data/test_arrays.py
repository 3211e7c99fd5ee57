"""Arrays in memory, and .npz files under other libraries' names."""

import numpy as np
import pytest

from voltakit.data.dataset import IN_MEMORY, Column
from voltakit.data.load import load_dataset, load_inputs
from voltakit.errors import VoltakitError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    ("inputs", "labels", "shape"),
    [("x_{}", "y_{}", (-1,)), ("{}_images", "{}_labels", (-1, 1)), ("X{}", "Y_{}", (-1,)), ("{}X", "{}Y", (-1,))],
)
def test_an_npz_in_parts_keeps_each_label_with_its_photo(tmp_path, inputs, labels, shape):
    rows = {"Test": [5], "Train": [0, 1, 2], "Val": [3, 4]}
    arrays = {inputs.format(part): PIXELS[places] for part, places in rows.items()}
    arrays |= {labels.format(part): LABELS[places].reshape(shape) for part, places in reversed(rows.items())}
    np.savez(path := tmp_path / "a.npz", **arrays)
    dataset = load_dataset(path)
    assert dataset.parts.tolist() == ["test", "train", "train", "train", "val", "val"]
    assert dataset.labels.tolist() == list("201201")
    np.testing.assert_array_equal([dataset.inputs.read(row) for row in range(6)], PIXELS[[5, 0, 1, 2, 3, 4]])


def test_one_hot_labels_are_read_and_a_part_without_labels_is_reported(tmp_path, caplog):
    np.savez(path := tmp_path / "a.npz", x_train=PIXELS, y_train=np.eye(3)[LABELS], x_test=PIXELS)
    assert load_dataset(path).labels.tolist() == list("012012")
    assert "x_test" in caplog.text
    np.savez(path, train_images=PIXELS, train_labels=np.ones((6, 3)))
    with pytest.raises(VoltakitError, match="several"):
        load_dataset(path)


def test_a_pair_of_arrays_is_labelled_data():
    photos = load_dataset((PIXELS, ["a", None, "b", "a", "b", "a"]))
    assert (photos.source, photos.labels.tolist()) == (IN_MEMORY, list("ababa"))
    np.testing.assert_array_equal(photos.inputs.read(1), PIXELS[2])
    assert load_dataset((np.arange(12).reshape(6, 2), LABELS)).inputs.values[5].tolist() == [10, 11]


def test_a_table_with_labels_apart_keeps_a_column_called_y():
    dataset = load_dataset(({"x": [0.5, 2.5, 1.5, 0.5], "y": [4.5, 1.5, 3.5, 2.5]}, list("abab")))
    assert ([column.name for column in dataset.columns], dataset.labels.tolist()) == (["x", "y"], list("abab"))


def test_one_photo_or_one_row_is_a_batch_of_one():
    assert [len(each) for each in load_inputs([PIXELS[0], PIXELS, PIXELS[..., 0], PIXELS[0, ..., 0]], None)] == [
        1,
        6,
        6,
        1,
    ]
    columns = (Column("a"), Column("b"))
    rows = load_inputs([np.array([1, 2]), {"b": [2], "a": [1]}], columns)
    assert [each.values.tolist() for each in rows] == [[[1, 2]], [[1, 2]]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (PIXELS, "no labels"),
        ((PIXELS, LABELS[:5]), "each of 6 rows"),
        ((PIXELS / 255, LABELS), "uint8"),
        ((PIXELS[0], range(8)), "one photo"),
        ((PIXELS, LABELS, LABELS), "a pair"),
        (([PIXELS[0], PIXELS[1, :4]], [0, 1]), "differ in shape"),
        ((PIXELS[:0], []), "empty"),
    ],
)
def test_wrong_arrays_name_their_fault(source, cause):
    with pytest.raises(VoltakitError, match=cause):
        load_dataset(source)
