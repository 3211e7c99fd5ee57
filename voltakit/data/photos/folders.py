"""Folders of images: a folder for each class, perhaps under train, val and test."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voltakit.data.dataset import Dataset
from voltakit.data.labels import check_classes
from voltakit.data.parts import UNLABELLED, is_container, part_named, parts_among, split_name
from voltakit.data.photos.images import ImageFiles
from voltakit.data.suffixes import IMAGE_SUFFIXES, UNSUPPORTED_PHOTO_SUFFIXES, suffix_of
from voltakit.errors import VoltakitError
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_JUNK_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_TINY_IMAGENET_LABELS = "val_annotations.txt"


class _Found(NamedTuple):
    path: str
    folders: tuple[str, ...]  # those between the root and the file


class Contents(NamedTuple):
    images: list[_Found]
    others: list[_Found]


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _JUNK_FOLDERS


def scan(root: Path) -> Contents:
    """Every file under `root`, in an order that is the same on every machine."""
    contents = Contents([], [])
    for file in _walk(str(root), (), frozenset()):
        (contents.images if suffix_of(file.path) in IMAGE_SUFFIXES else contents.others).append(file)
    if not_read := [Path(path).name for path, _ in contents.others if suffix_of(path) in UNSUPPORTED_PHOTO_SUFFIXES]:
        logger.warning(
            "Left out %s in formats that are not read: %s. Convert them to JPEG to use them.",
            counted(len(not_read), "photo"),
            listing(not_read, 3),
        )
    return contents


def class_folders(contents: Contents) -> set[str]:
    """The names that `read_folder` would take as classes."""
    return set(_arrange(contents.images).labels) - {""}


def read_folder(root: Path, contents: Contents, *, labelled: bool) -> Dataset:
    found, names, parts = _arrange(contents.images)
    dataset = Dataset(str(root), ImageFiles([image.path for image in found], str(root)))
    is_kept = np.ones(len(found), bool)
    if parts is not None:
        dataset = replace(dataset, parts=np.array(parts))
        is_kept = np.isin(parts, ("train", "val", "test"))
        if not is_kept.all():
            outside = counted(int((~is_kept).sum()), "image")
            logger.warning("Left out %s of %s outside its train, val and test folders.", outside, root)
    if not labelled:
        return dataset.take(np.flatnonzero(is_kept))

    labels = np.array(names)
    classes = sorted(set(names) - {""})
    if not classes:
        raise VoltakitError(
            f"The images in {root} are not in class folders. Put each class in a folder of its own, "
            "or give a table of image paths and labels."
        )
    if loose := [os.path.relpath(found[row].path, root) for row in np.flatnonzero(is_kept & (labels == ""))]:
        logger.warning("Left out %s with no class folder: %s.", counted(len(loose), "image"), listing(loose, 3))
    check_classes(classes, str(root))
    if len(classes) == 1 and parts is None and len({image.folders[1:2] for image in found} - {()}) > 1:
        logger.warning("Every image is of class %r. If its subfolders are the classes, give that folder.", classes[0])
    return replace(dataset, labels=labels).take(np.flatnonzero(labels != ""))


def _walk(folder: str, folders: tuple[str, ...], ancestors: frozenset[str]) -> Iterator[_Found]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if is_visible(entry.name)]
    for entry in sorted(visible, key=lambda entry: _composed(entry.name)):
        if entry.is_dir():
            yield from _walk(entry.path, (*folders, _composed(entry.name)), ancestors | {real})
        elif entry.is_file() or entry.is_symlink():
            yield _Found(entry.path, folders)


class _Layout(NamedTuple):
    images: list[_Found]
    labels: list[str]  # "" outside any class folder
    parts: list[str] | None  # "" outside any part


def _arrange(found: list[_Found]) -> _Layout:
    found = _with_tiny_imagenet_classes(_without_wrappers(found))
    folders = {image.folders for image in found}
    parts = _parts(folders)
    if not parts:
        return _Layout(found, [image.folders[0] if image.folders else "" for image in found], None)
    classes: dict[tuple[str, ...], str] = {}
    known: set[str] = set()
    for top in sorted(parts, key=lambda top: parts[top] != "train"):
        if parts[top] != UNLABELLED:
            classes |= _classes_in_part({path for path in folders if path[:1] == (top,)}, known)
            known = set(classes.values())
    labels = [classes.get(image.folders, "") for image in found]
    return _Layout(found, labels, [parts.get(image.folders[0], "") if image.folders else "" for image in found])


def _without_wrappers(found: list[_Found]) -> list[_Found]:
    """Step into lone folders that hold train, val or test, as unzipping often leaves them."""
    folders, depth = {image.folders for image in found}, 0
    while len(tops := {path[0] for path in folders if path}) == 1 and not part_named(*tops):
        folders, depth = {path[1:] for path in folders}, depth + 1
        if _parts(folders):
            return [_Found(image.path, image.folders[depth:]) for image in found]
    return found


def _with_tiny_imagenet_classes(found: list[_Found]) -> list[_Found]:
    """Tiny ImageNet lists the classes of val/images in a file, and has none for test/images."""
    layouts = (("val", "images"), ("images",))
    sample = next((image for image in found if image.folders in layouts), None)
    if sample is None or not (annotations := Path(sample.path).parents[1] / _TINY_IMAGENET_LABELS).is_file():
        return found
    lines = (line.split() for line in annotations.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    classes = {fields[0]: fields[1] for fields in lines if len(fields) > 1}
    return [
        _Found(image.path, (*sample.folders[:-1], classes.get(Path(image.path).name, "")))
        if image.folders == sample.folders
        else image
        for image in found
        if image.folders != ("test", "images")
    ]


def _parts(folders: set[tuple[str, ...]]) -> dict[str, str]:
    """The part of each top folder, if they are parts. A class may be called "train" too, as one among vehicles."""
    inside: dict[str, set[str]] = {path[0]: set() for path in folders if path}
    for path in folders:
        if len(path) > 1:
            inside[path[0]].add(path[1])
    parts = parts_among(inside)
    # Whatever else their names say, folders that hold the same classes as the train part are parts.
    mentioned = {top: part for top in inside if (part := split_name(top)[0])}
    for train in (top for top, part in mentioned.items() if part == "train" and len(inside[top]) > 1):
        alike = {top: part for top, part in mentioned.items() if inside[top] & inside[train]}
        if len(alike) > 1 or inside.keys() <= {*parts, train}:
            parts |= alike
    if set(parts.values()) <= {UNLABELLED}:
        return {}
    with_classes = {part for top, part in parts.items() if inside[top]}
    if len(with_classes) > 1 or all(top in parts or is_container(top) for top in inside):
        return parts
    # Beside a train part of several classes and a flat test part, further folders are extras.
    has_classes = any(part == "train" and len(inside[top]) > 1 for top, part in parts.items())
    return parts if has_classes and len(set(parts.values())) > 1 else {}


def _classes_in_part(folders: set[tuple[str, ...]], known: set[str]) -> dict[tuple[str, ...], str]:
    """Each folder's class, below any lone folders that only repeat the part, as in `seg_train/seg_train`."""
    depth = 1
    while len(names := {path[depth] for path in folders if len(path) > depth}) == 1 and not names & known:
        below = {path[depth + 1] for path in folders if len(path) > depth + 1}
        if not (split_name(*names)[0] or is_container(*names) or len(below) > 1):
            break
        depth += 1
    return {path: path[depth] for path in folders if len(path) > depth}


def _composed(name: str) -> str:
    # macOS stores accents apart from their letters, and other systems store them together.
    return unicodedata.normalize("NFC", name)
