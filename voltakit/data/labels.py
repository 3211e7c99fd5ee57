"""Class names: their order, and telling them from values that are no classes."""

import re
from collections.abc import Iterable

import numpy as np

from voltakit.data.limits import MAX_CLASSES
from voltakit.data.wording import listing
from voltakit.errors import VoltakitError

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MAX_FRACTIONAL_CLASSES = 20  # ratings in half points are classes; more fractions than this are measurements


def sorted_classes(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct names in natural order: -1, 1, 2, 10, cat2, cat10."""
    distinct = set(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    return tuple(sorted(map(str, distinct), key=_natural_key))


def check_classes(classes: list[str], row_count: int, subject: str) -> None:
    """Refuse labels that are measurements or that have too many values. `classes` holds each name once."""
    numbers = [_as_number(name) for name in classes[: MAX_CLASSES + 1]]
    if len(classes) > _MAX_FRACTIONAL_CLASSES and None not in numbers:
        fractional = any(number % 1 for number in numbers if number is not None)
        if fractional or len(classes) > row_count / 2:
            raise VoltakitError(
                f"{subject} looks continuous, with {len(classes):,} different numbers such as "
                f"{listing(classes[:3])}. voltakit predicts classes: group the values into a few ranges, "
                "or choose another label."
            )
    if len(classes) > MAX_CLASSES:
        raise VoltakitError(
            f"{subject} has {len(classes):,} classes and the limit is {MAX_CLASSES:,}. "
            "Merge classes, or choose a label that is not an identifier."
        )


def _as_number(name: str) -> float | None:
    return float(name.replace(",", ".")) if _NUMBER.fullmatch(name) else None


def _natural_key(name: str) -> tuple[float, list[str | float], str]:
    number = _as_number(name)
    pieces = re.split(r"(\d+)", name.casefold())
    words = [float(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
    return np.inf if number is None else number, words, name
