"""The one way in: a path or a name to a data set, whatever kind of source it is."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from voltakit.arguments import user_path
from voltakit.data.archives import read_archive
from voltakit.data.dataset import Column, Dataset, Images, Rows
from voltakit.data.named import NAMES, SAMPLE, read_named
from voltakit.data.photos.folders import find_images, read_folder
from voltakit.data.photos.images import ImageFiles
from voltakit.data.reading import AS_SAVED, Reading
from voltakit.data.suffixes import ARCHIVE_SUFFIXES, TABLE_SUFFIXES
from voltakit.errors import VoltakitError

__all__ = ["SAMPLE", "is_collection", "load_dataset", "load_inputs"]


def load_dataset(
    source: str | Path,
    *,
    label: str | None = None,
    group: str | None = None,
    columns: tuple[Column, ...] | None = None,
    labelled: bool = True,
    reading: Reading = AS_SAVED,
) -> Dataset:
    """Read a folder of images, a table, an .npz or .mat file, or a named data set.

    `label` and `group` name columns of a table. `columns` are those of a trained table model, which the
    table is then matched to. With `labelled=False`, labels are neither needed nor read.
    """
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
    paths: Sequence[str | Path], columns: tuple[Column, ...] | None, reading: Reading = AS_SAVED
) -> list[Images | Rows]:
    """Everything to predict on, in the order given. A missing or bad image raises only when it is read."""
    inputs: list[Images | Rows] = []
    for are_collections, run in groupby((user_path(path) for path in paths), key=is_collection):
        if are_collections:
            inputs += [_read_collection(path, columns, reading) for path in run]
        else:
            inputs.append(ImageFiles([str(path) for path in run]))
    return inputs


def is_collection(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES | ARCHIVE_SUFFIXES or os.path.isdir(path)  # noqa: PTH112


def _read_collection(path: Path, columns: tuple[Column, ...] | None, reading: Reading) -> Images | Rows:
    with _explained(path):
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
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        return read_archive(path, group=group, columns=columns, labelled=labelled)
    if path.suffix.lower() not in TABLE_SUFFIXES:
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
        raise VoltakitError(
            f"Cannot read {error.filename or path} ({error.strerror or error}). Check the path and its permissions."
        ) from error
