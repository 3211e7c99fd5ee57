"""Folders, arrays and named sets load with the right label on the right image."""

import errno
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from voltakit.data.dataset import Column
from voltakit.data.labels import sorted_classes
from voltakit.data.load import SAMPLE, load_dataset, load_inputs
from voltakit.errors import UnreadableImageError, VoltakitError

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), dtype=np.uint8)


def make(root, *names):
    """Write an image at each name, whose grey level is its place among them."""
    for level, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), level).save(root / name, "PNG")


def by_level(dataset, values):
    return {int(dataset.inputs.read(row)[0, 0, 0]): value for row, value in enumerate(values)}


def test_junk_leaves_classes_and_counts_unchanged(tmp_path):
    junk = ["ant/._a.jpg", "__MACOSX/ant/a.jpg", "ant/.ipynb_checkpoints/a.png", ".DS_Store", "ant/Thumbs.db"]
    make(tmp_path, "ant/a.JPG", "ant/2024/june/b.png", "猫/c.jpeg", *junk, "LICENSE.txt", "docs/notes.md")
    (tmp_path / "ant/loop").symlink_to(tmp_path)
    dataset = load_dataset(tmp_path)
    assert (len(dataset), dataset.parts) == (3, None)
    assert by_level(dataset, dataset.labels) == {0: "ant", 1: "ant", 2: "猫"}


@pytest.mark.parametrize("above", ["", "unzipped/"])
@pytest.mark.parametrize("val", ["val", "Valid", "VALIDATION"])
def test_parts_are_found_under_any_usual_name(tmp_path, val, above):
    decomposed = unicodedata.normalize("NFD", "bé")
    make(tmp_path / above, "Train/ant/a.png", "Train/bé/a.png", f"{val}/{decomposed}/a.png", "Test/moth/a.png")
    dataset = load_dataset(tmp_path)
    assert by_level(dataset, dataset.parts) == {0: "train", 1: "train", 2: "val", 3: "test"}
    assert by_level(dataset, dataset.labels) == {0: "ant", 1: "bé", 2: "bé", 3: "moth"}


def test_a_class_may_be_called_train(tmp_path):
    make(tmp_path, "bus/a.png", "train/steam/a.png")
    dataset = load_dataset(tmp_path)
    assert (dataset.labels.tolist(), dataset.parts) == (["bus", "train"], None)


def test_images_that_are_left_out_are_reported(tmp_path, caplog):
    make(tmp_path, "train/ant/a.png", "test/loose.png", "cover.png", "train/ant/b.CR2")
    assert load_dataset(tmp_path).labels.tolist() == ["ant"]
    assert all(hint in caplog.text for hint in ("loose.png", "1 image of", "b.CR2"))


def test_a_flat_folder_serves_only_without_labels(tmp_path):
    make(tmp_path, "a.png", "b.png")
    dataset = load_dataset(tmp_path, labelled=False)
    assert (len(dataset), dataset.labels) == (2, None)
    with pytest.raises(VoltakitError, match="not in class folders"):
        load_dataset(tmp_path)


def test_tiny_imagenet_takes_validation_labels_from_its_list(tmp_path):
    make(tmp_path, "train/n1/images/a.JPEG", "val/images/v0.JPEG", "val/images/v1.JPEG", "test/images/t.JPEG")
    (tmp_path / "val/val_annotations.txt").write_text("v1.JPEG\tn1\t0\t0\t9\t9\nv0.JPEG\tn2\t0\t0\t9\t9\n")
    dataset = load_dataset(tmp_path)
    assert by_level(dataset, dataset.labels) == {0: "n1", 1: "n2", 2: "n1"}
    assert dataset.parts.tolist() == ["train", "val", "val"]
    assert load_dataset(tmp_path / "val").labels.tolist() == ["n2", "n1"]
    assert load_dataset(tmp_path, labelled=False).parts.tolist() == ["train", "val", "val"]


def test_a_table_of_paths_gives_images_with_groups(tmp_path):
    make(tmp_path, "img/a.png", "img/b  c.png")
    (table := tmp_path / "list.csv").write_text(
        "who,file,label\np,img\\b  c.png,x\n,img/gone.png,z\n,img/a.png,z\nq,img/a.png,\n"
    )
    dataset = load_dataset(table, group="Who")
    assert dataset.labels.tolist() == ["x", "z", "z"]
    assert dataset.groups.tolist() == ["p", "", ""]
    assert [dataset.inputs.read(row)[0, 0, 0] for row in (0, 2)] == [1, 0]
    with pytest.raises(UnreadableImageError, match=r"gone\.png"):
        dataset.inputs.read(1)
    table.write_text("file,label\nelsewhere/a.png,x\n")
    with pytest.raises(VoltakitError, match="relative to the table"):
        load_dataset(table)


def test_inputs_keep_their_order_and_bad_images_their_place(tmp_path):
    make(tmp_path, "a.png", "b.png", "more/deep/c.png")
    np.savez(tmp_path / "d.npz", images=PIXELS)
    names = ["b.png", "gone.png", "a.png", "more", "d.npz", "a.png"]
    inputs = load_inputs([tmp_path / name for name in names], None)
    assert [len(images) for images in inputs] == [3, 1, 4, 1]
    assert [Path(inputs[0].name(row)).name for row in range(3)] == names[:3]
    with pytest.raises(UnreadableImageError):
        inputs[0].read(1)
    with pytest.raises(VoltakitError, match=r"Cannot read .*gone\.csv"):
        load_inputs([tmp_path / "gone.csv"], None)


