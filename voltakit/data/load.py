"""The one way in: a path, a name or data in memory to a data set, whatever kind of source it is."""

import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from voltakit.arguments import user_path
from voltakit.data.archives import read_archive
from voltakit.data.dataset import Column, Dataset, Images, Rows
from voltakit.data.in_memory import as_batch, read_in_memory
from voltakit.data.named import NAMES, SAMPLE, read_named
from voltakit.data.photos.folders import find_images, read_folder
from voltakit.data.photos.images import ImageFiles
from voltakit.data.reading import AS_SAVED, Reading
from voltakit.data.suffixes import ARCHIVE_SUFFIXES, TABLE_SUFFIXES, suffix_of
from voltakit.errors import VoltakitError

__all__ = ["SAMPLE", "Source", "is_collection", "load_dataset", "load_inputs"]


class _Frame(Protocol):
    """A pandas, Polars or Arrow table, none of which need be installed."""

    @property
    def columns(self) -> Any: ...


Source: TypeAlias = str | Path | _Frame | Mapping[str, Any] | NDArray[Any] | tuple[Any, Any]


def load_dataset(
    source: Source,
    *,
    label: str | None = None,
    group: str | None = None,
    columns: tuple[Column, ...] | None = None,
    labelled: bool = True,
    reading: Reading = AS_SAVED,
) -> Dataset:
    """Read a folder of images, a table, an .npz or .mat file, a named data set, or data in memory.

    In memory that is a table, an array of photos or numbers, or a pair of either and its labels.
    `label` and `group` name columns of a table. `columns` are those of a trained table model, which the
    table is then matched to. With `labelled=False`, labels are neither needed nor read.
    """
    if not isinstance(source, str | os.PathLike):
        return read_in_memory(source, label=label, group=group, columns=columns, labelled=labelled, reading=reading)
    path = Path(os.path.abspath(user_path(source)))  # noqa: PTH100 - a link keeps its own name
    with _explained(path):
        if path.is_file():
            return _read_file(path, label=label, group=group, columns=columns, labelled=labelled, reading=reading)
        if not path.exists() and str(source) not in NAMES:
            raise VoltakitError(
                f"{source} does not exist. Give a folder of images, a table, an .npz file, "
                f"or one of {', '.join(NAMES)}."
            )
        if group is not None:
            raise VoltakitError(
                f"{source} has no columns to group by. Give a table of image paths, labels and {group!r}."
            )
        return read_folder(path, labelled=labelled) if path.exists() else read_named(str(source), labelled=labelled)


def load_inputs(
    sources: Sequence[Source], columns: tuple[Column, ...] | None, reading: Reading = AS_SAVED
) -> list[Images | Rows]:
    """Everything to predict on, in the order given. A missing or bad image raises only when it is read."""
    inputs: list[Images | Rows] = []
    for are_collections, run in groupby(sources, key=is_collection):
        if are_collections:
            inputs += [_read_collection(source, columns, reading) for source in run]
        else:
            inputs.append(ImageFiles([str(user_path(path)) for path in run if isinstance(path, str | os.PathLike)]))
    return inputs


def is_collection(source: Source) -> bool:
    """Whether it is anything but the path of one photo."""
    if not isinstance(source, str | os.PathLike):
        return True
    path = user_path(source)
    return suffix_of(path.name) in TABLE_SUFFIXES | ARCHIVE_SUFFIXES or os.path.isdir(path)  # noqa: PTH112


def _read_collection(source: Source, columns: tuple[Column, ...] | None, reading: Reading) -> Images | Rows:
    if not isinstance(source, str | os.PathLike):
        batch = as_batch(source, columns) if isinstance(source, np.ndarray) else source
        return load_dataset(batch, columns=columns, labelled=False, reading=reading).inputs
    with _explained(path := user_path(source)):
        if path.is_dir():
            return ImageFiles(find_images(path))
        return _read_file(path, label=None, group=None, columns=columns, labelled=False, reading=reading).inputs


def _read_file(
    path: Path,
    *,
    label: str | None,
    group: str | None,
    columns: tuple[Column, ...] | None,
    labelled: bool,
    reading: Reading,
) -> Dataset:
    if suffix_of(path.name) in ARCHIVE_SUFFIXES:
        return read_archive(path, group=group, columns=columns, labelled=labelled)
    if suffix_of(path.name) not in TABLE_SUFFIXES:
        raise VoltakitError(
            f"{path} is not a kind of data set that is read. Give a folder of images, "
            "or a .csv, .tsv, .parquet, .xlsx or .npz file; unpack an archive first."
        )
    from voltakit.data.tables.read import read_table  # here, so that photos never wait for DuckDB to load

    return read_table(path, label=label, group=group, columns=columns, labelled=labelled, reading=reading)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise VoltakitError(
                f"There is no room for a working copy of {path} ({error.strerror}). "
                "Free some disk space, or set TMPDIR to a folder that has more."
            ) from error
        raise VoltakitError(
            f"Cannot read {error.filename or path} ({error.strerror or error}). Check the path and its permissions."
        ) from error
