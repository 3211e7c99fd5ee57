"""The usual naming schemes for versions of one photo."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from voltakit.data.parts import is_container, parts_among

MOST_VERSIONS = 50  # a name shared more widely belongs to a series of different photos
MOST_NUMBERED = 3  # likewise for `NAME (1)`, which is also how files are renamed in bulk
CHANGE = (
    r"aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|crop(?:ped)?|bright(?:ness)?|resized|edited|rotated?"
    r"|rot(?=\d\d|_(?:90|180|270))"  # `black_rot_7` is a leaf
)
PREFIX = re.compile(rf"^(?:copy (?:\(\d+\) )?of |aug_?\d+_|(?:{CHANGE})_(?!\d+_)|\d+img_\d+_(?=burst\d))")
SUFFIX = re.compile(
    rf"[ ._-](?:(?:- )?copy(?: ?\d+| \(\d+\))?|\((?:another )?copy(?: \d+)?\)|(?:{CHANGE})(?:[_-]?\d+|_[hv]|_lr)?"
    r"|\d{2,4}x\d{2,4}|burst\d{1,4}|(?:(?:jpe?g|png|bmp|webp)\.)?rf\.[0-9a-z]{6,})$|(?<=\d)_cover$"
)
AUGMENTOR = re.compile(r".*?_original_(.+)\.\w+_[0-9a-f-]{36}")
NUMBERED = re.compile(r"(.+?) ?\(\d+\)")
DEFAULT_NAME = re.compile(r"(?:download|images?|img|photo|picture|unnamed|untitled|frame|file|)(?: ?\(\d+\)|-\d+-)?")
NOT_A_CLASS = {"", "output"}  # Augmentor writes into the second


def original_names(paths: Sequence[str]) -> list[str]:
    """For each path, a key that it shares with the other versions of its photo, or "" if its name shows none."""
    places = [path.lower().replace("\\", "/").rpartition("/") for path in paths]
    folders = {folder: folder.split("/") for folder in {folder for folder, _, _ in places}}
    root = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*folders.values(), strict=False))))
    # Versions may lie in different splits, but the same name in another class is another photo.
    names = {name for parts in folders.values() for name in parts[root:]}
    no_class = NOT_A_CLASS | parts_among(names).keys() | set(filter(is_container, names))
    classes = {f: next((p for p in parts[root:][::-1] if p not in no_class), "") for f, parts in folders.items()}
    stems = [stem if ":" not in ending else "" for stem, _, ending in (name.rpartition(".") for _, _, name in places)]
    families = defaultdict[tuple[str, str], list[int]](list)
    for row, stem in enumerate(stems):
        families[classes[places[row][0]], _unmarked(stem)].append(row)

    numbered = defaultdict[tuple[str, str], list[str]](list)
    for label, name in families:
        if name.endswith(")") and (match := NUMBERED.fullmatch(name)) and (label, match[1]) in families:
            numbered[label, match[1]].append(name)
    for (label, name), others in numbered.items():
        if len(others) <= MOST_NUMBERED and (label, name) in families:
            families[label, name] += [row for other in others for row in families.pop((label, other))]

    keys = [""] * len(paths)
    for (label, name), rows in families.items():
        if len(rows) <= MOST_VERSIONS and any(stems[row] != name for row in rows) and not DEFAULT_NAME.fullmatch(name):
            # One file name in two splits shows that each split numbers its photos afresh.
            afresh = len({places[row][2] for row in rows}) < len(rows)
            for row in rows:
                keys[row] = f"{'/'.join(folders[places[row][0]][root:]) if afresh else label}/{name}"
    return keys


def _unmarked(stem: str) -> str:
    if "_original_" in stem and (match := AUGMENTOR.fullmatch(stem)):
        stem = match[1]
    while (shorter := SUFFIX.sub("", PREFIX.sub("", stem))) != stem:
        stem = shorter
    return stem
