"""Altered copies of a photo. Features and sketches each propose pairs, and a pair holds if its sketches line up."""

from collections.abc import Callable
from functools import cache, lru_cache
from zlib import crc32

import numpy as np

from voltakit.arrays import Floats, Ints, Pixels
from voltakit.data.photos.neighbours import nearest, unit
from voltakit.storage.spool import Stored, pieces

SIDE = 16
SEARCH_WIDTH = 128
RANKS = (1, 2, 3, 5, 8, 16)  # the neighbours that are tried: the far ones join the parts of a large group
STRANGER_RANK = 32  # this neighbour shows how alike different photos are thereabouts
NEAREST_RATIO, FEATURE_RATIO, SKETCH_RATIO = 0.8, 0.6, 0.4  # a neighbour is tried within this share of its distance
MOST_MISMATCH, MISMATCH_RATIO = 0.2, 0.25  # it holds if under that mismatch, and under that share of the stranger's
CROP_PENALTY = 0.02  # among so many crops, one fits a little better by chance
MOST_FAILURES = 2
MOST_COPIES = 64


def sketch(pixels: Pixels) -> Pixels:
    """The whole frame as 16 × 16 greys, flattened, with the contrast stretched."""
    (rows, down), (columns, across) = _shrinking(pixels.shape[0]), _shrinking(pixels.shape[1])
    grey = down @ (pixels.take(rows, 0).take(columns, 1) @ np.array([0.3, 0.59, 0.11], np.float32)) @ across.T
    grey -= grey.min()
    stretched: Pixels = (grey.ravel() * (255 / max(grey.max(), 1)) + 0.5).astype(np.uint8)
    return stretched


