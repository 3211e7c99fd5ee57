"""What it costs to miss each class, from `--cost CLASS=WEIGHT`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from voltakit.arguments import as_list
from voltakit.data.labels import class_numbers
from voltakit.errors import VoltakitError
from voltakit.wording import listing

Costs = Mapping[str, float] | str | Sequence[str]
MOST_RATIO = 1e6


def parse_costs(given: Costs | None) -> list[tuple[str, float]]:
    texts = [f"{name}={cost}" for name, cost in given.items()] if isinstance(given, Mapping) else as_list(given or ())
    return [_parse(str(text)) for text in texts]


def class_costs(given: Costs | None, classes: Sequence[str]) -> tuple[float, ...] | None:
    """One for each class, which is 1 where none is given. None if none is given at all."""
    if not (pairs := parse_costs(given)):
        return None
    costs: dict[int, float] = {}
    for name, cost in pairs:
        if (number := int(class_numbers(np.array([name]), classes)[0])) < 0:
            raise VoltakitError(
                f"--cost names {listing([name])}, which is no class. Choose from: {listing(classes, 30)}."
            )
        if costs.setdefault(number, cost) != cost:
            raise VoltakitError(f"--cost gives {listing([name])} two costs. Keep one.")
    return tuple(costs.get(number, 1.0) for number in range(len(classes)))


def _parse(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        cost = float(number)
    except ValueError:
        cost = math.nan
    if not name or not 1 / MOST_RATIO <= cost <= MOST_RATIO:
        raise VoltakitError(
            f"--cost takes a class and a weight above 0 and up to a million, such as yes=10, not {listing([text])}."
        )
    return name.strip(), cost
