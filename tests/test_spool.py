"""Data that is too large for memory gives the results that it would give in memory."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import write_photos, write_table

import voltakit
from voltakit.data.load import load_dataset
from voltakit.storage import spool
from voltakit.storage.spool import Spool, assemble, join_rows, take_rows


def spool_everything(patch, piece_bytes=1000):
    patch.setattr(spool, "MOST_BYTES_IN_MEMORY", 0)
    patch.setattr(spool, "PIECE_BYTES", piece_bytes)


@pytest.mark.parametrize(("row", "dtype"), [((1,), np.uint8), ((37,), np.float32), ((5, 4, 3), np.uint8)])
def test_a_spool_reads_and_writes_as_an_array_does(row, dtype):
    rng = np.random.default_rng(0)
    array, stored = np.zeros((50, *row), dtype), Spool((50, *row), dtype)
    for _ in range(20):
        for rows in (rng.permutation(50)[:9], slice(*sorted(rng.integers(0, 60, 2)))):
            array[rows] = stored[rows] = rng.integers(0, 255, array[rows].shape)
        for rows in (rng.integers(50), rng.integers(0, 50, 70), rng.random(50) < 0.5, slice(3, None, 7), slice(0)):
            np.testing.assert_array_equal(stored[rows], array[rows], strict=True)
    for wrong in (50, -1, (1, 0), np.ones(49, bool)):
        with pytest.raises(IndexError):
            stored[wrong]


def test_threads_share_a_spool(monkeypatch):
    spool_everything(monkeypatch)
    array = np.random.default_rng(0).random((4000, 8))
    stored, order = assemble(array.shape, array.dtype, array.__getitem__), np.random.default_rng(1).permutation(4000)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(np.vstack(list(pool.map(stored.__getitem__, np.split(order, 8)))), array[order])
    np.testing.assert_array_equal(join_rows([take_rows(stored, order), array])[:], np.vstack([array[order], array]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", [np.float32, np.asfortranarray, lambda values: values.astype(">f8")])
def test_an_archive_is_read_in_pieces_whatever_its_layout(tmp_path, monkeypatch, save, layout):
    spool_everything(monkeypatch)
    features = np.random.default_rng(0).random((300, 7), np.float32)
    save(tmp_path / "rows.npz", features=layout(features), labels=np.arange(300) % 2)
    values = load_dataset(tmp_path / "rows.npz").inputs.values
    np.testing.assert_array_equal(values[:], features, strict=True)


def test_a_flipped_bit_in_an_archive_is_noticed(tmp_path):
    np.savez(path := tmp_path / "rows.npz", features=np.ones((9000, 7), np.float32), labels=np.arange(9000) % 2)
    content = bytearray(path.read_bytes())
    content[50_000] ^= 1
    path.write_bytes(content)
    with pytest.raises(voltakit.VoltakitError, match="CRC"):
        load_dataset(path)


def test_a_spool_leaves_nothing_and_names_the_cure_where_it_cannot_be_written(empty_cache, monkeypatch):
    Spool((10, 2), np.float32)[:5] = np.ones((5, 2))
    assert not list(empty_cache.iterdir())
    (empty_cache / "file").touch()
    monkeypatch.setenv("VOLTAKIT_CACHE", str(empty_cache / "file"))
    with pytest.raises(voltakit.VoltakitError, match="VOLTAKIT_CACHE"):
        Spool((10, 2), np.float32)


def test_photos_train_the_same_model_from_a_spool(photo_run, photos, backbone, tmp_path, monkeypatch):
    spool_everything(monkeypatch)
    again = voltakit.train(photos, **backbone, device="cpu", out=tmp_path / "run")
    assert (again.run / "heads.safetensors").read_bytes() == (photo_run.run / "heads.safetensors").read_bytes()
    apart = write_photos(tmp_path / "test", per_class=5, seed=1)
    compared = voltakit.compare(photos, test=apart, **backbone, methods="volta", seeds=1, timing=False)
    assert compared.test_rows == 15


def test_a_spooled_table_goes_through_every_command(table_run, table_onnx, table, tmp_path, monkeypatch):
    wanted = voltakit.predict(table_onnx, table)
    spool_everything(monkeypatch)
    model = voltakit.export(table_run.run, out=tmp_path / "model.onnx").path
    assert voltakit.predict(model, table) == wanted
    measured = voltakit.bench(model, data=table, ood=table, shift="generated", seconds=0.01).measurements[0]
    assert measured.shift
    assert voltakit.calibrate(
        model, write_table(tmp_path / "new.csv", 200, seed=1), out=tmp_path / "again.onnx"
    ).refitted


@pytest.mark.parametrize("copies", [1, 2])
def test_preparing_spooled_rows_takes_a_fraction_of_their_size(tmp_path, monkeypatch, copies):
    from voltakit.run.planning import make_plan, open_sources

    features = np.random.default_rng(0).random((10_000 // copies, 1000), np.float32).repeat(copies, 0)
    np.savez(path := tmp_path / "rows.npz", features=features, labels=np.arange(len(features)) // copies % 2)
    np.savez(test := tmp_path / "test.npz", features=features[:10] + 1, labels=np.arange(10) % 2)
    spool_everything(monkeypatch, piece_bytes=500_000)
    tracemalloc.start()
    prepared = make_plan(open_sources(path, test, None, None), None, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 5
    np.testing.assert_array_equal(prepared.features[9999:10_001], [features[-1], features[0] + 1])
