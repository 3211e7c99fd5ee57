"""Labelled input that has drifted: generated corruptions, the official CIFAR-10-C, and shifted table columns."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, final

import numpy as np

from voltakit.arguments import user_path
from voltakit.arrays import Digests, Floats, Ints, Pixels
from voltakit.data.dataset import Images, Inputs, Rows
from voltakit.data.digests import DIGEST_TYPE
from voltakit.data.labels import class_numbers
from voltakit.data.photos.images import ImageArray
from voltakit.errors import VoltakitError
from voltakit.evaluation import corruptions
from voltakit.evaluation.corruptions import CORRUPTIONS, LARGEST_SIDE, SEVERITIES, corrupt, working_square
from voltakit.wording import first_line, listing

logger = logging.getLogger(__name__)

GENERATED = "generated"
CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
SPREAD_ROWS = 50_000  # enough for a deviation
REMEMBERED_SQUARES = 2000  # at most 300 MB, and spares decoding each photo 75 times


@dataclass(frozen=True)
class ShiftedSet:
    kind: str
    severity: int  # 1 to 5
    generated: bool  # by voltakit, and so not the official CIFAR-10-C
    inputs: Inputs
    labels: Ints


def shifted_sets(
    shift: str | Path, inputs: Inputs, labels: Ints, classes: Sequence[str], rows: int, cropped: bool = False
) -> Iterator[ShiftedSet]:
    """Every kind at every severity, each on the same seeded choice of at most `rows` rows.

    The call itself checks the arguments and does no long work. An official folder brings its own images and labels.
    `cropped` is for a model that sees only the central square.
    """
    if rows < 1:
        raise VoltakitError(f"--shift-rows must be at least 1, not {rows}.")
    if shift == GENERATED:
        chosen = _choose(np.arange(len(labels)), rows)
        if isinstance(inputs, Rows):
            return _shifted_tables(inputs, chosen, labels[chosen])
        return _corrupted_images(inputs.take(chosen), labels[chosen], cropped)
    if isinstance(inputs, Rows):
        raise VoltakitError(f"A table model takes only `--shift {GENERATED}`, not {shift}.")
    return iter(_official_sets(user_path(shift), classes, rows))


def _choose(candidates: Ints, rows: int) -> Ints:
    return np.sort(np.random.default_rng(0).permutation(candidates)[:rows])


@final
@dataclass(frozen=True)
class CorruptedImages(Images):
    """Each image is made when it is read, from nothing but its source's content, the kind and the severity."""

    source: Images
    source_digests: Digests
    square: Callable[[int], Pixels]  # of a source image, by its place
    places: Ints
    kind: str
    severity: int
    cropped: bool

    def __len__(self) -> int:
        return len(self.places)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        place = int(self.places[index])
        # One seed for all severities, so that a curve shows the severity and not another draw.
        rng = np.random.default_rng(list(self._digest(place, self.kind)))
        return corrupt(self.square(place), self.kind, self.severity, rng)

    def name(self, index: int) -> str:
        return f"{self.source.name(int(self.places[index]))} (generated {self.kind} {self.severity})"

    def digests(self) -> Digests:
        recipe = f"{self.kind} {self.severity} {self.cropped} {corruptions.VERSION}"
        return np.array([self._digest(place, recipe) for place in self.places], DIGEST_TYPE)

    def take(self, indices: Ints) -> Self:
        return replace(self, places=self.places[indices])

    def _digest(self, place: int, recipe: str) -> bytes:
        return hashlib.sha256(self.source_digests[place : place + 1].tobytes() + recipe.encode()).digest()


def _corrupted_images(images: Images, labels: Ints, cropped: bool) -> Iterator[ShiftedSet]:
    @lru_cache(REMEMBERED_SQUARES)
    def square(place: int) -> Pixels:
        return working_square(images.read(place, LARGEST_SIDE), cropped)

    digests, places = images.digests(), np.arange(len(images))
    for kind in CORRUPTIONS:
        for severity in SEVERITIES:
            corrupted = CorruptedImages(images, digests, square, places, kind, severity, cropped)
            yield ShiftedSet(kind, severity, True, corrupted, labels)


