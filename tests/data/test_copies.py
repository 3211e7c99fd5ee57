"""Altered copies are found by content and by name, and different photos are left apart."""

import io

import numpy as np
import pytest
from PIL import Image

from voltakit.data.photos import neighbours
from voltakit.data.photos.copies import components, find_copies, sketch
from voltakit.data.photos.copy_names import original_names
from voltakit.storage.spool import Spool


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def picture(rng):
    return np.asarray(Image.fromarray(rng.integers(0, 210, (9, 9, 3), np.uint8)).resize((80, 64), Image.BICUBIC))


def recompressed(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=40)
    return np.asarray(Image.open(file))


def cropped(pixels, rng):
    top, bottom, left, right = rng.integers(1, 10, 4)
    return pixels[top:-bottom, left:-right][:, :: rng.choice([1, -1])]


def sketches(photos):
    return np.array([sketch(pixels) for pixels in photos])


def features_near(owners, rng, spread=0.3):
    centres = rng.normal(size=(owners.max() + 1, 40))
    return (centres[owners] + spread * rng.normal(size=(len(owners), 40))).astype(np.float32)


def cropped_set(rng, counts):
    owners, originals = np.repeat(np.arange(len(counts)), counts), [picture(rng) for _ in counts]
    return features_near(owners, rng), sketches(cropped(originals[owner], rng) for owner in owners), owners


def same_groups(found, expected):
    return ((found[:, None] == found) == (expected[:, None] == expected)).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (7, 3), (1500, 2000)])
def test_a_sketch_has_one_size(shape, rng):
    result = sketch(rng.integers(0, 256, (*shape, 3), np.uint8))
    assert (result.shape, result.dtype) == ((256,), np.uint8)


@pytest.mark.parametrize(
    "alter",
    [
        lambda pixels: np.asarray(Image.fromarray(pixels).resize((300, 170))),
        lambda pixels: (pixels * 1.2).clip(0, 255).astype(np.uint8),
        recompressed,
        np.fliplr,
        np.flipud,
        np.rot90,
    ],
)
def test_copies_are_found_even_with_useless_features(alter, rng):
    photos = [picture(rng) for _ in range(60)]
    found = find_copies(features_near(np.arange(70), rng), sketches(photos + [alter(p) for p in photos[:10]]))
    assert same_groups(found, np.arange(70) % 60)


@pytest.mark.parametrize("counts", [[3] * 10, [2] * 3 + [1] * 100, [13] * 8, [26] * 5])
def test_cropped_copies_are_found_however_many_there_are(counts, rng):
    features, small, owners = cropped_set(rng, counts)
    features[:, 0], features[:, 1] = 7, 1000 * rng.normal(size=len(owners))  # a dead column and a loud one
    assert same_groups(find_copies(features, small), owners)


def test_a_tilted_copy_is_found_only_if_its_features_stand_apart(rng):
    photos = [picture(rng) for _ in range(100)]
    photos[1] = np.asarray(Image.fromarray(photos[0]).rotate(7, Image.BILINEAR, fillcolor=(105, 105, 105)))
    for alike, together in ((2, True), (10, False)):
        found = find_copies(features_near(np.r_[[0] * alike, alike:100], rng), sketches(photos))
        assert (found[0] == found[1]) == together


