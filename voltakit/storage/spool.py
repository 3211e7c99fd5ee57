"""Arrays of any length in bounded memory: one that is too large lives in a file, and is read by rows."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

from voltakit.arrays import Bools, Ints
from voltakit.storage.cache import cache_folder, explaining_cache_errors

MOST_BYTES_IN_MEMORY = 1_000_000_000
PIECE_BYTES = 4_000_000

Selection = int | np.integer[Any] | slice | Ints | Bools


@final
class Spool:
    """Indexed by rows as an array is, from any thread. It starts as zeros.

    Its file is in the cache folder, as the temporary one is often memory, and has no name, so even a kill removes it.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.ndim, self.dtype = shape, len(shape), np.dtype(dtype)
        self._row_bytes, self._turn = _row_bytes(shape, dtype), Lock()
        with explaining_cache_errors():
            cache_folder().mkdir(parents=True, exist_ok=True)
            # A larger buffer would be filled again for every row.
            self._file: Any = TemporaryFile(buffering=16, dir=cache_folder())  # noqa: SIM115 - closed with the spool
            weakref.finalize(self, self._file.close)
            self._file.truncate(len(self) * self._row_bytes)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, selection: Selection) -> NDArray[Any]:
        rows = self._numbers(selection)
        values = np.empty(rows.shape + self.shape[1:], self.dtype)
        self._transfer(self._file.readinto, rows.ravel(), values)
        return values

    def __setitem__(self, selection: slice | Ints, values: NDArray[Any]) -> None:
        rows = self._numbers(selection)
        content = np.ascontiguousarray(np.broadcast_to(values, rows.shape + self.shape[1:]), self.dtype)
        with explaining_cache_errors():
            self._transfer(self._file.write, rows, content)
            self._file.flush()

    def _numbers(self, selection: Selection) -> Ints:
        rows = np.arange(*selection.indices(len(self))) if isinstance(selection, slice) else np.asarray(selection)
        if rows.dtype == bool and rows.shape == (len(self),):
            return np.flatnonzero(rows)
        if isinstance(selection, tuple) or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= len(self))).any():
            raise IndexError(f"A spool is indexed by whole rows, from 0 to {len(self) - 1}.")
        return rows.astype(np.int64)

    def _transfer(self, move: Callable[[memoryview], int], rows: Ints, values: NDArray[Any]) -> None:
        """One call for each run of neighbouring rows."""
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        edges = (np.append(starts, len(rows)) * self._row_bytes).tolist()
        content = values.reshape(-1).view(np.uint8).data
        with self._turn:
            for offset, start, end in zip((rows[starts] * self._row_bytes).tolist(), edges, edges[1:], strict=False):
                self._file.seek(offset)
                move(content[start:end])


Stored = NDArray[Any] | Spool


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Stored:
    """Zeros, in memory if they fit."""
    fits = shape[0] * _row_bytes(shape, dtype) <= MOST_BYTES_IN_MEMORY
    return np.zeros(shape, dtype) if fits else Spool(shape, dtype)


def pieces(array: Stored) -> Iterator[slice]:
    """Runs of rows that are small enough to work on, in order."""
    step = max(1, PIECE_BYTES // max(1, _row_bytes(array.shape, array.dtype)))
    return (slice(start, min(start + step, len(array))) for start in range(0, len(array), step))


def assemble(shape: tuple[int, ...], dtype: DTypeLike, piece: Callable[[slice], NDArray[Any]]) -> Stored:
    """An array from a function that gives its rows, which is called in their order."""
    array = allocate(shape, dtype)
    for rows in pieces(array):
        array[rows] = piece(rows)
    return array


def take_rows(array: Stored, rows: Ints) -> Stored:
    """Taking every row in order copies nothing."""
    if len(rows) == len(array) and (rows == np.arange(len(rows))).all():
        return array
    return assemble((len(rows), *array.shape[1:]), array.dtype, lambda part: array[rows[part]])


def join_rows(arrays: Sequence[Stored]) -> Stored:
    if len(arrays) == 1:
        return arrays[0]
    joined, start = allocate((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype), 0
    for array in arrays:
        for rows in pieces(array):
            joined[start + rows.start : start + rows.stop] = array[rows]
        start += len(array)
    return joined


def _row_bytes(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return math.prod(shape[1:]) * np.dtype(dtype).itemsize