def test_npz_images_take_their_class_names_and_cannot_be_changed_by_a_reader(tmp_path):
    np.savez(path := tmp_path / "a.npz", images=PIXELS, labels=[1, 0, 1, 2], classes=["ant", "bee", "fly"])
    dataset = load_dataset(path).take(np.array([3, 0]))
    assert dataset.labels.tolist() == ["fly", "bee"]
    dataset.inputs.read(0)[:] = 0
    np.testing.assert_array_equal(dataset.inputs.read(0), PIXELS[3])
    assert dataset.inputs.name(0).endswith("a.npz:4")


def test_grey_npz_images_read_as_rgb(tmp_path):
    np.savez(path := tmp_path / "a.npz", images=PIXELS[..., 0])
    np.testing.assert_array_equal(load_dataset(path, labelled=False).inputs.read(1), PIXELS[1][..., [0, 0, 0]])


def test_npz_features_keep_rows_labels_and_groups_together(tmp_path):
    features = np.arange(6).reshape(3, 2)
    np.savez(path := tmp_path / "a.npz", features=features, labels=[2.0, np.nan, 1.0], site=[b"p", b"q", b"r"])
    dataset = load_dataset(path, group="site")
    assert dataset.inputs.values.tolist() == [[0, 1], [4, 5]]
    assert (dataset.labels.tolist(), dataset.groups.tolist()) == (["2", "1"], ["p", "r"])
    with pytest.raises(VoltakitError, match="2 columns and the model takes 1"):
        load_dataset(path, columns=(Column("a"),))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": PIXELS}, "holds 'x'"),
        ({"images": PIXELS}, "no array 'labels'"),
        ({"images": PIXELS / 255, "labels": range(4)}, "uint8"),
        ({"images": PIXELS.transpose(0, 3, 1, 2), "labels": range(4)}, r"\[N, H, W, 3\]"),
        ({"images": PIXELS, "labels": range(3)}, "each of 4 rows"),
        ({"images": PIXELS, "labels": [0, 1, -1, 0], "classes": ["a", "b"]}, "from 0 to 1"),
        ({"images": PIXELS, "labels": np.array(list("abab"), object)}, "Python objects"),
        ({"images": PIXELS[:0], "labels": []}, "no rows"),
        ({"features": np.eye(40), "labels": np.linspace(0, 1, 40)}, "continuous"),
    ],
)
def test_a_wrong_npz_names_its_fault(tmp_path, arrays, cause):
    np.savez(path := tmp_path / "a.npz", **arrays)
    with pytest.raises(VoltakitError, match=cause):
        load_dataset(path)


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.xlsx", "a.parquet", "a.csv", "a.zip"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\0\0 cut short", None])
def test_a_damaged_or_missing_source_gets_one_line_that_names_it(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(VoltakitError, match=rf"\A.*{name}.*\Z"):
        load_dataset(tmp_path / name)


def test_svhn_label_ten_is_the_digit_zero(tmp_path):
    savemat(path := tmp_path / "test_32x32.mat", {"X": PIXELS.transpose(1, 2, 3, 0), "y": [[10], [1], [9], [2]]})
    dataset = load_dataset(path)
    assert dataset.labels.tolist() == ["0", "1", "9", "2"]
    np.testing.assert_array_equal(dataset.inputs.read(2), PIXELS[2])


def test_the_sample_holds_three_digits_out():
    sample = load_dataset(SAMPLE)
    assert (set(sample.labels), set(sample.unfamiliar.labels)) == (set("0123456"), set("789"))
    assert len(sample) + len(sample.unfamiliar) == 1797
    assert sample.inputs.read(1).shape == (8, 8, 3)
    assert sample.inputs.read(1).max() == 255


@pytest.fixture
def torchvision_sets(tmp_path, monkeypatch):
    def cifar(root, train, download):
        assert Path(root).is_relative_to(tmp_path / "cache")
        rows = slice(3) if train else slice(3, 4)
        return SimpleNamespace(data=PIXELS[rows], targets=[0, 1, 0, 1][rows], classes=["0", "1"])

    def svhn(root, split, download):
        part = cifar(root, split == "train", download)
        return SimpleNamespace(data=part.data.transpose(0, 3, 1, 2), labels=np.array(part.targets))

    datasets = SimpleNamespace(CIFAR10=cifar, CIFAR100=cifar, SVHN=svhn)
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=datasets))
    monkeypatch.setenv("VOLTAKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return datasets


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "svhn"])
def test_named_sets_come_in_parts_unless_a_path_has_the_name(tmp_path, torchvision_sets, name):
    dataset = load_dataset(name)
    assert (dataset.source, dataset.labels.tolist()) == (name, ["0", "1", "0", "1"])
    assert dataset.parts.tolist() == ["train", "train", "train", "test"]
    np.testing.assert_array_equal(dataset.inputs.read(3), PIXELS[3])
    make(tmp_path, f"{name}/ant/a.png")
    assert load_dataset(name).source == str(tmp_path / name)


def test_a_failed_download_names_the_cause(torchvision_sets):
    def offline(*_, **__):
        raise URLError("no route")

    torchvision_sets.CIFAR10 = offline
    with pytest.raises(VoltakitError, match=r"\ACould not download cifar10.*no route.*\Z"):
        load_dataset("cifar10")


def test_classes_sort_naturally_from_any_order():
    expected = ("-2", "-1", "0.25", "0.5", "01", "1", "2", "10", "Ant", "bee", "cat2", "cat10", "x²")
    for seed in range(10):
        assert sorted_classes(np.random.default_rng(seed).permutation(expected * 2)) == expected


def test_a_full_disk_is_not_blamed_on_the_input(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    (table := tmp_path / "a.csv").write_text("size,label\n1,a\n2,b\n")
    monkeypatch.setattr("voltakit.data.tables.read.open_sheet", full)
    with pytest.raises(VoltakitError, match="Free some disk space") as refusal:
        load_dataset(table)
    assert "permissions" not in str(refusal.value)
