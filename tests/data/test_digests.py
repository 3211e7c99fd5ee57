"""Digests follow content, whatever the memo holds."""

import hashlib
import os
import struct
import time

import numpy as np
import pytest

from voltakit.data.digests import digest_rows
from voltakit.data.photos import file_digests
from voltakit.data.photos.images import ImageArray, ImageFiles


def sha(content):
    return np.array(hashlib.sha256(content).digest()[:16], "S16")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VOLTAKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def files(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(file_digests, "SETTLE_NS", -(10**12))
    for name in "abc":
        (tmp_path / name).write_text(name * 9)
    return ImageFiles([str(tmp_path / name) for name in "abc"], str(tmp_path))


EXPECTED = [sha(name.encode() * 9) for name in "abc"]


def test_unchanged_files_are_read_once(files, monkeypatch):
    assert list(files.digests()) == EXPECTED
    monkeypatch.delattr(hashlib, "file_digest")
    assert list(files.take(np.array([2, 0])).digests()) == [EXPECTED[2], EXPECTED[0]]


def test_a_replacement_with_the_same_size_and_time_is_noticed(files, tmp_path):
    files.digests()
    before = (path := tmp_path / "b").stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.01)
        path.write_text("x" * 9)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files.digests()[1] == sha(b"x" * 9)


def test_a_file_written_this_moment_is_not_remembered(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(file_digests, "SETTLE_NS", 10**12)
    (tmp_path / "a").write_text("a")
    ImageFiles([str(tmp_path / "a")], str(tmp_path)).digests()
    assert not cache.exists()


@pytest.mark.parametrize("damage", [lambda memo: memo[:-5], lambda memo: memo[:-16] + bytes(16), lambda _: b""])
def test_a_damaged_memo_changes_nothing(files, cache, damage):
    files.digests()
    [memo] = (cache / "voltakit-digests").iterdir()
    memo.write_bytes(damage(memo.read_bytes()))
    assert list(files.digests()) == EXPECTED


def test_a_cache_that_cannot_be_written_changes_nothing(files, cache):
    cache.write_text("a file where the folder should be")
    assert list(files.digests()) == EXPECTED


def test_files_that_will_not_open_do_not_count_as_duplicates(tmp_path):
    assert len(set(ImageFiles([str(tmp_path / "x"), str(tmp_path / "y"), str(tmp_path)]).digests())) == 3


def test_a_row_digest_is_the_sha256_of_its_float32_bytes():
    rows = np.random.default_rng(0).normal(size=(700, 3000)).astype(np.float32)
    expected = [sha(struct.pack("<3000f", *row.tolist())) for row in rows]
    assert list(digest_rows(rows)) == expected
    assert list(digest_rows(np.asfortranarray(rows.astype(">f8")))) == expected


def test_the_sign_of_zero_and_the_bits_of_nan_do_not_matter():
    rows = np.array([[0, 0x7FC00000], [0x80000000, 0xFFC00123]], np.uint32).view(np.float32)
    assert list(digest_rows(rows)) == [sha(bytes.fromhex("00000000 0000c07f"))] * 2
    assert np.signbit(rows[1, 0])


def test_array_images_match_only_when_their_pixels_do():
    pixels = np.zeros((3, 2, 2, 3), np.uint8)
    pixels[1, 1, 1, 2] = 1
    first, second, third = ImageArray(pixels, "x").digests()
    assert first == third != second
