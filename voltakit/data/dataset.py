"""What every reader returns: images or rows of numbers, with their labels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

from voltakit.arrays import Digests, Floats, Ints, Names, Pixels
from voltakit.data.digests import digest_rows
from voltakit.storage.spool import Stored, take_rows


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

    def example(self) -> Pixels:
        """The first input, as a batch of one."""
        return self.read(0)[None]


@dataclass(frozen=True)
class Column:
    """One input of a table model. A category's value is its index in `categories`; a number has none."""

    name: str
    categories: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Rows:
    """A table as the exported file takes it: float32 [N, D], with NaN for missing or unseen values."""

    values: Stored  # a Spool where they are too many for memory
    columns: tuple[Column, ...]
    origin: str
    numbers: Ints  # each row's place among the data rows of `origin`, from 1

    def __len__(self) -> int:
        return len(self.values)

    def name(self, index: int) -> str:
        return f"{self.origin}:{self.numbers[index]}"

    def example(self) -> Floats:
        return self.values[:1]

    def digests(self) -> Digests:
        return digest_rows(self.values)

    def take(self, indices: Ints) -> Self:
        return replace(self, values=take_rows(self.values, indices), numbers=self.numbers[indices])


@dataclass(frozen=True)
class Dataset:
    source: str  # an absolute path or a name, by which `load_dataset` finds it again
    inputs: Images | Rows
    labels: Names | None = None  # each row's class name
    groups: Names | None = None  # rows of one group stay on one side of every split
    parts: Names | None = None  # "train", "val" or "test", where the source comes split
    label_column: str | None = None  # as the table's header spells it
    unfamiliar: "Dataset | None" = field(default=None, repr=False)  # OOD input that comes with the source

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, indices: Ints) -> Self:
        labels, groups, parts = (
            None if names is None else names[indices] for names in (self.labels, self.groups, self.parts)
        )
        return replace(self, inputs=self.inputs.take(indices), labels=labels, groups=groups, parts=parts)

    def for_testing(self) -> Self:
        """The test part, or else the validation part, of a source that comes split; all of any other."""
        for part in ("test", "val"):
            if self.parts is not None and part in self.parts:
                return self.take((self.parts == part).nonzero()[0])
        return self