def test_a_tight_class_is_not_one_photo(rng):
    found = find_copies(features_near(np.arange(160) // 8, rng, 0.1), sketches(picture(rng) for _ in range(160)))
    assert len(set(found)) == 160


def test_photos_that_all_look_alike_stay_apart(rng):
    scene = picture(rng)
    photos = [(0.8 * scene + 0.2 * picture(rng)).astype(np.uint8) for _ in range(160)]
    assert len(set(find_copies(features_near(np.arange(160) // 8, rng), sketches(photos)))) == 160


def test_a_slow_film_does_not_chain_into_one_group(rng):
    scenes, centres = np.array([picture(rng) for _ in range(12)]), rng.normal(size=(12, 40))
    weights = np.maximum(0, 1 - np.abs(np.linspace(0, 11, 400)[:, None] - np.arange(12)))
    frames = np.tensordot(weights, scenes, 1).astype(np.uint8)
    sizes = np.bincount(find_copies((weights @ centres).astype(np.float32), sketches(frames)))
    assert 1 < sizes.max() <= 64


def test_any_number_of_exact_duplicates_is_one_group(rng):
    features, small, _ = cropped_set(rng, [1] * 20)
    rows = np.r_[:20, [0] * 200]
    assert same_groups(find_copies(features[rows], small[rows]), rows)


@pytest.mark.parametrize("counts", [[], [1], [1, 1], [1, 1, 1], [2, 1, 1, 1]])
def test_the_smallest_sets(counts, rng):
    features, small, owners = cropped_set(rng, [*counts, 1])
    assert same_groups(find_copies(features[:-1], small[:-1]), owners[:-1])


def test_neither_the_order_of_the_rows_nor_a_spool_matters(rng):
    features, small, _ = cropped_set(rng, [3] * 40)
    features += rng.normal(size=features.shape)  # so that many pairs are borderline
    order, spools = rng.permutation(120), [Spool(array.shape, array.dtype) for array in (features, small)]
    spools[0][:], spools[1][:] = features[order], small[order]
    assert (find_copies(*spools) == find_copies(features, small)[order]).all()


def test_a_large_set_is_searched_in_cells_of_bounded_size(rng, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_IN_CELL", 256)
    points = neighbours.unit(features_near(np.r_[np.arange(3000) // 2, [1500] * 600], rng, 0.15))
    found, distances = neighbours.nearest(points, np.array([1, 5]))
    assert (found[:3000, 0] == np.arange(3000) ^ 1).mean() > 0.98
    assert np.allclose(distances, 1 - np.einsum("nd,nkd->nk", points, points[found]), atol=1e-3)


def test_components():
    assert same_groups(components(6, np.array([0, 4, 3]), np.array([2, 2, 5])), np.array([0, 1, 0, 2, 0, 2]))


@pytest.mark.parametrize(
    "version",
    [
        "valid/cat/tom_jpg.rf.0123456789abcdef0123456789abcdef",
        "train/cat/output/cat_original_tom.jpg_0b1f6c1e-3c5a-4d7e-9f10-123456789abc",
        *(f"train/cat/{prefix}tom" for prefix in ("Copy of ", "aug_3_", "flipped_")),
        *(f"train/cat/tom{mark}" for mark in (" - Copy (2)", " copy 2", " (1)", "_aug3", "_rot90_flip", "_mirrored")),
        *(f"train/cat/tom{mark}" for mark in ("-edited", "_BURST001_COVER", "-300x200")),
    ],
)
def test_a_named_version_shares_the_key_of_its_original_wherever_the_set_lies(version):
    names = [version, "train/cat/tom", "train/cat/felix", "train/dog/tom"]
    keys = original_names([f"/data/{name}.jpg" for name in names])
    assert keys[0] == keys[1] != ""
    assert keys[2:] == ["", ""]
    assert original_names([f"C:\\elsewhere\\pets\\{name}.jpg".replace("/", "\\") for name in names]) == keys


@pytest.mark.parametrize(
    "names",
    [
        [],
        ["cat/cat.jpg", *(f"cat/cat ({n}).jpg" for n in range(1, 9))],
        ["cat/cat (1).jpg", "cat/cat (2).jpg"],
        ["cat/download.jpg", "cat/download (1).jpg", "cat/images.jpg", "cat/images (2).jpg"],
        [f"cat/image_jpg.rf.{n:032x}.jpg" for n in range(5)],
        [f"cat/cat_jpg.rf.{n:032x}.jpg" for n in range(200)],
        [f"vine/black_rot_{n}.jpg" for n in range(20)],
        ["cat/1_flip.jpg", "dog/1_flip.jpg", "train/owl/1_flip.jpg", "test/owl/1_flip.jpg"],
        ["data_aug.npz:17", "data_aug.npz:18"],
    ],
)
def test_different_photos_share_no_key(names):
    keys = [key for key in original_names([f"/data/{name}" for name in names]) if key]
    assert len(set(keys)) == len(keys)
