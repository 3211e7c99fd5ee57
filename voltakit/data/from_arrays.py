"""Arrays of pixels or numbers, and arrays of labels, to a data set. `subject` is what messages call an array."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Names
from voltakit.data.dataset import Column, Dataset, Rows
from voltakit.data.labels import check_classes, refuse_continuous, unify_numbers
from voltakit.data.limits import MAX_COLUMNS
from voltakit.data.photos.images import ImageArray
from voltakit.errors import VoltakitError
from voltakit.storage.spool import Stored, assemble
from voltakit.wording import counted

logger = logging.getLogger(__name__)


def as_images(pixels: Stored, origin: str, subject: str) -> ImageArray:
    if pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[3:] not in ((), (1,), (3,)) or 0 in pixels.shape:
        raise VoltakitError(
            f"{subject} is {pixels.dtype} of shape {pixels.shape}. "
            "Give photos as uint8 from 0 to 255, shaped [N, H, W, 3] or, for grey, [N, H, W]."
        )
    return ImageArray(pixels, origin)


def as_rows(features: Stored, origin: str, subject: str, columns: tuple[Column, ...] | None) -> Rows:
    if features.ndim != 2 or features.dtype.kind not in "biuf" or not 0 < features.shape[1] <= MAX_COLUMNS:
        raise VoltakitError(
            f"{subject} is {features.dtype} of shape {features.shape}. "
            f"Give numbers shaped [N, D], with D from 1 to {MAX_COLUMNS:,}, or a table with named columns."
        )
    width = features.shape[1]
    if columns is not None and len(columns) != width:
        raise VoltakitError(
            f"{subject} has {counted(width, 'column')} and the model takes {len(columns)}. "
            "Give the columns that it was trained on, in the same order."
        )
    values = features
    if features.dtype != np.float32 or not features[:2].flags.c_contiguous:
        with np.errstate(over="ignore"):
            values = assemble(features.shape, np.float32, features.__getitem__)
    columns = columns or tuple(Column(f"feature_{place}") for place in range(width))
    return Rows(values, columns, origin, np.arange(1, len(values) + 1))


def per_row(values: NDArray[Any], count: int, subject: str) -> NDArray[Any]:
    if values.shape not in ((count,), (count, 1)):
        raise VoltakitError(f"{subject} has shape {values.shape}. Give one value for each of {count:,} rows.")
    return values.ravel()


def as_labels(values: NDArray[Any], count: int, subject: str, classes: Stored | None = None) -> Names:
    """Names from names, numbers, or one-hot rows."""
    if values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all():
        if (several := np.flatnonzero(values.sum(axis=1) != 1)).size:
            raise VoltakitError(f"{subject} has no class or several in row {several[0] + 1}. Give each row one class.")
        values = values.argmax(axis=1)
    values = per_row(values, count, subject)
    if classes is None or values.dtype.kind in "US":
        return as_names(values)
    names = as_names(np.asarray(classes).ravel())
    if not np.isin(values, np.arange(len(names))).all():
        raise VoltakitError(f"{subject} do not all index its 'classes'. Number them from 0 to {len(names) - 1}.")
    return names[values.astype(np.intp)]


def with_labels(dataset: Dataset, labels: Names, subject: str) -> Dataset:
    """The rows that have a label."""
    kept = np.flatnonzero(labels != "")
    if not len(kept):
        raise VoltakitError(f"{subject} is empty. Give a class for each row.")
    classes = np.unique(labels[kept]).tolist()
    refuse_continuous(classes, len(kept), subject)
    check_classes(classes, subject)
    dataset = replace(dataset, labels=labels)
    if len(kept) == len(labels):
        return dataset
    logger.warning("Left out %s of %s with no label.", counted(len(labels) - len(kept), "row"), dataset.source)
    return dataset.take(kept)


def as_names(values: NDArray[Any]) -> Names:
    if values.dtype == object:  # which cannot always be sorted
        values = np.array([_as_name(value) for value in values], dtype=np.str_)
    distinct, places = np.unique(values, return_inverse=True)
    return np.array(unify_numbers([_as_name(value) for value in distinct.tolist()]), dtype=np.str_)[places]


def _as_name(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    if value is None or type(value).__name__ == "NAType":  # pandas' missing value
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
