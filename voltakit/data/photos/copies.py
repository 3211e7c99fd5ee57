"""Altered copies of a photo. Features and sketches each propose pairs, and a pair holds if its sketches line up."""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product

import numpy as np

from voltakit.arrays import Floats, Ints, Pixels
from voltakit.data.photos.neighbours import nearest, unit
from voltakit.storage.spool import Stored, pieces

SIDE = 16
SEARCH_WIDTH = 128
RANKS = (1, 2, 3, 5, 8, 16)  # the neighbours that are tried: the far ones join the parts of a large group
STRANGER_RANK = 32  # this neighbour shows how alike different photos are thereabouts
NEAREST_RATIO, FEATURE_RATIO, SKETCH_RATIO = 0.75, 0.6, 0.6  # a neighbour is tried within this share of its distance
MOST_MISMATCH, MISMATCH_RATIO = 0.2, 0.25  # a pair holds under that mismatch, and under that share of a stranger's
LONE_RANK, LONE_RATIO, LENIENCE = 5, 0.5, 2.5  # a pair far closer in features than the rest may be tilted or a burst
CROP_PENALTY = 0.02  # among so many crops, one fits a little better by chance
MOST_FAILURES = 2  # bounds the work that one photo can cause
MOST_COPIES = 64
PRODUCTS = ((0, 0), (0, 1), (1, 1))  # of a pair of sketches: a variance, the covariance and the other variance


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
    # In the order of their sketches' checksums, neither the rows' own order nor the rounding of features matters.
    checksums = _checksums(sketches) >> 32 << 32 | _checksums(features) >> 32
    _, rows, places = np.unique(checksums, return_index=True, return_inverse=True)
    ranks = np.minimum([*RANKS, STRANGER_RANK], max(2, len(rows) // 3))
    views = nearest(_points(sketches, rows, _spectrum), ranks), nearest(_points(features, rows, np.asarray), ranks)

    by_sketch, stranger = views[0][0], views[1][0][:, -1]
    # Poor features may take a photo's own copy for a stranger.
    strangers = by_sketch[:, -1], np.where((stranger == by_sketch[:, :3].T).any(0), by_sketch[:, -1], stranger)

    def compare(measure: Callable[[Floats, Floats], Floats], pairs: Ints) -> Floats:
        parts = np.array_split(rows[pairs], pairs.shape[1] // 128 + 1, axis=1)
        return np.concatenate([measure(_squares(sketches[one]), _squares(sketches[other])) for one, other in parts])

    groups: Ints = np.arange(len(rows))
    failures, limits = np.zeros(len(rows), int), np.full(len(rows), np.nan)
    for step, by_features in product(range(len(RANKS)), (False, True)):
        found, distances = views[by_features]
        ratio = (FEATURE_RATIO if step else NEAREST_RATIO) if by_features else SKETCH_RATIO
        close = (distances[:, step] < ratio * distances[:, -1]) & (failures < MOST_FAILURES)
        asking = np.flatnonzero(close & (groups != groups[found[:, step]]))
        pairs, once = np.unique(np.sort([asking, found[asking, step]], axis=0), return_index=True, axis=1)
        lone = distances[asking[once], step] < LONE_RATIO * distances[pairs, RANKS.index(LONE_RANK)].min(0)
        # A crop changes a sketch, so only features propose cropped copies.
        mismatch = compare(_cropped_mismatch if by_features else _mismatch, pairs) / np.where(
            lone & by_features, LENIENCE, 1
        )

        new = np.unique(pairs[(mismatch < MOST_MISMATCH) & np.isnan(limits[pairs])])
        usual = np.min([compare(_mismatch, np.stack([new, each[new]])) for each in strangers], axis=0)
        limits[new] = np.minimum(MOST_MISMATCH, MISMATCH_RATIO * usual)
        holds = mismatch < limits[pairs].min(0)
        failures[pairs[:, ~holds]] += by_features

        links = groups[pairs[:, holds]]
        joined = components(len(rows), *links)
        small = np.bincount(joined[groups])[joined[links[0]]] <= MOST_COPIES  # or a film would chain into one group
        groups = components(len(rows), *links[:, small])[groups]
    return groups[places]


def components(count: int, first: Ints, second: Ints) -> Ints:
    """A number for each of `count` items, equal for those that the pairs connect."""
    from scipy.sparse import coo_array, csgraph

    pairs = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(csgraph.connected_components(pairs, directed=False)[1], np.int64)


def _checksums(array: Stored) -> Ints:
    words = (np.ascontiguousarray(array[part]).view(np.uint32) for part in pieces(array))
    return np.concatenate([w @ np.random.default_rng(0).integers(2**64, size=w.shape[1], dtype="u8") for w in words])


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
    """The same once both are cropped to what they share, which is sought along each axis in turn, ever more finely."""
    mismatch = _mismatch(first, second)
    doubtful = mismatch > CROP_PENALTY
    sketches = np.stack([first[doubtful], second[doubtful]])
    cropped = _resampling(np.zeros(1), np.ones(1)) @ sketches
    for steps in (4, 4, 9, 9):
        (crops, slopes), lines = _croppings(steps), cropped.mT.copy()
        own, shared, other = ((lines[a] @ cropped[b]).reshape(-1, SIDE**2) @ slopes[a + b] for a, b in PRODUCTS)
        best = crops[:, (shared / np.sqrt(np.abs(own * other) + 1)).argmax(1)]
        sketches = sketches.mT.copy()
        cropped = best @ sketches
    fit = np.einsum("nij,nij->n", *map(_detail, best @ lines))
    mismatch[doubtful] = np.minimum(mismatch[doubtful], 1 - fit + CROP_PENALTY)
    return mismatch


@cache
def _croppings(steps: int) -> tuple[Floats, list[Floats]]:
    """For each way that two crops may overlap along an axis, mirrored or not: the matrices that take the overlap from
    each, and those that turn the products of two sketches' lines into the products of the overlaps' slopes."""
    shifts = np.array([ends for ends in product(range(-steps, steps + 1), repeat=2) if abs(sum(ends)) <= steps])
    cuts = np.stack([shifts, -shifts]).clip(0) * 0.3 / steps
    one, other = _resampling(cuts[..., :1], 1 - cuts.sum(2, keepdims=True))
    crops = np.stack([np.vstack([one, one]), np.vstack([other, other[:, :, ::-1]])])
    slopes = np.diff(crops, axis=2)
    return crops, [(slopes[a].mT @ slopes[b]).reshape(-1, SIDE**2).T.copy() for a, b in PRODUCTS]


def _resampling(start: Floats, length: Floats) -> Floats:
    places = (start + length * (np.arange(14) + 0.5) / 14)[..., None]
    weights = np.exp(-((((np.arange(SIDE) + 0.5) / SIDE - places) * 18 / length[..., None]) ** 2))
    return np.asarray(weights / weights.sum(-1, keepdims=True), np.float32)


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
