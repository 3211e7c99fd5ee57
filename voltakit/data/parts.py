"""Telling from their names which folders, files or arrays are the train, val and test parts of a set."""

import re
from collections import defaultdict
from collections.abc import Iterable

UNLABELLED = "unlabelled"  # a part that is there to be predicted
PHOTO_WORDS = frozenset({"image", "img", "photo", "picture", "pic"})

_PART_OF_WORD = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "validating", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout"), "test"),
    **dict.fromkeys(("pred", "predict", "prediction", "inference", "unlabeled", "unlabelled"), UNLABELLED),
}
_FILLERS = PHOTO_WORDS | {"set", "data", "dataset", "split", "part", "folder", "dir", "file", "sample", "jpg", "jpeg"}
_QUALIFIERS = {"public", "private", "final", "full", "stage", "stg", "a", "b", "c", "v"}  # `testA`, `train_v2`
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_RUN_TOGETHER = re.compile(rf"({'|'.join(_PART_OF_WORD)})({'|'.join(sorted(_FILLERS))})?s?")


def words_of(name: str) -> list[str]:
    """In lower case and without numbers: `trainImages_2017` gives train and images."""
    return [word.lower() for word in _WORD.findall(name)]


def split_name(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The part that a name mentions, and its other words."""
    parts, others = [], []
    for word in words_of(name):
        if match := _RUN_TOGETHER.fullmatch(word):
            parts.append(_PART_OF_WORD[match[1]])
            others += [match[2]] if match[2] else []
        else:
            others.append(word)
    # `test_dev` is a test, and `train_unlabelled` has no labels.
    return UNLABELLED if UNLABELLED in parts else next(iter(parts), None), tuple(others)


def part_named(name: str) -> str | None:
    """The part, where the name says nothing else: `training_set` and `test1`, but not `test tube`."""
    part, others = split_name(name)
    return None if _telling(others) else part


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """The part of each name that has one. Other words may stand in it if another part has the same: `seg_train`."""
    families = defaultdict[tuple[str, ...], dict[str, str]](dict)
    for name in names:
        part, others = split_name(name)
        if part is not None:
            families[_telling(others)][name] = part
    kept = (family for shared, family in families.items() if not shared or len(set(family.values())) > 1)
    return {name: part for family in kept for name, part in family.items()}


def is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds photos, as `images` and `data_part_2` do."""
    words = words_of(name)
    return bool(words) and all(word.removesuffix("s") in _FILLERS for word in words)


def _telling(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(word for word in words if word.removesuffix("s") not in _FILLERS | _QUALIFIERS)
