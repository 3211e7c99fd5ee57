"""Folders of images: a folder for each class, perhaps under train, val and test."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voltakit.data.dataset import Dataset
from voltakit.data.labels import check_classes
from voltakit.data.photos.images import ImageFiles
from voltakit.data.suffixes import IMAGE_SUFFIXES, UNSUPPORTED_PHOTO_SUFFIXES, suffix_of
from voltakit.errors import VoltakitError
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_JUNK_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_TINY_IMAGENET_LABELS = "val_annotations.txt"


class _Found(NamedTuple):
    path: str
    folders: tuple[str, ...]  # those between the root and the file


def find_images(root: Path) -> list[str]:
    """Every image under `root`, in an order that is the same on every machine."""
    return [image.path for image in _scan(root)]


def read_folder(root: Path, *, labelled: bool) -> Dataset:
    found = _with_tiny_imagenet_classes(_without_wrappers(_scan(root)))
    parts = None
    if _is_split(found):
        found = _inside_parts(found, root)
        parts = np.array([_PARTS[image.folders[0].casefold()] for image in found])
    images = ImageFiles([image.path for image in found], str(root))
    if not labelled:
        return Dataset(str(root), images, parts=parts)

    names = _class_names(found, depth=0 if parts is None else 1)
    labels = np.array(names)
    unlabelled = [image.path for image, name in zip(found, names, strict=True) if not name]
    if len(unlabelled) == len(found):
        raise VoltakitError(
            f"The images in {root} are not in class folders. Put each class in a folder of its own, "
            "or give a table of image paths and labels."
        )
    if unlabelled:
        relative = [os.path.relpath(path, root) for path in unlabelled]
        logger.warning("Left out %s with no class folder: %s.", counted(len(relative), "image"), listing(relative, 3))
    classes = sorted(set(names) - {""})
    check_classes(classes, str(root))
    if len(classes) == 1 and parts is None and len({image.folders[1:2] for image in found} - {()}) > 1:
        logger.warning("Every image is of class %r. If its subfolders are the classes, give that folder.", classes[0])
    return Dataset(str(root), images, labels, parts=parts).take(np.flatnonzero(labels != ""))


def _scan(root: Path) -> list[_Found]:
    found, not_read = [], []
    for file in _walk(str(root), (), frozenset()):
        suffix = suffix_of(file.path)
        if suffix in IMAGE_SUFFIXES:
            found.append(file)
        elif suffix in UNSUPPORTED_PHOTO_SUFFIXES:
            not_read.append(Path(file.path).name)
    if not_read:
        logger.warning(
            "Left out %s in formats that are not read: %s. Convert them to JPEG to use them.",
            counted(len(not_read), "photo"),
            listing(not_read, 3),
        )
    if not found:
        raise VoltakitError(
            f"{root} holds no images. Give a folder of JPEG, PNG, WebP, TIFF, BMP, GIF or HEIC files, "
            "or the path of a table."
        )
    return found


def _walk(folder: str, folders: tuple[str, ...], ancestors: frozenset[str]) -> Iterator[_Found]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if entry.name[0] != "." and entry.name not in _JUNK_FOLDERS]
    for entry in sorted(visible, key=lambda entry: _composed(entry.name)):
        if entry.is_dir():
            yield from _walk(entry.path, (*folders, _composed(entry.name)), ancestors | {real})
        elif entry.is_file() or entry.is_symlink():
            yield _Found(entry.path, folders)


def _without_wrappers(found: list[_Found]) -> list[_Found]:
    """Step into a lone folder that holds train, val or test, as unzipping often leaves one."""
    if len({image.folders[:1] for image in found}) == 1:
        inner = [_Found(image.path, image.folders[1:]) for image in found]
        if _is_split(inner):
            return inner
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


def _is_split(found: list[_Found]) -> bool:
    """Whether the top folders are parts. A class may be called "train" too, as one among vehicles."""
    tops = {image.folders[0].casefold() for image in found if image.folders}
    parts_with_classes = {_PARTS.get(image.folders[0].casefold()) for image in found if len(image.folders) > 1} - {None}
    return bool(tops) and (tops <= _PARTS.keys() or len(parts_with_classes) > 1)


def _inside_parts(found: list[_Found], root: Path) -> list[_Found]:
    inside = [image for image in found if image.folders and image.folders[0].casefold() in _PARTS]
    if len(inside) < len(found):
        outside = counted(len(found) - len(inside), "image")
        logger.warning("Left out %s of %s outside its train, val and test folders.", outside, root)
    return inside


def _class_names(found: list[_Found], depth: int) -> list[str]:
    """The name of each image's folder at `depth`, or "" where it lies higher up."""
    return [image.folders[depth] if len(image.folders) > depth else "" for image in found]


def _composed(name: str) -> str:
    # macOS stores accents apart from their letters, and other systems store them together.
    return unicodedata.normalize("NFC", name)
