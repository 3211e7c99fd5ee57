from itertools import groupby

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from voltakit import VoltakitError
from voltakit.data.dataset import Column, Rows
from voltakit.data.photos.images import ImageArray, ImageFiles
from voltakit.evaluation import corruptions
from voltakit.evaluation.shift import CIFAR10_CLASSES, shifted_sets


def textured(count, height, width):
    """Smooth at several scales, as photos are."""
    rng = np.random.default_rng(0)
    scales = [max(height, width) / part for part in (8, 30)]
    layers = [ndimage.gaussian_filter(rng.normal(size=(count, height, width, 3)), (0, s, s, 0)) for s in scales]
    return (120 + sum(30 * layer / layer.std() for layer in layers)).clip(0, 255).astype(np.uint8)


def generated(inputs, rows=10_000):
    return list(shifted_sets("generated", inputs, np.arange(len(inputs)), ["a"], rows))


@pytest.mark.parametrize("shape", [(8, 8), (32, 32), (230, 300)])
def test_every_kind_moves_further_from_the_image_with_each_severity(shape):
    images = ImageArray(textured(2, *shape), "made")
    clean = np.stack([corruptions.working_square(images.read(index)) for index in range(2)]).astype(float)
    kinds = {kind: list(sets) for kind, sets in groupby(generated(images), lambda shifted: shifted.kind)}
    assert len(kinds) == 15
    for kind, sets in kinds.items():
        errors = [np.square([shifted.inputs.read(index) for index in range(2)] - clean).mean() for shifted in sets]
        assert [shifted.severity for shifted in sets] == [1, 2, 3, 4, 5]
        assert errors == sorted(set(errors)), kind
        assert errors[0] > 0, kind


@pytest.mark.parametrize(("size", "side"), [((1, 1), 32), ((5000, 3), 32), ((100, 150), 100), ((4000, 3000), 224)])
def test_any_photo_is_corrupted_at_the_working_size(tmp_path, size, side):
    Image.new("RGB", size, "teal").save(tmp_path / "photo.jpg")
    for shifted in generated(ImageFiles([str(tmp_path / "photo.jpg")]))[4::5]:
        pixels = shifted.inputs.read(0)
        assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == ((side, side, 3), np.uint8, True)


def test_a_digest_stands_for_the_same_pixels_wherever_the_image_is(monkeypatch):
    images, backwards = ImageArray(textured(3, 32, 32), "made"), np.array([2, 1, 0])
    sets = generated(images)
    for one, other in zip(sets, generated(images.take(backwards)), strict=True):
        assert np.array_equal(one.inputs.take(backwards).digests(), other.inputs.digests())
        assert np.array_equal(one.inputs.take(backwards).read(0, min_side=8), other.inputs.read(0))
    digests = {digest for shifted in sets for digest in shifted.inputs.digests()} | set(images.digests())
    assert len(digests) == 3 * 76
    monkeypatch.setattr(corruptions, "VERSION", corruptions.VERSION + 1)
    assert not digests & set(sets[0].inputs.digests())


def test_images_are_read_on_demand_and_once_and_keep_their_labels(monkeypatch):
    images, reads, read = ImageArray(textured(30, 8, 8), "made"), [], ImageArray.read
    monkeypatch.setattr(ImageArray, "read", lambda *given: reads.append(given[1]) or read(*given))
    sets = generated(images, rows=4)
    assert not reads
    for shifted in sets[:5]:
        assert shifted.inputs.read(3).any()
        assert shifted.inputs.name(3).startswith(f"made:{shifted.labels[3] + 1} (generated ")
    assert reads == [3]
    assert sets[0].labels.tolist() == generated(images, rows=4)[-1].labels.tolist() != [0, 1, 2, 3]


def test_blur_matches_scipy():
    square = textured(1, 40, 40)[0]
    kernel = corruptions._streak(7, 0.6)
    expected = ndimage.convolve(square.astype(float), (kernel / kernel.sum())[..., None], mode="mirror")
    np.testing.assert_allclose(corruptions._convolve(square, kernel), expected, atol=0.01)


