"""Photo sets as they are downloaded load with the right label and part on the right photo."""

import hashlib
import io
import json
import os
import shutil
import zipfile

import duckdb
import numpy as np
import pytest
from PIL import Image

from voltakit.data.dataset import Rows
from voltakit.data.load import load_dataset, load_inputs
from voltakit.data.photos import nearby
from voltakit.data.photos.copy_names import original_names
from voltakit.data.reading import Reading
from voltakit.errors import UnreadableImageError, VoltakitError


def photo(level):
    Image.new("L", (2, 2), level).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
    return path


def make(root, names, first=0):
    """Write a photo at each name, whose grey level is its place among them."""
    for level, name in enumerate(names, first):
        write(root / name, photo(level))


def levels(dataset):
    return [int(dataset.inputs.read(row)[0, 0, 0]) for row in range(len(dataset))]


def by_level(dataset):
    return dict(zip(levels(dataset), zip(dataset.labels, dataset.part_of_each(), strict=True), strict=True))


def id_table(path, column, ids):
    return write(path, [f"{column},age,label", *(f"{id},{20.5 + n % 7},{'ab'[n % 2]}" for n, id in enumerate(ids))])


def parquet(path, rows, classes=None, kind="{'bytes': photo, 'path': 'x.png'}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    schema = json.dumps({"info": {"features": {"label": {"names": classes, "_type": "ClassLabel"}}}})
    with duckdb.connect() as database:
        database.execute("CREATE TABLE t (photo BLOB, width INT, label INT)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", [(photo(n), 64 + n % 7, label) for n, label in rows])
        options = f"(KV_METADATA {{huggingface: '{schema}'}})" if classes else ""
        database.execute(f"COPY (SELECT {kind} AS image, width, label FROM t) TO '{path}' {options}")
    return path


@pytest.mark.parametrize(
    ("train", "other", "part"),
    [
        ("training_set", "test_set", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("archive/set/train_images", "archive/set/test1", "test"),
        ("Training Data", "dev", "val"),
        ("train2017", "val2017", "val"),
        ("TrainSet/images", "eval/images", "val"),
        ("asl_alphabet_train", "asl_alphabet_test", "test"),
        ("train_augmented", "test_original", "test"),
        ("trainingset", "validationdata", "val"),
    ],
)
def test_split_folders_never_become_classes(tmp_path, train, other, part):
    make(tmp_path, [f"{train}/a/1.png", f"{train}/b/1.png", f"{other}/a/1.png", f"{other}/b/1.png"])
    assert by_level(load_dataset(tmp_path)) == {0: ("a", "train"), 1: ("b", "train"), 2: ("a", part), 3: ("b", part)}


def test_versions_of_a_photo_are_matched_across_split_folders():
    keys = original_names(["/set/seg_train/seg_train/tom.png", "/set/seg_test/images/tom_flip.png"])
    assert keys[0] == keys[1] != ""


@pytest.mark.parametrize(
    ("train", "flat"),
    [
        ("seg_train/seg_train", "seg_pred/seg_pred"),
        ("train", "testA"),
        ("food_train", "test1"),
        ("asl_train/asl_train", "asl_test/asl_test"),
    ],
)
def test_an_unlabelled_part_is_left_out_and_reported(tmp_path, caplog, train, flat):
    make(tmp_path, [f"{train}/a/1.png", f"{train}/b/1.png", f"{flat}/1.png"])
    assert by_level(load_dataset(tmp_path)) == {0: ("a", "train"), 1: ("b", "train")}
    assert "Left out 1 image" in caplog.text


@pytest.mark.parametrize(
    "classes", [["bus", "train"], ["test tube", "train"], ["test tube", "trainers"], ["car", "dev", "train"]]
)
@pytest.mark.parametrize("above", ["", "train/"])
def test_a_class_may_be_named_like_a_part(tmp_path, classes, above):
    make(tmp_path, [f"{above}{name}/1.png" for name in classes])
    assert load_dataset(tmp_path).labels.tolist() == classes


def test_flat_split_folders_are_refused(tmp_path):
    make(tmp_path, ["train_images/1.png", "test1/1.png"])
    with pytest.raises(VoltakitError, match="not in class folders"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("table", "column", "id", "file"),
    [
        ("list.csv", "image_id", "im{:03}", "train/im{:03}.jpg"),
        ("list.csv", "id", "{}", "images/{:05}.png"),
        ("list.csv", "id", "{:04}", "train/{}.png"),
        ("list.csv", "code", "1.2.{}", "scans/of/june/1.2.{}.JPG"),
        ("list.csv", "file", "{}.png", "anything/{}.png"),
        ("list.csv", "file", "set/{}", "images/set/{}.png"),
        ("annotations/list.csv", "id", "x{}", "images/x{}.png"),
    ],
)
def test_ids_find_their_photos_nearby(tmp_path, table, column, id, file):
    make(tmp_path, map(file.format, range(60)))
    dataset = load_dataset(id_table(tmp_path / table, column, map(id.format, range(59, -1, -1))))
    assert levels(dataset) == list(range(59, -1, -1))


def test_ids_in_class_folders_beyond_the_first_look_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(nearby, "MOST_FOLDERS", 5)
    make(tmp_path, (f"images/{n}/x{n}.png" for n in range(20)))
    assert levels(load_dataset(id_table(tmp_path / "a.csv", "id", (f"x{n}" for n in range(20))))) == list(range(20))


def test_a_missing_photo_is_never_taken_from_another_series(tmp_path):
    make(tmp_path, (f"train_images/{n}.png" for n in range(19)))
    for folder in ("test_images", "train_masks"):
        make(tmp_path, (f"{folder}/{n}.png" for n in range(20)), first=100)
    dataset = load_dataset(id_table(tmp_path / "train.csv", "id", range(20)))
    assert levels(dataset.take(np.arange(19))) == list(range(19))
    with pytest.raises(UnreadableImageError):
        dataset.inputs.read(19)
    assert levels(load_dataset(id_table(tmp_path / "test.csv", "id", range(20))))[0] == 100


@pytest.mark.parametrize(
    ("column", "folders"), [("image_id", []), ("id", ["left"]), ("image_id", ["left", "right"])], ids=str
)
def test_doubt_about_the_photos_is_refused_until_an_option_settles_it(tmp_path, column, folders):
    for folder in [*(f"set/{name}" for name in folders), "far/away"]:
        make(tmp_path / folder, (f"{n}.png" for n in range(20)), first=100 * (folder == "far/away"))
    table = id_table(tmp_path / "set/list.csv", column, range(20))
    with pytest.raises(VoltakitError, match="--images"):
        load_dataset(table)
    assert levels(load_dataset(table, reading=Reading(images=str(tmp_path / "far/away")))) == list(range(100, 120))
    assert [each.name for each in load_dataset(table, reading=Reading(ignore=(column,))).columns] == ["age"]


@pytest.mark.parametrize("cell", ["https://photos.example/{}.jpg?w=9", "iVBORw0KGgo{}", "{}.dcm"])
def test_photos_that_cannot_be_read_do_not_leave_a_plain_table(tmp_path, cell):
    with pytest.raises(VoltakitError, match="--ignore"):
        load_dataset(id_table(tmp_path / "a.csv", "thing", map(cell.format, range(20))))


def test_a_table_among_unrelated_pictures_stays_a_table_after_a_bounded_look(tmp_path, monkeypatch):
    make(tmp_path, [*(f"images/{n}.png" for n in range(10)), *(f"trips/{n}/beach.png" for n in range(50))])
    monkeypatch.setattr(nearby, "MOST_FOLDERS", 10)
    opened, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: opened.append(path) or scandir(path))
    assert isinstance(load_dataset(id_table(tmp_path / "a.csv", "id", range(60))).inputs, Rows)
    assert 10 <= len(opened) < 20


@pytest.mark.parametrize("classes", [["a", "b", "c"], ["x", "y", "z"], ["0", "1", "2"]])
def test_one_hot_lists_give_classes_and_report_other_rows(tmp_path, caplog, classes):
    for first, part in ((0, "train"), (100, "valid")):
        make(tmp_path / part, (f"{n}.jpg" for n in range(62)), first)
        rows = (f"{n}.jpg, " + ", ".join(str(int(n % 3 == k)) for k in range(3)) for n in range(60))
        header = ", ".join(["filename", *classes])
        write(tmp_path / part / "_classes.csv", [header, *rows, "60.jpg, 0, 0, 0", "61.jpg, 1, 1, 0"])
    train = {n: (classes[n % 3], "train") for n in range(60)}
    assert by_level(load_dataset(tmp_path / "train/_classes.csv")) == train
    assert all(hint in caplog.text for hint in ("no class, first row 61", "several classes, first row 62"))
    assert by_level(load_dataset(tmp_path)) == train | {100 + n: (classes[n % 3], "val") for n in range(60)}


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_metadata_overrules_folders_only_if_it_has_labels(tmp_path, name):
    def describe(part, column):
        rows = [{"file_name": "p/1.png", column: "ant"}, {"file_name": "q/1.png", column: "bee"}]
        lines = [f"file_name,{column}", *(",".join(row.values()) for row in rows)]
        write(tmp_path / part / name, lines if name.endswith("csv") else map(json.dumps, rows))

    make(tmp_path, ["train/p/1.png", "train/q/1.png", "test/p/1.png", "test/q/1.png"])
    for column, classes in (("label", ["ant", "bee"]), ("caption", ["p", "q"])):
        describe("train", column)
        describe("test", column)
        assert by_level(load_dataset(tmp_path)) == {n: (classes[n % 2], "test" if n > 1 else "train") for n in range(4)}
    assert load_dataset(tmp_path, label="caption").labels.tolist() == ["ant", "bee"] * 2


def test_a_competition_folder_is_read_by_its_train_table(tmp_path, caplog):
    make(tmp_path, [*(f"train_images/x{n}.png" for n in range(10)), "test_images/y0.png", "test_images/y1.png"])
    id_table(tmp_path / "train.csv", "id", (f"x{n}" for n in range(10)))
    id_table(tmp_path / "sample_submission.csv", "id", ["y0", "y1"])
    write(tmp_path / "test.csv", ["id,age", "y0,3", "y1,4"])
    assert by_level(load_dataset(tmp_path)) == {n: ("ab"[n % 2], "train") for n in range(10)}
    assert "Left out the test part" in caplog.text


@pytest.mark.parametrize("kind", ["photo", "{'bytes': photo, 'path': NULL::TEXT}"])
def test_parquet_gives_the_photos_that_it_holds(tmp_path, kind):
    path = parquet(tmp_path / "pictures [1].parquet", [(n, n % 2) for n in range(60)], kind=kind)
    dataset = load_dataset(path)
    assert by_level(dataset) == {n: (str(n % 2), "train") for n in range(60)}
    assert dataset.inputs.digests()[7] == hashlib.sha256(photo(7)).digest()[:16]
    assert load_inputs([path], None)[0].name(59) == f"{path}:60"
    assert [each.name for each in load_dataset(path, reading=Reading(ignore=("image",))).columns] == ["width"]


def test_parquet_shards_take_their_class_names_and_parts(tmp_path):
    shards = {"train-00000-of-00002": [(0, 1)], "train-00001-of-00002": [(1, 0)], "validation-00000-of-00001": [(2, 1)]}
    for name, rows in (shards | {"test-00000-of-00001": [(3, -1)]}).items():
        parquet(tmp_path / f"data/{name}.parquet", rows, ["ant", "bee"])
    assert by_level(load_dataset(tmp_path)) == {0: ("bee", "train"), 1: ("ant", "train"), 2: ("bee", "val")}


@pytest.mark.parametrize("kind", ["folders", "wrapped folders", "ids", "parquet", "npz"])
def test_a_zip_reads_as_its_contents_and_stays_the_source(tmp_path, empty_cache, kind):
    folder, rows = tmp_path / "set", range(10)
    if kind.endswith("folders"):
        make(folder / ("pets" if "wrapped" in kind else ""), (f"{'ab'[n % 2]}/{n}.png" for n in rows))
    elif kind == "ids":
        make(folder, (f"set/photos/x{n}.png" for n in rows))
        id_table(folder / "set/list.csv", "id", (f"x{n}" for n in rows))
    elif kind == "parquet":
        parquet(folder / "a.parquet", [(n, n % 2) for n in rows], ["a", "b"])
    else:
        folder.mkdir()
        np.savez(folder / "a.npz", x=np.ones((10, 8, 8), "u1") * np.uint8(rows)[:, None, None], y=list("ab" * 5))
    path = shutil.make_archive(folder, "zip", folder)
    dataset = load_dataset(path)
    assert by_level(dataset) == {n: ("ab"[n % 2], "train") for n in rows}
    assert (dataset.source, dataset.inputs.name(0).startswith(path + os.sep)) == (path, True)

    file = next(file for file in empty_cache.glob("voltakit-unpacked/*/**/*.*"))
    written = file.stat().st_ctime_ns
    assert len(load_inputs([path], None)[0]) == 10
    assert file.stat().st_ctime_ns == written
    file.unlink()
    np.testing.assert_array_equal(load_dataset(path).inputs.digests(), dataset.inputs.digests())
    assert file.exists()


@pytest.mark.parametrize(
    ("name", "limit", "cause"),
    [
        ("../../../out.png", None, "outside"),
        ("a\\..\\..\\out.png", None, "outside"),
        ("{}/out.png", None, "outside"),
        ("b/out.png", "MAX_ZIP_FILES", "limits"),
        ("b/out.png", "MAX_ZIP_BYTES", "limits"),
    ],
)
def test_an_unsafe_zip_is_refused_before_anything_is_unpacked(tmp_path, empty_cache, monkeypatch, name, limit, cause):
    if limit:
        monkeypatch.setattr(f"voltakit.data.zips.{limit}", 1)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/1.png", photo(0))
        archive.writestr(name.format(tmp_path), photo(1))
    with pytest.raises(VoltakitError, match=cause):
        load_dataset(path)
    assert not list(tmp_path.rglob("*.png"))


def test_a_plain_table_of_whole_numbers_is_not_troubled_by_numbered_pictures_nearby(tmp_path):
    for folder in ("holiday", "icons"):
        (tmp_path / folder).mkdir()
        for number in (2, 3):
            Image.new("RGB", (4, 4)).save(tmp_path / folder / f"{number}.png")
    (tmp_path / "rows.csv").write_text("count,label\n" + "".join(f"{n * 7 % 101},{n % 2}\n" for n in range(100)))
    assert [column.name for column in load_dataset(tmp_path / "rows.csv").columns] == ["count"]
