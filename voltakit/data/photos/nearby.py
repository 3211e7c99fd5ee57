"""Finding the photos that ids or file names stand for, in the folders around a table."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path

from voltakit.data.parts import PHOTO_WORDS, is_container, part_named, split_name, words_of
from voltakit.data.photos.folders import is_visible
from voltakit.data.suffixes import IMAGE_SUFFIXES, suffix_of
from voltakit.errors import VoltakitError

# A table may lie in a home folder, so the first look is only a sample.
MOST_FOLDERS, MOST_ENTRIES_IN_FOLDER, MOST_ENTRIES, MOST_DEPTH = 300, 1_000, 30_000, 4
_MOST_NAMES_IN_KEY = 3


def sample_photos(roots: Sequence[Path]) -> list[str]:
    """Some photos of each folder, nearest first. Folders that are named for photos go before others."""
    photos: list[str] = []
    queue, entries_left = deque((str(root), 0) for root in roots), MOST_ENTRIES
    for _ in range(MOST_FOLDERS):
        if not queue or entries_left <= 0:
            break
        folder, depth = queue.popleft()
        found, subfolders, seen = _listed(folder, MOST_ENTRIES_IN_FOLDER)
        photos += found
        entries_left -= seen
        for subfolder in subfolders if depth < MOST_DEPTH else ():
            is_likely = depth == 0 and is_named_for_photos(Path(subfolder).name)
            (queue.appendleft if is_likely else queue.append)((subfolder, depth + 1))
    return photos


def photo_folders_in(folder: Path) -> list[Path]:
    subfolders = map(Path, _listed(str(folder), MOST_ENTRIES_IN_FOLDER)[1])
    return [subfolder for subfolder in subfolders if is_container(subfolder.name) or part_named(subfolder.name)]


def is_named_for_photos(name: str) -> bool:
    return bool(part_named(name)) or any(word.removesuffix("s") in PHOTO_WORDS for word in words_of(name))


def locate(
    cells: Sequence[str], sample: Sequence[str], table: Path, roots: Sequence[Path], *, told: bool
) -> list[list[str]]:
    """The photos that each cell may mean. Its own folder must match too, unless we were `told` where to look."""
    own_depth = min((cell.count("/") + 1 for cell in cells if cell), default=1)
    for depth in range(min(own_depth, _MOST_NAMES_IN_KEY), 0 if told or own_depth == 1 else 1, -1):
        keys = [_key(cell, depth) for cell in cells]
        wanted = set(keys) - {""}
        if depth < own_depth and len(wanted) < len({_key(cell, own_depth) for cell in cells} - {""}):
            break  # the folders tell some rows apart
        if folders := {os.path.dirname(photo) for photo in sample if _key(photo, depth) in wanted}:  # noqa: PTH120
            index = _index(_with_siblings(folders, roots), wanted, depth, table)
            return [index.get(key, []) for key in keys]
    return [[] for _ in cells]


def _with_siblings(folders: set[str], roots: Sequence[Path]) -> set[str]:
    """The sample may have reached only some of a thousand class folders."""
    parents = {Path(folder).parent for folder in folders if Path(folder) not in roots}
    crowded = (subfolders for parent in parents if len(subfolders := _listed(str(parent))[1]) > len(folders))
    return folders.union(*(subfolders for subfolders in crowded if len(folders) > 1))


def _index(folders: Iterable[str], wanted: set[str], depth: int, table: Path) -> dict[str, list[str]]:
    """Each key's files. A less fitting folder that repeats names is another series, such as masks or the test."""
    index: dict[str, list[str]] = {}
    ranked = sorted((_misfit(folder, table), folder) for folder in folders)
    for _, equals in groupby(ranked, key=lambda pair: pair[0]):
        found = defaultdict[str, list[str]](list)
        for photo in (photo for _, folder in equals for photo in _listed(folder)[0]):
            if (key := _key(photo, depth)) in wanted:
                found[key].append(photo)
        if not found.keys() & index.keys():
            index |= found
    return index


def _misfit(folder: str, table: Path) -> tuple[bool, bool]:
    names = [name for name in Path(os.path.relpath(folder, table.parent)).parts if name != ".."]
    wanted = split_name(table.name)[0] or split_name(table.parent.name)[0] or "train"
    is_other_part = any(split_name(name)[0] not in (None, wanted) for name in names)
    return is_other_part, not all(is_container(name) or part_named(name) for name in names)


def closest(cell: str, photos: list[str]) -> str:
    if len(photos) == 1:
        return photos[0]
    name = cell.rpartition("/")[2]
    exact = [photo for photo in photos if name in (Path(photo).name, Path(photo).stem)] or photos
    if len({Path(photo).resolve().parent for photo in exact}) > 1:
        raise VoltakitError(f"{cell!r} could be {exact[0]} or {exact[-1]}. Name the photos' folder with --images.")
    return exact[0]


def _key(path: str, depth: int) -> str:
    """The last names of a path, without a photo's suffix or a number's leading zeros."""
    *folders, name = path.replace("\\", "/").rsplit("/", depth)[-depth:]
    stem = name[: name.rfind(".")] if suffix_of(name) in IMAGE_SUFFIXES else name
    return "/".join([*folders, stem.lstrip("0") or "0" if stem.isdigit() else stem])


def _listed(folder: str, most: int | None = None) -> tuple[list[str], list[str], int]:
    """A folder's photos, its subfolders, and how many entries were seen."""
    with suppress(OSError), os.scandir(folder) as entries:
        visible = [entry for entry in islice(entries, most) if is_visible(entry.name)]
        photos = sorted(entry.path for entry in visible if suffix_of(entry.name) in IMAGE_SUFFIXES)
        return photos, sorted(entry.path for entry in visible if entry.is_dir()), len(visible)
    return [], [], 0
