"""Data that a caller holds in memory: a table, an array, or either with its labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.data.dataset import IN_MEMORY, Column, Dataset, Inputs, Rows
from voltakit.data.from_arrays import as_images, as_labels, as_rows, with_labels
from voltakit.data.reading import Reading
from voltakit.errors import VoltakitError

_NO_COLUMN = "\0"  # as the label, it keeps a column called `y` among the inputs
_MOST_CHANNELS = 4


def read_in_memory(
    source: object,
    *,
    label: str | None,
    group: str | None,
    columns: tuple[Column, ...] | None,
    labelled: bool,
    reading: Reading,
) -> Dataset:
    if not isinstance(source, tuple | np.ndarray):
        from voltakit.data.tables.read import read_table  # here, so that photos never wait for DuckDB to load

        return read_table(source, label=label, group=group, columns=columns, labelled=labelled, reading=reading)
    if isinstance(source, tuple) and len(source) != 2:
        raise VoltakitError(f"The data is a tuple of {len(source)}. Give a pair: (inputs, labels).")
    if group is not None:
        raise VoltakitError(f"Arrays have no column {group!r} to group by. Give one table with labels and groups.")
    given, labels = source if isinstance(source, tuple) else (source, None)
    if isinstance(given, np.ndarray | list | tuple):
        inputs = _array_inputs(as_array(given, "inputs"), columns)
    else:
        inputs = read_in_memory(
            given, label=label or _NO_COLUMN, group=None, columns=columns, labelled=False, reading=reading
        ).inputs
    if not labelled:
        return Dataset(IN_MEMORY, inputs)
    if labels is None:
        raise VoltakitError("An array alone has no labels. Give a pair: (inputs, labels).")
    count = int(inputs.numbers[-1]) if isinstance(inputs, Rows) else len(inputs)
    names = as_labels(as_array(labels, "labels"), count, "The array of labels")
    if isinstance(inputs, Rows):
        names = names[inputs.numbers - 1]
    return with_labels(Dataset(IN_MEMORY, inputs), names, "The array of labels")


def as_batch(array: NDArray[Any], columns: tuple[Column, ...] | None) -> NDArray[Any]:
    """One photo or one row as a batch of one."""
    is_photo = columns is None and array.dtype == np.uint8 and array.ndim == 2
    is_colour_photo = array.ndim == 3 and array.shape[2] <= _MOST_CHANNELS
    return array[None] if is_photo or is_colour_photo or array.ndim == 1 else array


def _array_inputs(array: NDArray[Any], columns: tuple[Column, ...] | None) -> Inputs:
    if not array.size:
        raise VoltakitError(f"The array of shape {array.shape} is empty. Give one with data in it.")
    if array.ndim < 3:
        return as_rows(array, IN_MEMORY, "The array", columns)
    if array.ndim == 3 and array.shape[2] <= _MOST_CHANNELS:
        raise VoltakitError(f"The array of shape {array.shape} is one photo. Give a batch, shaped [N, H, W, 3].")
    return as_images(array, IN_MEMORY, "The array")


def as_array(values: object, what: str) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise VoltakitError(f"The {what} differ in shape. Give them all one shape, or save photos as files.") from error