def _shifted_tables(table: Rows, chosen: Ints, labels: Ints) -> Iterator[ShiftedSet]:
    clean, rng = table.take(chosen), np.random.default_rng(0)
    values = clean.values[:].astype(np.float64)
    numeric = np.array([column.categories is None for column in table.columns])
    spread = numeric * np.array([_deviation(column) for column in table.values[:: 1 + len(table) // SPREAD_ROWS].T])
    noise, luck = rng.standard_normal(values.shape), rng.random(values.shape)
    direction = numeric * rng.choice([-1, 1], len(numeric))
    of_other_rows = rng.permuted(values, axis=0)

    shifts: dict[str, Callable[[int], Floats]] = {
        "noise": lambda step: np.where(
            ~numeric & (luck < step / 10), of_other_rows, values + step / 5 * spread * noise
        ),
        "scaling": lambda step: values * (1 + step / 10) ** direction,
        "offset": lambda step: values + step / 5 * spread * direction,
        "missing_columns": lambda step: np.where(luck < step / 10, np.nan, values),
    }
    for kind, shifted in shifts.items():
        if numeric.any() or kind not in ("scaling", "offset"):
            for severity in SEVERITIES:
                rows = replace(clean, values=shifted(severity).astype(np.float32))
                yield ShiftedSet(kind, severity, True, rows, labels)


def _deviation(column: Floats) -> float:
    finite = column[np.isfinite(column)]
    return float(finite.std(dtype=np.float64)) if len(finite) else 0.0


def _official_sets(folder: Path, classes: Sequence[str], rows: int) -> list[ShiftedSet]:
    files = {kind: path for kind in CORRUPTIONS if (path := folder / f"{kind}.npy").is_file()}
    if not files or not (folder / "labels.npy").is_file():
        raise VoltakitError(
            f"--shift takes `{GENERATED}`, or the unpacked CIFAR-10-C folder with labels.npy and files such as "
            f"fog.npy. {folder} is neither."
        )
    numbers = _mapped(folder / "labels.npy")
    if numbers.ndim != 1 or not numbers.size or len(numbers) % len(SEVERITIES) or not np.isin(numbers, range(10)).all():
        raise VoltakitError(f"{folder / 'labels.npy'} is not five blocks of labels from 0 to 9. Give CIFAR-10-C.")
    labels = _match_classes(classes)[numbers.astype(int)]
    block = len(labels) // len(SEVERITIES)
    chosen = _choose(np.flatnonzero((labels.reshape(-1, block) >= 0).all(0)), rows)
    if not len(chosen):
        raise VoltakitError(
            f"The model's classes ({listing(classes)}) are not CIFAR-10's, by name or by number. "
            f"Use `--shift {GENERATED}`."
        )

    sets = []
    for kind, path in files.items():
        pixels = _mapped(path)
        if pixels.dtype != np.uint8 or pixels.shape != (len(labels), 32, 32, 3):
            raise VoltakitError(f"{path} is not {len(labels):,} uint8 images of 32 x 32 x 3. Unpack CIFAR-10-C again.")
        for severity in SEVERITIES:
            places = chosen + (severity - 1) * block
            sets.append(ShiftedSet(kind, severity, False, ImageArray(pixels, str(path), places), labels[places]))
    if absent := [kind for kind in CORRUPTIONS if kind not in files]:
        logger.warning("Shift is measured without %s, which %s lacks.", listing(absent), folder)
    return sets


def _match_classes(classes: Sequence[str]) -> Ints:
    """The model's class for each CIFAR-10 label, or −1. Numbers say little, so they count only as the full ten."""
    numbers = [str(number) for number in range(len(CIFAR10_CLASSES))]
    names = numbers if set(classes) == set(numbers) else CIFAR10_CLASSES
    return class_numbers(np.array(names), [name.casefold() for name in classes])


def _mapped(path: Path) -> np.memmap[Any, Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise VoltakitError(f"{path} is damaged ({first_line(error)}). Unpack CIFAR-10-C again.") from error
