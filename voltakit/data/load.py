"""The one way in: a path, a name or data in memory to a data set, whatever kind of source it is."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from voltakit.arguments import user_path
from voltakit.data.archives import read_archive
from voltakit.data.dataset import Column, Dataset, Images, Rows
from voltakit.data.downloads import read_download
from voltakit.data.in_memory import as_batch, read_in_memory
from voltakit.data.named import NAMES, SAMPLE, read_named
from voltakit.data.photos.folders import scan
from voltakit.data.photos.images import ImageFiles, JoinedImages
from voltakit.data.reading import AS_SAVED, Reading
from voltakit.data.suffixes import ARCHIVE_SUFFIXES, PARQUET_SUFFIXES, TABLE_SUFFIXES, ZIP_SUFFIX, suffix_of
from voltakit.data.zips import packed_folder, unpacked
from voltakit.errors import VoltakitError
from voltakit.storage.writing import NO_ROOM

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
    """Read a folder of images, a table, an .npz, .mat or .zip file, a named data set, or data in memory.

    In memory that is a table, an array of photos or numbers, or a pair of either and its labels.
    `label` and `group` name columns of a table. `columns` are those of a trained table model, which the
    table is then matched to. With `labelled=False`, labels are neither needed nor read.
    """
    if not isinstance(source, str | os.PathLike):
        return read_in_memory(source, label=label, group=group, columns=columns, labelled=labelled, reading=reading)
    path = Path(os.path.abspath(user_path(source)))  # noqa: PTH100 - a link keeps its own name
    with _explained(path):
        if path.exists():
            return _read_path(path, _Request(label, group, columns, labelled, reading))
        if str(source) not in NAMES:
            raise VoltakitError(
                f"{source} does not exist. Give a folder of images, a table, an .npz or .zip file, "
                f"or one of {', '.join(NAMES)}."
            )
        if group is not None:
            raise VoltakitError(
                f"{source} has no columns to group by. Give a table of image paths, labels and {group!r}."
            )
        return read_named(str(source), labelled=labelled)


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
    return suffix_of(path.name) in TABLE_SUFFIXES | ARCHIVE_SUFFIXES | {ZIP_SUFFIX} or os.path.isdir(path)  # noqa: PTH112


def _read_collection(source: Source, columns: tuple[Column, ...] | None, reading: Reading) -> Images | Rows:
    if not isinstance(source, str | os.PathLike):
        batch = as_batch(source, columns) if isinstance(source, np.ndarray) else source
        return load_dataset(batch, columns=columns, labelled=False, reading=reading).inputs
    with _explained(path := user_path(source)):
        return _read_path(path, _Request(None, None, columns, False, reading), every_photo=True).inputs


class _Request(NamedTuple):
    label: str | None
    group: str | None
    columns: tuple[Column, ...] | None
    labelled: bool
    reading: Reading


def _read_path(path: Path, request: _Request, *, every_photo: bool = False) -> Dataset:
    """With `every_photo`, a folder's layout leaves none out."""
    if path.is_dir():
        contents = scan(path)
        if every_photo and contents.images:
            return Dataset(str(path), ImageFiles([image.path for image in contents.images]))

        def read(shards: Sequence[Path], labelled: bool) -> Dataset:
            return _read_file(shards, request._replace(labelled=labelled))

        return read_download(path, contents, read, labelled=request.labelled, group=request.group)
    if suffix_of(path.name) != ZIP_SUFFIX:
        return _read_file([path], request)
    folder = unpacked(path)
    try:
        dataset = _read_path(packed_folder(folder), request, every_photo=every_photo)
    except VoltakitError as error:
        raise type(error)(str(error).replace(str(folder), str(path))) from error
    if isinstance(inputs := dataset.inputs, Rows):
        return replace(dataset, source=str(path), inputs=replace(inputs, origin=str(path)))
    return replace(dataset, source=str(path), inputs=JoinedImages([inputs], shown_as=(str(folder), str(path))))


def _read_file(shards: Sequence[Path], request: _Request) -> Dataset:
    """One file, or several Parquet files that share out the photos of one table."""
    label, group, columns, labelled, reading = request
    path, suffix = shards[0], suffix_of(shards[0].name)
    if suffix in ARCHIVE_SUFFIXES:
        return read_archive(path, group=group, columns=columns, labelled=labelled)
    if suffix not in TABLE_SUFFIXES:
        raise VoltakitError(
            f"{path} is not a kind of data set that is read. Give a folder of images, "
            "or a .csv, .tsv, .parquet, .xlsx, .npz or .zip file; unpack any other archive first."
        )
    # Imported here, so that a folder of photos never waits for DuckDB to load.
    from voltakit.data.photos.embedded import read_embedded
    from voltakit.data.tables.read import read_table

    if suffix in PARQUET_SUFFIXES and columns is None:
        photos = read_embedded(shards, label=label, group=group, labelled=labelled, reading=reading)
        if photos is not None:
            return photos
    if len(shards) > 1:
        raise VoltakitError(f"{path.parent} holds a table in {len(shards)} files. Join them, or give the path of one.")
    return read_table(path, label=label, group=group, columns=columns, labelled=labelled, reading=reading)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise VoltakitError(
                f"There is no room for a working copy of {path} ({error.strerror}). "
                "Free some disk space, or set TMPDIR to a folder that has more."
            ) from error
        raise VoltakitError(
            f"Cannot read {error.filename or path} ({error.strerror or error}). Check the path and its permissions."
        ) from error
