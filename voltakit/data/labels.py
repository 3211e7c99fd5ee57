"""Class names: their order, and telling them from values that are no classes."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from voltakit.arrays import Ints, Names
from voltakit.data.limits import MAX_CLASSES
from voltakit.errors import VoltakitError
from voltakit.wording import listing

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_ZERO_FRACTION = re.compile(r"([-+]?\d+)(\.0+([eE]\+?0+)?|,00?)")
_MAX_GRADES = 20  # ratings in half points are classes; more fractions than this are measurements


def sorted_classes(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct names in natural order: -1, 1, 2, 10, cat2, cat10."""
    distinct = set(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    return tuple(sorted(map(str, distinct), key=_natural_key))


def class_numbers(labels: Names, classes: Sequence[str]) -> Ints:
    """Each label's place in `classes`, or −1. `1` and `1.0` stand for each other."""
    names, name_of_row = np.unique(labels, return_inverse=True)
    places = {name: place for place, name in enumerate(classes)}
    whole = {as_whole(name): place for name, place in places.items()}
    found = [places.get(name, whole.get(as_whole(name), -1)) for name in names.tolist()]
    return np.array(found, np.int64)[name_of_row]


def unify_numbers(names: Sequence[str]) -> list[str]:
    """Each name in the shortest spelling that the names have for it: `1` for `1.0`, but `01` stays apart."""
    shortest = {as_whole(name): name for name in sorted(names, key=lambda name: (len(name), name), reverse=True)}
    return [shortest[as_whole(name)] for name in names]


def match_classes(labels: Names, classes: Sequence[str], fate: str) -> Ints:
    """As `class_numbers`, for data given to a model. `fate` says what becomes of the rows of other classes."""
    numbers = class_numbers(labels, classes)
    if strangers := listing(sorted_classes(labels[numbers < 0])):
        if (numbers < 0).all():
            raise VoltakitError(
                f"No class of the data ({strangers}) is one of the model's ({listing(classes)}). Spell them alike."
            )
        logger.warning("%s, as the model has no such class: %s.", fate, strangers)
    return numbers


def check_classes(classes: Sequence[str], subject: str) -> None:
    """Refuse too many classes, and warn of those that may be one. `classes` holds each name once."""
    if len(classes) > MAX_CLASSES:
        raise VoltakitError(
            f"{subject} has {len(classes):,} classes and the limit is {MAX_CLASSES:,}. "
            "Merge classes, or choose a label that is not an identifier."
        )
    warn_of_lookalikes(classes, subject)


def refuse_continuous(classes: Sequence[str], row_count: int, subject: str) -> None:
    """Refuse numbers that are measurements: many fractions, or scattered integers that seldom repeat."""
    numbers = [number for name in classes[:MAX_CLASSES] if (number := _as_number(name)) is not None]
    is_numeric = len(numbers) >= 0.9 * min(len(classes), MAX_CLASSES)
    if not is_numeric or len(classes) <= np.clip(row_count / 2, 5, _MAX_GRADES):
        return
    are_scattered = max(numbers) - min(numbers) > 10 * len(classes) and len(classes) > row_count / 5
    if are_scattered or any(number % 1 for number in numbers):
        raise VoltakitError(
            f"{subject} looks continuous, with {len(classes):,} different values such as "
            f"{listing(classes[:3])}. voltakit predicts classes: group the values into a few ranges, "
            "or choose another label."
        )


def warn_of_lookalikes(names: Sequence[str], subject: str) -> None:
    """Point out names that differ as slips of typing do. They stay apart, since "a" and "A" may be meant."""
    spellings = defaultdict(list)
    for name in names:
        spellings[unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").rstrip(". ")].append(name)
    if alike := [name for group in spellings.values() if len(group) > 1 for name in group]:
        logger.warning("%s has %s, which are kept apart. Spell alike any that mean the same.", subject, listing(alike))


def as_whole(name: str) -> str:
    number = _ZERO_FRACTION.fullmatch(name)
    return number[1] if number else name


def _as_number(name: str) -> float | None:
    return float(name.replace(",", ".")) if _NUMBER.fullmatch(name) else None


def _natural_key(name: str) -> tuple[float, list[str | float], str]:
    number = _as_number(name)
    pieces = re.split(r"(\d+)", name.casefold())
    words = [float(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
    return np.inf if number is None else number, words, name
