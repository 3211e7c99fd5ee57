"""Content hashes, which key the feature cache and tell duplicates. Runs store them, so they never change."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Digests, Ints, Keys
from voltakit.storage.spool import Stored, pieces

DIGEST_BYTES = 16
DIGEST_TYPE = f"S{DIGEST_BYTES}"


def digest_array(array: NDArray[Any]) -> bytes:
    hasher = hashlib.sha256(str(array.shape).encode())
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.digest()[:DIGEST_BYTES]


def digest_arrays(arrays: Iterable[NDArray[Any]]) -> Digests:
    return np.fromiter(map(digest_array, arrays), dtype=DIGEST_TYPE)


def digest_rows(rows: Stored) -> Digests:
    """The SHA-256 of each row of a table as little-endian float32, with one zero and one NaN."""
    digests = np.empty(len(rows), dtype=DIGEST_TYPE)
    for piece in pieces(rows):
        block = _canonical(rows[piece])
        packed = block.view(f"V{block.shape[1] * block.itemsize}").ravel().tolist()
        digests[piece] = [hashlib.sha256(row).digest() for row in packed]
    return digests


def row_keys(rows: Stored, names: Sequence[str], categories: Sequence[Sequence[str] | None]) -> Keys:
    """A hash of each row that goes by the names of columns and categories, so that a new category changes none."""
    keys, factors = np.empty(len(rows), np.uint64), name_keys(names) | np.uint64(1)
    named = {place: np.append(name_keys(values), np.uint64(0)) for place, values in enumerate(categories) if values}
    for piece in pieces(rows):
        block = _canonical(rows[piece])
        cells = block.view("<u4").astype(np.uint64)
        for place, of_category in named.items():
            cells[:, place] = of_category[
                np.nan_to_num(block[:, place], nan=-1).astype(int).clip(-1, len(of_category) - 1)
            ]
        keys[piece] = cells @ factors
    return keys


def short_keys(digests: Digests) -> Keys:
    return np.ascontiguousarray(digests.astype("S8")).view(">u8").astype(np.uint64)


def name_keys(names: Iterable[str]) -> Keys:
    return short_keys(np.array([hashlib.sha256(ascii(name).encode()).digest() for name in names], DIGEST_TYPE))


def scramble(keys: Keys | Ints, salt: int = 0) -> Keys:
    """Numbers that look drawn at random, each from nothing but its key and the salt (SplitMix64)."""
    mixed = keys.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed


def numbered(keys: Keys) -> Keys:
    """Equal keys told apart as the first, the second and so on."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return keys + scramble(counts)


def locate(wanted: Keys, among: Keys) -> Ints:
    """Where each wanted key is among the others, or −1."""
    if not len(among):
        return np.full(len(wanted), -1)
    order = np.argsort(among)
    places = order[among[order].searchsorted(wanted).clip(max=len(among) - 1)]
    return np.where(among[places] == wanted, places, -1)


def _canonical(rows: NDArray[Any]) -> NDArray[Any]:
    block = rows.astype("<f4", order="C")
    block[block == 0] = 0
    block.view("<u4")[np.isnan(block)] = 0x7FC00000
    return block
