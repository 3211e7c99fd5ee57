"""What every reader returns: images or rows of numbers, with their labels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from voltakit.arrays import Digests, Floats, Ints, Keys, Names, Pixels
from voltakit.data.digests import digest_rows, row_keys, short_keys
from voltakit.errors import VoltakitError
from voltakit.storage.spool import Stored, take_rows

IN_MEMORY = "<table>"  # the source of a table that was given as an object

Mark = Literal["point", "comma"]
DateOrder = Literal["ymd", "dmy", "mdy"]


class Images(ABC):
    """Images that are decoded on demand, from any thread."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, min_side: int | None = None) -> Pixels:
        """Writable RGB pixels, [H, W, 3], as a viewer shows them. Raises UnreadableImageError.

        With `min_side`, a decoder may save time by scaling down, as long as both sides keep that length.
        """

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def digests(self) -> Digests:
        """A hash of each image's stored content, found without decoding it."""

    @abstractmethod
    def take(self, indices: Ints) -> Self: ...

    def keys(self) -> Keys:
        """A short hash that stays with an input whatever others come or go."""
        return short_keys(self.digests())

    def example(self) -> Pixels:
        """The first input, as a batch of one."""
        return self.read(0)[None]


@dataclass(frozen=True)
class Column:
    """One input of a table model. A category's value is its index in `categories`; a number has none."""

    name: str
    categories: tuple[str, ...] | None = None
    # How training read the cells. Format 1 has none of these, and each file's own cells then decide.
    decimal: Mark | None = None
    unit: str | None = None  # such as "kg", "$" or "%"; with "%", 12% has the value 0.12
    date: DateOrder | None = None  # the value is then days since 1970
    pooled_share: float | None = None  # of the training rows, whose category was too rare to keep


@dataclass(frozen=True)
class Rows:
    """A table as the exported file takes it: float32 [N, D], with NaN for missing or unseen values."""

    values: Stored  # a Spool where they are too many for memory
    columns: tuple[Column, ...]
    origin: str
    numbers: Ints  # each row's place below the header of `origin`, from 1, empty rows included

    def __len__(self) -> int:
        return len(self.values)

    def name(self, index: int) -> str:
        return f"{self.origin}:{self.numbers[index]}"

    def example(self) -> Floats:
        return self.values[:1]

    def digests(self) -> Digests:
        return digest_rows(self.values)

    def keys(self) -> Keys:
        return row_keys(self.values, [each.name for each in self.columns], [each.categories for each in self.columns])

    def take(self, indices: Ints) -> Self:
        return replace(self, values=take_rows(self.values, indices), numbers=self.numbers[indices])


Inputs = Images | Rows


def check_kind(inputs: Inputs, columns: tuple[Column, ...] | None) -> None:
    """Refuse photos for a model of these columns, and a table for a model of none."""
    if isinstance(inputs, Rows) != (columns is not None):
        takes, got = ("images", "a table") if columns is None else ("a table", "images")
        raise VoltakitError(f"The model takes {takes}, and was given {got}. All the data must be of one kind.")


@dataclass(frozen=True)
class Dataset:
    source: str  # an absolute path or a name, by which `load_dataset` finds it again
    inputs: Inputs
    labels: Names | None = None  # each row's class name
    groups: Names | None = None  # rows of one group stay on one side of every split; "" is no group
    parts: Names | None = None  # "train", "val" or "test", where the source comes split
    label_column: str | None = None  # as the table's header spells it
    unfamiliar: "Dataset | None" = field(default=None, repr=False)  # OOD input that comes with the source

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def columns(self) -> tuple[Column, ...] | None:
        return self.inputs.columns if isinstance(self.inputs, Rows) else None

    def take(self, indices: Ints) -> Self:
        labels, groups, parts = (
            None if names is None else names[indices] for names in (self.labels, self.groups, self.parts)
        )
        return replace(self, inputs=self.inputs.take(indices), labels=labels, groups=groups, parts=parts)

    def part_of_each(self) -> Names:
        return np.broadcast_to("train", len(self)) if self.parts is None else self.parts

    def first_part(self, *names: str) -> Self:
        """The first of these parts that it has, or all of it."""
        for name in names:
            if self.parts is not None and name in self.parts:
                return self.take(np.flatnonzero(self.parts == name))
        return self

    def for_testing(self) -> Self:
        return self.first_part("test", "val")