def find_copies(features: Stored, sketches: Stored) -> Ints:
    """A number for each row, equal for the copies of one photo."""
    if len(features) < 2:
        return np.arange(len(features))
    # Taking the distinct rows in the order of their checksums makes their own order irrelevant.
    _, rows, places = np.unique(_checksums(features) << 32 | _checksums(sketches), True, True)
    ranks = np.minimum([*RANKS, STRANGER_RANK], max(2, len(rows) // 3))
    by_sketch, sketch_distances = nearest(_points(sketches, rows, _spectrum), ranks)
    by_features, feature_distances = nearest(_points(features, rows, np.asarray), ranks)

    def compare(measure: Callable[[Floats, Floats], Floats], pairs: Ints) -> Floats:
        parts = np.array_split(rows[pairs], pairs.shape[1] // 128 + 1, axis=1)
        return np.concatenate([measure(_squares(sketches[one]), _squares(sketches[other])) for one, other in parts])

    groups, failures, limits = np.arange(len(rows)), np.zeros(len(rows), int), np.full(len(rows), np.nan)
    for step in range(len(RANKS)):
        for found, distances, ratio in (
            (by_sketch, sketch_distances, SKETCH_RATIO),
            (by_features, feature_distances, FEATURE_RATIO if step else NEAREST_RATIO),
        ):
            close = distances[:, step] < ratio * distances[:, -1]
            asking = np.flatnonzero(close & (groups != groups[found[:, step]]) & (failures < MOST_FAILURES))
            pairs = np.unique(np.sort([asking, found[asking, step]], axis=0), axis=1)
            mismatch = compare(_cropped_mismatch, pairs)
            new = np.unique(pairs[(mismatch < MOST_MISMATCH) & np.isnan(limits[pairs])])
            usual = [compare(_mismatch, np.stack([new, strangers[new, -1]])) for strangers in (by_sketch, by_features)]
            limits[new] = np.minimum(MOST_MISMATCH, MISMATCH_RATIO * np.min(usual, axis=0))
            holds = mismatch < limits[pairs].min(0)
            failures[pairs[:, ~holds]] += 1
            links = groups[pairs[:, holds]]
            joined = components(len(rows), *links)
            groups = components(len(rows), *links[:, np.bincount(joined[groups])[joined[links[0]]] <= MOST_COPIES])[
                groups
            ]
    return groups[places]


def components(count: int, first: Ints, second: Ints) -> Ints:
    """A number for each of `count` items, equal for those that the pairs connect."""
    from scipy.sparse import coo_array, csgraph

    pairs = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(csgraph.connected_components(pairs, directed=False)[1], np.int64)


def _checksums(array: Stored) -> Ints:
    return np.array([crc32(row.tobytes()) for part in pieces(array) for row in array[part]], np.uint64)


def _points(array: Stored, rows: Ints, describe: Callable[[Floats], Floats]) -> Floats:
    """Those rows, standardised, projected to a few columns and scaled to unit length."""
    sample = describe(array[rows[:1024]])
    mean, spread = sample.mean(0), sample.std(0)
    projection = np.linalg.qr(np.random.default_rng(0).normal(size=(len(mean), SEARCH_WIDTH)))[0]
    projection = (projection / (spread + 0.1 * spread.mean() + 1e-12)[:, None]).astype(np.float32)
    points = np.zeros((len(rows), projection.shape[1]), np.float16)
    for places in np.array_split(np.argsort(rows), len(rows) // 512 + 1):
        points[places] = unit((describe(array[rows[places]]) - mean) @ projection)
    return points


def _spectrum(sketches: Floats) -> Floats:
    """The strengths of the coarser waves in a sketch, which flips and quarter turns leave as they are."""
    order = np.arange(10, dtype=np.float32)
    waves = np.cos(np.outer(order, np.arange(SIDE, dtype=np.float32) + 0.5) * (np.pi / SIDE))
    strengths = np.abs(waves @ _squares(sketches) @ waves.T) * np.hypot(order, order[:, None])
    above, below = strengths[:, *np.triu_indices(len(order))], strengths.mT[:, *np.triu_indices(len(order))]
    return unit(np.hstack([np.maximum(above, below), np.minimum(above, below)]))


def _mismatch(first: Floats, second: Floats) -> Floats:
    """One less the correlation of the detail in two sketches, in the best of the eight orientations."""
    one, other = _detail(first), _detail(second)
    turns = [turned[:, ::down, ::across] for turned in (other, other.mT) for down in (1, -1) for across in (1, -1)]
    return np.asarray(1 - np.max([np.einsum("nij,nij->n", one, turned) for turned in turns], axis=0))


def _cropped_mismatch(first: Floats, second: Floats) -> Floats:
    """The same once both are cropped to what they share, which is sought along each axis in turn."""
    mismatch = _mismatch(first, second)
    doubtful = mismatch > CROP_PENALTY
    first, second = first[doubtful], second[doubtful]
    crops, other_crops, (shared, own, others) = _croppings()
    one, other = crops[len(crops) // 4] @ first, crops[len(crops) // 4] @ second
    for _ in range(4):
        covariance, *variances = (
            (left.mT.copy() @ right).reshape(-1, SIDE**2) @ slopes
            for left, right, slopes in ((one, other, shared), (one, one, own), (other, other, others))
        )
        best = (covariance / np.sqrt(np.abs(variances[0] * variances[1]) + 1)).argmax(1)
        first, second, last = first.mT.copy(), second.mT.copy(), (one, other)
        one, other = crops[best] @ first, other_crops[best] @ second
    aligned = np.einsum("nij,nij->n", _detail(last[0] @ crops[best].mT), _detail(last[1] @ other_crops[best].mT))
    mismatch[doubtful] = np.minimum(mismatch[doubtful], 1 - aligned + CROP_PENALTY)
    return mismatch


@cache
def _croppings() -> tuple[Floats, Floats, list[Floats]]:
    """For each way that two crops may overlap along an axis, mirrored or not: the matrices that take the overlap from
    each, and those that give the covariance and variances of its slopes from the products of two sketches' lines."""
    shifts = np.array([(start, end) for start in range(-9, 10) for end in range(-9, 10) if abs(start + end) < 10]) / 30
    crops, others = (_resampling(cut[:, :1], 1 - cut.sum(1)[:, None]) for cut in (shifts.clip(0), (-shifts).clip(0)))
    crops, others = np.vstack([crops, crops]), np.vstack([others, others[:, :, ::-1]])
    one, other = np.diff(crops, axis=1), np.diff(others, axis=1)
    return crops, others, [(a.mT @ b).reshape(len(a), -1).T for a, b in ((one, other), (one, one), (other, other))]


def _resampling(start: Floats, length: Floats) -> Floats:
    places = (start + length * (np.arange(14) + 0.5) / 14)[..., None]
    weights = np.exp(-((((np.arange(SIDE) + 0.5) / SIDE - places) * 18 / length[..., None]) ** 2))
    return np.asarray(weights / weights.sum(2, keepdims=True), np.float32)


@lru_cache(1024)
def _shrinking(length: int) -> tuple[Ints, Floats]:
    """The pixels to read along an axis, and their weights in each line of the sketch."""
    count = min(max(length, SIDE), 112)
    places = (np.arange(count) + 0.5) / count
    weights = np.maximum(0, 1 - np.abs(places * SIDE - 0.5 - np.arange(SIDE)[:, None]))
    return (places * length).astype(int), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _squares(sketches: Floats) -> Floats:
    return sketches.reshape(-1, SIDE, SIDE).astype(np.float32)


def _detail(squares: Floats) -> Floats:
    """The Laplacian, of unit length: shading alone makes no two photos alike."""
    around = squares[:, :-2, 1:-1] + squares[:, 2:, 1:-1] + squares[:, 1:-1, :-2] + squares[:, 1:-1, 2:]
    detail = around - 4 * squares[:, 1:-1, 1:-1]
    return np.asarray(detail / np.sqrt(np.einsum("nij,nij->n", detail, detail) + 1)[:, None, None])
