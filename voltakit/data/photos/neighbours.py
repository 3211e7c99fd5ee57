"""Nearest rows by cosine distance: exact in a small set, and among cells of similar rows in a large one."""

from collections.abc import Iterator

import numpy as np

from voltakit.arrays import Floats, Ints

MOST_IN_CELL = 4096  # a power of two, as a place in a cell is kept in the low bits of a distance
CELLS_PER_ROW = 3


def nearest(points: Floats, ranks: Ints) -> tuple[Ints, Floats]:
    """For each row of unit length, its neighbours of those ranks (1 is the nearest), and their distances."""
    found, distances = np.zeros((len(points), len(ranks)), "i4"), np.zeros((len(points), len(ranks)), "f4")
    for members, at_home in _cells(points):
        cell, kept = points[members].astype(np.float32), np.minimum(ranks, len(members) - 1)
        for queries in np.array_split(at_home, len(at_home) // 256 + 1):
            # Positive floats sort as their bits do, and sorting is several times faster than argsort.
            packed = np.abs(1 - cell[queries] @ cell.T).view(np.int32) & -MOST_IN_CELL
            packed |= np.arange(len(members), dtype=np.int32)
            packed[np.arange(len(queries)), queries] = queries - MOST_IN_CELL  # a row is its own rank 0
            packed.partition(kept.max())
            packed = np.sort(packed[:, : kept.max() + 1])[:, kept]
            found[members[queries]] = members[packed % MOST_IN_CELL]
            distances[members[queries]] = packed.view(np.float32)
    return found, distances


def unit(rows: Floats) -> Floats:
    scaled: Floats = rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + 1e-12)[:, None]
    return scaled


def _cells(points: Floats) -> Iterator[tuple[Ints, Ints]]:
    """The rows near each k-means centre, and the places among them of those to which it is the nearest."""
    if len(points) <= MOST_IN_CELL:
        yield np.arange(len(points)), np.arange(len(points))
        return
    rng, count = np.random.default_rng(0), int(2 * len(points) ** 0.5)
    sample = points[rng.choice(len(points), 24 * count, replace=False)].astype(np.float32)
    centres = sample[:count].copy()
    for _ in range(3):
        np.add.at(centres, _nearest_centres(sample, centres)[0][0], sample)
        centres = unit(centres)
    cells, closeness = (values.ravel() for values in _nearest_centres(points, centres))
    order = np.lexsort((closeness, cells))  # so that cutting up a crowded cell seldom parts two rows that are alike
    for cell in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        for part in np.array_split(cell, (len(cell) - 1) // MOST_IN_CELL + 1):
            yield part % len(points), np.flatnonzero(part < len(points))


def _nearest_centres(points: Floats, centres: Floats) -> tuple[Ints, Floats]:
    cells, closeness = np.zeros((CELLS_PER_ROW, len(points)), "i4"), np.zeros((CELLS_PER_ROW, len(points)), "f4")
    for start in range(0, len(points), 512):
        rows = slice(start, start + 512)
        scores = points[rows].astype(np.float32) @ centres.T
        for choice in range(CELLS_PER_ROW):
            best = np.arange(len(scores)), scores.argmax(1)
            cells[choice, rows], closeness[choice, rows], scores[best] = best[1], scores[best], -2
    return cells, closeness