def test_table_shifts_have_their_stated_sizes():
    rng = np.random.default_rng(0)
    values = np.c_[rng.normal(500, 20, 5000), rng.integers(0, 4, 5000), np.full(5000, np.nan)].astype(np.float32)
    table = Rows(values.copy(), (Column("mass"), Column("soil", tuple("abcd")), Column("void")), "t", np.arange(5000))
    for shifted in generated(table):
        new, step = shifted.inputs.values, shifted.severity
        change = new[:, 0] - values[:, 0]
        found, stated = {
            "noise": (change.std() / 20, step / 5),
            "offset": (abs(change.mean()) / 20, step / 5),
            "scaling": (abs(np.log(new[:, 0] / values[:, 0]).mean()), np.log(1 + step / 10)),
            "missing_columns": (np.isnan(new[:, :2]).mean(), step / 10),
        }[shifted.kind]
        assert found == pytest.approx(stated, rel=0.1)
        assert set(new[:, 1][~np.isnan(new[:, 1])]) == {0, 1, 2, 3}
        assert (new[:, 1] != values[:, 1]).any() == (shifted.kind in ("noise", "missing_columns"))
    np.testing.assert_array_equal(table.values, values)


def test_categories_alone_are_neither_scaled_nor_offset():
    table = Rows(np.eye(2, dtype=np.float32), (Column("x", ("a", "b")), Column("y", ("a", "b"))), "t", np.arange(2))
    assert {shifted.kind for shifted in generated(table)} == {"noise", "missing_columns"}


@pytest.fixture
def official(tmp_path):
    """CIFAR-10-C's layout, where each image's red is its label and its green its severity."""
    labels = np.tile(np.arange(40, dtype=np.uint8) % 10, 5)
    pixels = np.zeros((200, 32, 32, 3), np.uint8)
    pixels[..., 0], pixels[..., 1] = labels[:, None, None], np.repeat(range(1, 6), 40)[:, None, None]
    for name, array in {"labels": labels, "fog": pixels, "snow": pixels, "saturate": pixels}.items():
        np.save(tmp_path / f"{name}.npy", array)
    return tmp_path


def from_folder(folder, classes=CIFAR10_CLASSES):
    return shifted_sets(folder, ImageArray(textured(1, 8, 8), "made"), np.array([0]), classes, 12)


@pytest.mark.parametrize(
    ("classes", "rows"), [(CIFAR10_CLASSES[::-1], 12), (tuple("9876543210"), 12), (("Truck", "moth", "cat"), 8)]
)
def test_the_official_folder_is_matched_by_name_or_number(official, classes, rows, caplog):
    sets = list(from_folder(official, classes))
    assert [(shifted.kind, shifted.generated) for shifted in sets] == [("snow", False)] * 5 + [("fog", False)] * 5
    assert "gaussian_noise" in caplog.text
    for shifted in sets:
        assert len(shifted.inputs) == len(shifted.labels) == rows
        for index, label in enumerate(shifted.labels):
            number, severity, _ = shifted.inputs.read(index)[0, 0]
            assert classes[label].lower() in (CIFAR10_CLASSES[number], str(number))
            assert severity == shifted.severity


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "labels.npy").unlink(), "is neither"),
        (lambda folder: np.save(folder / "labels.npy", np.arange(200)), "labels from 0 to 9"),
        (lambda folder: np.save(folder / "fog.npy", np.zeros((200, 32, 32, 3))), "uint8 images"),
        (lambda folder: np.save(folder / "fog.npy", np.array([{}])), "damaged"),
        (lambda folder: (folder / "fog.npy").write_bytes((folder / "snow.npy").read_bytes()[:9000]), "damaged"),
        (lambda folder: (folder / "fog.npy").write_bytes(b""), "damaged"),
    ],
)
def test_a_bad_folder_fails_at_the_call(official, spoil, message):
    spoil(official)
    with pytest.raises(VoltakitError, match=message):
        from_folder(official)


@pytest.mark.parametrize("classes", [("daisy", "roses"), tuple("0123456")])
def test_a_model_of_other_classes_is_refused(official, classes):
    with pytest.raises(VoltakitError, match="not CIFAR-10's"):
        from_folder(official, classes)
