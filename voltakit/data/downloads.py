"""A folder as it was downloaded: class folders, or the tables and arrays in it that say what its photos are."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from voltakit.data.dataset import Dataset, Images
from voltakit.data.parts import UNLABELLED, is_container, split_name
from voltakit.data.photos.folders import Contents, class_folders, read_folder
from voltakit.data.photos.images import JoinedImages
from voltakit.data.photos.nearby import is_named_for_photos
from voltakit.data.suffixes import DATA_SUFFIXES, suffix_of
from voltakit.errors import VoltakitError
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_LISTS = {"_classes.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet"}
_SHARD_NUMBER = re.compile(r"(^|[-_])\d{4,}(-of-\d+(-[0-9a-f]+)?)?(?=\.(parquet|pq)$)")
_Reader = Callable[[Sequence[Path], bool], Dataset]  # one file or its shards, and whether labels are wanted
_Parts = dict[str | None, list[list[Path]]]  # each part's files, with the shards of one table together


def read_download(root: Path, contents: Contents, read: _Reader, *, labelled: bool, group: str | None) -> Dataset:
    files = [
        Path(path)
        for path, _ in contents.others
        if suffix_of(path) in DATA_SUFFIXES and "submission" not in Path(path).name.lower()
    ]
    if not contents.images and not files:
        raise VoltakitError(
            f"{root} holds no images. Give a folder of JPEG, PNG, WebP, TIFF, BMP, GIF or HEIC files, "
            "or the path of a table."
        )
    if not contents.images:
        return _read_parts(_by_part(files, root), root, read, labelled=labelled)
    if files and labelled and (dataset := _listed_photos(root, contents, files, read)):
        return dataset
    if group is not None:
        raise VoltakitError(f"{root} has no columns to group by. Give a table of image paths, labels and {group!r}.")
    return read_folder(root, contents, labelled=labelled)


def _listed_photos(root: Path, contents: Contents, files: list[Path], read: _Reader) -> Dataset | None:
    """None where the class folders decide. Only a list under a conventional name overrules them."""
    classes = {name for name in class_folders(contents) if not is_container(name)}
    classes = set() if _are_batches(classes) else classes
    lists = [file for file in files if file.name.lower() in _LISTS]
    if len(classes) > 1 and not lists:
        return None
    try:
        dataset = _read_parts(_by_part(lists or files, root), root, read, labelled=True)
    except VoltakitError as error:
        if not classes:
            raise
        logger.warning("Taking the classes from the folders, and not from a table. %s", error)
        return None
    if not isinstance(dataset.inputs, Images):
        return None
    if (unused := len(contents.images) - len(dataset)) > 0:
        logger.warning("Left out %s that no table gives a class.", counted(unused, "image"))
    return dataset


def _are_batches(folders: set[str]) -> bool:
    """As `scans_images_part_1` and `scans_images_part_2` are."""
    return all(map(is_named_for_photos, folders)) and len({split_name(name)[1] for name in folders}) == 1


def _by_part(files: list[Path], root: Path) -> _Parts:
    tables = defaultdict[Path, list[Path]](list)
    for file in files:
        tables[file.with_name(_SHARD_NUMBER.sub("", file.name))].append(file)
    parts: _Parts = defaultdict(list)
    for name, shards in tables.items():
        mentioned = (split_name(each)[0] for each in reversed(name.relative_to(root).parts))
        parts[next(filter(None, mentioned), None)].append(shards)
    if "train" in parts:
        parts.pop(None, None)
    parts.pop(UNLABELLED, None)
    is_clear = all(len(each) == 1 or all(one[0].name.lower() in _LISTS for one in each) for each in parts.values())
    if not parts or not is_clear or (None in parts and len(parts) > 1):
        names = listing([str(file.relative_to(root)) for file in files])
        raise VoltakitError(f"{root} has no class folders, and holds {names}. Give the path of the one to read.")
    return parts


def _read_parts(parts: _Parts, root: Path, read: _Reader, *, labelled: bool) -> Dataset:
    datasets: list[Dataset] = []
    photos: list[Images] = []
    for part in sorted(parts, key=lambda part: part != "train"):
        for shards in parts[part]:
            try:
                dataset = read(shards, labelled)
            except VoltakitError as error:
                if part in ("train", None) or not datasets:
                    raise
                read(shards, False)  # a competition withholds its test labels, but any other fault is raised here
                logger.warning("Left out the %s part, as it gives no labels that can be used. %s", part, error)
                continue
            is_part = part is not None and dataset.parts is None and len(parts) > 1
            datasets.append(replace(dataset, parts=np.full(len(dataset), part)) if is_part else dataset)
            photos += [dataset.inputs] if isinstance(dataset.inputs, Images) else []
    if len(datasets) == 1:
        return replace(datasets[0], source=str(root))
    if len(photos) < len(datasets):
        raise VoltakitError(f"{root} holds several tables of numbers. Give the path of one, and of another as --test.")
    labels, groups, of_rows = (
        None if any(each is None for each in arrays) else np.concatenate(arrays)
        for arrays in zip(*((each.labels, each.groups, each.parts) for each in datasets), strict=True)
    )
    return Dataset(str(root), JoinedImages(photos), labels, groups, of_rows, datasets[0].label_column)
