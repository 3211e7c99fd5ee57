"""Arrays in one file: NumPy's .npz, and the .mat files that SVHN comes in."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.data.dataset import Column, Dataset, Inputs
from voltakit.data.from_arrays import as_images, as_labels, as_names, as_rows, per_row, with_labels
from voltakit.data.parts import UNLABELLED, split_name
from voltakit.errors import VoltakitError
from voltakit.storage.spool import Stored, assemble, join_rows
from voltakit.wording import first_line, listing

logger = logging.getLogger(__name__)

# The usual names for each array, the most telling first.
_ROLES = {
    "inputs": ("images", "features", "image", "imgs", "img", "x", "inputs", "data"),
    "labels": ("labels", "label", "y", "targets", "target"),
}
_Arrays = dict[str, Stored]
_Parts = dict[str | None, dict[str, str]]  # for each part, the name of the array in each role


def read_archive(path: Path, *, group: str | None, columns: tuple[Column, ...] | None, labelled: bool) -> Dataset:
    if group and path.suffix.lower() == ".mat":
        raise VoltakitError(f"{path} has no array {group!r} to group by. Leave out --group.")
    arrays, parts = _read_svhn(path) if path.suffix.lower() == ".mat" else _read_npz(path, group, labelled)
    inputs = _inputs(arrays, [names["inputs"] for names in parts.values()], path, columns)
    counts = [len(arrays[names["inputs"]]) for names in parts.values()]
    groups, labels = [], []
    for names, count in zip(parts.values(), counts, strict=True):
        if group:
            subject = f"{names['groups']!r} in {path}"
            groups.append(as_names(per_row(arrays[names["groups"]][:], count, subject)))
        if labelled:
            subject = f"{names['labels']!r} in {path}"
            labels.append(as_labels(arrays[names["labels"]][:], count, subject, arrays.get("classes")))
    dataset = Dataset(
        str(path),
        inputs,
        groups=np.concatenate(groups) if group else None,
        parts=None if None in parts else np.repeat([str(part) for part in parts], counts),
    )
    return with_labels(dataset, np.concatenate(labels), subject) if labelled else dataset


def _inputs(arrays: _Arrays, names: list[str], path: Path, columns: tuple[Column, ...] | None) -> Inputs:
    if not all(arrays[name].shape and len(arrays[name]) for name in names):
        raise VoltakitError(f"{path} has no rows in {listing(names)}. Save it again with data in it.")
    if len({(arrays[name].shape[1:], arrays[name].dtype) for name in names}) > 1:
        raise VoltakitError(f"{listing(names)} in {path} differ in shape or type. Save them alike.")
    joined, subject = join_rows([arrays[name] for name in names]), f"{names[0]!r} in {path}"
    if "features" in names[0] or (joined.ndim < 3 and "images" not in names[0]):
        return as_rows(joined, str(path), subject, columns)
    return as_images(joined, str(path), subject)


def _read_npz(path: Path, group: str | None, labelled: bool) -> tuple[_Arrays, _Parts]:
    with path.open("rb") as stream:
        try:
            archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            parts = _wanted(archive.files, path, group, labelled)
            names = {name for roles in parts.values() for name in roles.values()}
            names |= {"classes"}.intersection(archive.files if labelled else ())
            return {name: _read_array(archive, name) for name in names}, parts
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


def _wanted(names: list[str], path: Path, group: str | None, labelled: bool) -> _Parts:
    roles = {"inputs": _ROLES["inputs"]} | ({"labels": _ROLES["labels"]} if labelled else {})
    roles |= {"groups": (group,)} if group else {}
    parts: _Parts = defaultdict(dict)
    for role, spellings in roles.items():
        for part, name in _by_part(names, spellings).items():
            parts[part][role] = name
    parts = {part: found for part, found in parts.items() if "inputs" in found and part != UNLABELLED}
    parts = {None: parts[None]} if None in parts else parts
    if not parts:
        raise VoltakitError(
            f"{path} holds {listing(names) or 'nothing'}. Name its arrays 'images' or "
            "'features', and 'labels', as in numpy.savez(file, images=x, labels=y)."
        )
    for part in sorted(parts, key=lambda part: part == "train"):
        missing = [spellings[0] for role, spellings in roles.items() if role not in parts[part]]
        if missing == ["labels"] and part != "train" and len(parts) > 1:
            logger.warning("Left out %r of %s, which has no labels.", parts.pop(part)["inputs"], path.name)
        elif missing:
            raise VoltakitError(
                f"{path} holds {listing(names)} and no array {missing[0]!r} for {parts[part]['inputs']!r}. "
                "Save it again with one, holding a value for each row."
            )
    return parts


def _by_part(names: list[str], spellings: Iterable[str]) -> dict[str | None, str]:
    """The array of each part that is called by one of these spellings, as `x_train` and `val_images` are."""
    found: dict[str | None, str] = {}
    for spelling in spellings:
        for name in names:
            part, words = split_name(name)
            if name.lower() == spelling.lower():
                found.setdefault(None, name)
            elif part and words == split_name(spelling)[1]:
                found.setdefault(part, name)
    return found


def _read_array(archive: np.lib.npyio.NpzFile, name: str) -> Stored:
    """Rows of numbers are read in pieces, unless they were saved by columns. NumPy itself reads only whole arrays."""
    if not archive.zip or f"{name}.npy" not in archive.zip.namelist():
        return np.asarray(archive[name])
    with archive.zip.open(f"{name}.npy") as member:
        if np.lib.format.read_magic(member) != (1, 0):
            return np.asarray(archive[name])
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(member)
        if len(shape) < 2 or by_columns or dtype.kind not in "biuf":
            return np.asarray(archive[name])

        def piece(rows: slice) -> NDArray[Any]:
            wanted = (rows.stop - rows.start, *shape[1:])
            return np.ndarray(wanted, dtype, member.read(math.prod(wanted) * dtype.itemsize))

        return assemble(shape, dtype, piece)


def _read_svhn(path: Path) -> tuple[_Arrays, _Parts]:
    from scipy.io import loadmat

    with path.open("rb") as stream:
        try:
            matrices = loadmat(stream, variable_names=["X", "y"])
            digits = matrices["y"].astype(np.int64) % 10  # SVHN numbers the digit 0 as 10
            if matrices["X"].shape[:3] != (32, 32, 3) or matrices["y"].max() > 10:
                raise ValueError("other shapes or labels")
            arrays = {"X": matrices["X"].transpose(3, 0, 1, 2), "y": digits}
            return arrays, {None: {"inputs": "X", "labels": "y"}}
        except Exception as error:
            raise VoltakitError(
                f"{path} is not one of SVHN's 32×32 files, the only .mat files that are read. "
                "Download it again, or save other data as .npz."
            ) from error
