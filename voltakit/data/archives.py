"""Arrays in one file: NumPy's .npz, and the .mat files that SVHN comes in."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Names
from voltakit.data.dataset import Column, Dataset, Rows
from voltakit.data.labels import check_classes, refuse_continuous
from voltakit.data.limits import MAX_COLUMNS
from voltakit.data.photos.images import ImageArray
from voltakit.errors import VoltakitError
from voltakit.storage.spool import Stored, assemble
from voltakit.wording import counted, first_line, listing

logger = logging.getLogger(__name__)

_INPUTS = {"images", "features"}
_Arrays = dict[str, Stored]


def read_archive(path: Path, *, group: str | None, columns: tuple[Column, ...] | None, labelled: bool) -> Dataset:
    wanted = {*_INPUTS, *(("labels", "classes") if labelled else ()), *([group] if group else ())}
    arrays = _read_svhn(path) if path.suffix.lower() == ".mat" else _read_npz(path, wanted)
    inputs = _images(arrays["images"], path) if "images" in arrays else _rows(arrays["features"], path, columns)
    if not len(inputs):
        raise VoltakitError(f"{path} has no rows. Save it again with data in it.")
    groups = _as_names(_per_row(arrays, group, len(inputs), path)) if group else None
    if not labelled:
        return Dataset(str(path), inputs, groups=groups)

    labels = _labels(_per_row(arrays, "labels", len(inputs), path), arrays.get("classes"), path)
    kept = np.flatnonzero(labels != "")
    if not len(kept):
        raise VoltakitError(f"Every label in {path} is empty. Save it again with a class for each row.")
    classes, subject = np.unique(labels[kept]).tolist(), f"'labels' in {path}"
    refuse_continuous(classes, len(kept), subject)
    check_classes(classes, subject)
    dataset = Dataset(str(path), inputs, labels, groups)
    if len(kept) == len(labels):
        return dataset
    logger.warning("Left out %s of %s with no label.", counted(len(labels) - len(kept), "row"), path.name)
    return dataset.take(kept)


def _read_npz(path: Path, wanted: set[str]) -> _Arrays:
    with path.open("rb") as stream:
        try:
            archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            arrays = {name: _read_array(archive, name) for name in wanted.intersection(archive.files)}
        except (VoltakitError, MemoryError):
            raise
        except Exception as error:  # zipfile, zlib and NumPy each have their own
            if "pickle" in str(error):
                raise VoltakitError(
                    f"{path} holds Python objects, which could run code when loaded. "
                    "Save plain arrays, with text as array.astype(str)."
                ) from error
            raise VoltakitError(
                f"{path} cannot be read as an .npz file ({first_line(error)}). Save it with numpy.savez."
            ) from error
    if not arrays.keys() & _INPUTS:
        raise VoltakitError(
            f"{path} holds {listing(archive.files) or 'nothing'}. Name its arrays 'images' or "
            "'features', and 'labels', as in numpy.savez(file, images=x, labels=y)."
        )
    return arrays


def _read_array(archive: np.lib.npyio.NpzFile, name: str) -> Stored:
    """Inputs are read in pieces, unless they were saved by columns. NumPy itself reads only whole arrays."""
    if name in _INPUTS and archive.zip and f"{name}.npy" in archive.zip.namelist():
        with archive.zip.open(f"{name}.npy") as member:
            if np.lib.format.read_magic(member) == (1, 0):
                shape, by_columns, dtype = np.lib.format.read_array_header_1_0(member)
                if len(shape) > 1 and not by_columns and dtype.kind in "biuf":

                    def piece(rows: slice) -> NDArray[Any]:
                        wanted = (rows.stop - rows.start, *shape[1:])
                        return np.ndarray(wanted, dtype, member.read(math.prod(wanted) * dtype.itemsize))

                    return assemble(shape, dtype, piece)
    return np.asarray(archive[name])


def _read_svhn(path: Path) -> _Arrays:
    from scipy.io import loadmat

    with path.open("rb") as stream:
        try:
            matrices = loadmat(stream, variable_names=["X", "y"])
            digits = matrices["y"].astype(np.int64) % 10  # SVHN numbers the digit 0 as 10
            if matrices["X"].shape[:3] != (32, 32, 3) or matrices["y"].max() > 10:
                raise ValueError("other shapes or labels")
            return {"images": matrices["X"].transpose(3, 0, 1, 2), "labels": digits}
        except Exception as error:
            raise VoltakitError(
                f"{path} is not one of SVHN's 32×32 files, the only .mat files that are read. "
                "Download it again, or save other data as .npz."
            ) from error


def _images(pixels: Stored, path: Path) -> ImageArray:
    if pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[3:] not in ((), (1,), (3,)) or 0 in pixels.shape[1:]:
        raise VoltakitError(
            f"'images' in {path} is {pixels.dtype} of shape {pixels.shape}. "
            "Save it as uint8 from 0 to 255, shaped [N, H, W, 3] or, for grey, [N, H, W]."
        )
    return ImageArray(pixels, str(path))


def _rows(features: Stored, path: Path, columns: tuple[Column, ...] | None) -> Rows:
    if features.ndim != 2 or features.dtype.kind not in "biuf" or not 0 < features.shape[1] <= MAX_COLUMNS:
        raise VoltakitError(
            f"'features' in {path} is {features.dtype} of shape {features.shape}. "
            f"Save it as numbers shaped [N, D], with D from 1 to {MAX_COLUMNS:,}."
        )
    width = features.shape[1]
    if columns is not None and len(columns) != width:
        raise VoltakitError(
            f"'features' in {path} has {counted(width, 'column')} and the model takes {len(columns)}. "
            "Give the columns that it was trained on, in the same order."
        )
    values = features
    if features.dtype != np.float32 or not features[:2].flags.c_contiguous:
        with np.errstate(over="ignore"):
            values = assemble(features.shape, np.float32, features.__getitem__)
    columns = columns or tuple(Column(f"feature_{place}") for place in range(width))
    return Rows(values, columns, str(path), np.arange(1, len(values) + 1))


def _per_row(arrays: _Arrays, name: str, count: int, path: Path) -> NDArray[Any]:
    if name not in arrays:
        raise VoltakitError(f"{path} has no array {name!r}. Save it again with one, holding a value for each row.")
    if arrays[name].shape not in ((count,), (count, 1)):
        raise VoltakitError(
            f"{name!r} in {path} has shape {arrays[name].shape}. Save one value for each of {count:,} rows."
        )
    return arrays[name][:].ravel()


def _labels(values: NDArray[Any], classes: Stored | None, path: Path) -> Names:
    if classes is None or values.dtype.kind in "US":
        return _as_names(values)
    names = _as_names(np.asarray(classes).ravel())
    if not np.isin(values, np.arange(len(names))).all():
        raise VoltakitError(
            f"'labels' in {path} do not all index its 'classes'. Number them from 0 to {len(names) - 1}."
        )
    return names[values.astype(np.intp)]


def _as_names(values: NDArray[Any]) -> Names:
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([_as_name(value) for value in distinct.tolist()], dtype=np.str_)[places]


def _as_name(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
