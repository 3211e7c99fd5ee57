"""Printed figures hold on photos as people have them: in several versions, in wide frames, and added to over time."""

import logging
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from samples import write_photos

import voltakit
from voltakit.data.splits import Role
from voltakit.evaluation.metrics import wilson_interval
from voltakit.run.folder import Run
from voltakit.run.recall import recall_training

pytestmark = pytest.mark.usefixtures("few_folds")


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(path)


def names_by_role(result, role):
    plan = Run.open(result.run).plan
    return set(plan.digests[plan.split.rows(role)])


def test_altered_copies_with_random_labels_score_chance_and_count_once(backbone, tmp_path, caplog):
    rng = np.random.default_rng(0)
    for number in range(160):
        picture = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((64, 64))
        for version in (picture, ImageOps.mirror(picture).resize((48, 48)), np.asarray(picture) * 0.9):
            save(tmp_path / "data" / "ab"[number % 2] / f"{rng.bytes(8).hex()}.jpg", version)
    with caplog.at_level(logging.INFO):
        result = voltakit.train(tmp_path / "data", **backbone, out=tmp_path / "run")
    assert 310 <= int(re.search(r"Found (\d+) copies among 480 photos", caplog.text)[1]) <= 320
    assert result.test.independent_rows == pytest.approx(result.test.rows / 3, rel=0.05)
    low, high = wilson_interval(result.test.accuracy, result.test.independent_rows)
    assert low < 0.5 < high
    calibration = voltakit.export(result.run, format="torchscript").metadata.calibration
    assert calibration["units"] == pytest.approx(calibration["rows"] / 3, rel=0.05)


def test_copies_that_only_their_names_tell_leave_training_when_one_is_tested(backbone, tmp_path):
    write_photos(tmp_path / "data" / "train", per_class=8)
    write_photos(tmp_path / "data" / "test", per_class=2, seed=1)
    for part, seed, mark in (("train", 0, "a"), ("test", 1, "b")):
        folder = tmp_path / "data" / part / "red"
        (folder / f"{seed}-0.png").rename(folder / f"shelf7_png.rf.{mark * 32}.png")
    assert voltakit.train(tmp_path / "data", **backbone, out=tmp_path / "run").rows["unused"] == 1


@pytest.fixture(scope="module")
def wide_frames(tmp_path_factory):
    """Only a mark near the left edge tells the classes apart."""
    folder, rng = tmp_path_factory.mktemp("wide"), np.random.default_rng(0)
    for number in range(160):
        frame = rng.normal(128, 20, (40, 120, 3))
        frame[8:32, 4:28] += 100 * (number % 2)
        save(folder / ["train", "test"][number < 60] / ["plain", "marked"][number % 2] / f"{number}.png", frame)
    return folder


def test_a_mark_near_the_edge_is_seen_in_training_in_a_fixed_frame_and_under_shift(wide_frames, backbone, tmp_path):
    result = voltakit.train(wide_frames, **backbone, out=tmp_path / "run")
    assert result.test.accuracy > 0.97
    path = voltakit.export(result.run, fixed_size="48x48").path
    (found,) = voltakit.bench(path, shift="generated", shift_rows=10, seconds=0.01).measurements
    assert found.quality.accuracy > 0.97
    assert next(point for point in found.shift if point.kind == "pixelate").quality.accuracy == 1


def test_the_central_square_is_a_choice(wide_frames, backbone, tmp_path):
    result = voltakit.train(wide_frames, **backbone, crop="centre", out=tmp_path / "run")
    assert result.test.accuracy < 0.7
    assert Run.open(result.run).record.backbone.crop == "centre"


def test_added_photos_leave_the_test_rows_as_they_were(photo_run, photos, backbone, tmp_path):
    more = write_photos(shutil.copytree(photos, tmp_path / "more"), per_class=8, seed=3)
    before = names_by_role(photo_run, Role.TEST)
    after = names_by_role(voltakit.train(more, **backbone, out=tmp_path / "run"), Role.TEST)
    assert len(before & after) >= 0.8 * len(before)


def test_groups_go_with_a_test_folder_and_blank_cells_are_none(backbone, tmp_path):
    paths = sorted(write_photos(tmp_path / "all", per_class=10).rglob("*.png"))
    rows = [f"{path},{path.parent.name},{'shared' if number < 3 else ''}" for number, path in enumerate(paths)]
    (tmp_path / "list.csv").write_text("\n".join(["file,label,owner", *rows]))
    shutil.copy(paths[0], write_photos(tmp_path / "test", per_class=2, seed=1) / "blue" / "again.png")
    result = voltakit.train(
        tmp_path / "list.csv", test=tmp_path / "test", group="owner", **backbone, out=tmp_path / "run"
    )
    assert (result.rows["fit"], result.rows["unused"], result.rows["test"]) == (27, 3, 7)


def test_a_run_finds_its_rows_again_in_grey_arrays_and_in_a_list_read_with_options(backbone, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(24) % 2
    grey = (rng.integers(0, 100, (24, 16, 16)) + 150 * labels[:, None, None]).astype(np.uint8)
    for number, pixels in enumerate(grey):
        save(tmp_path / f"{number}.png", pixels)
    save(tmp_path / "mask.png", np.zeros((4, 4)))
    rows = [f"mask.png,{number}.png,p{number // 2},{label},{1 - label}" for number, label in enumerate(labels)]
    (tmp_path / "list.csv").write_text("\n".join(["mask,filename,patient,lit,dim", *rows]))
    for name, options in {
        "array": {"data": (grey, labels)},
        "list": {"data": tmp_path / "list.csv", "ignore": "mask", "group": "patient"},
    }.items():
        run = voltakit.train(**options, **backbone, out=tmp_path / name).run
        assert len(recall_training(Run.open(run)).labels) == 24
