"""The plan of a data set: what each row is, and what it is used for. It is fixed before anything is fitted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from voltakit.arrays import Digests, Ints, Keys
from voltakit.calibration.evidence import Evidence, Read
from voltakit.data.dataset import Column, Dataset, Inputs
from voltakit.data.splits import Role, Split, split_rows
from voltakit.storage.spool import Stored, join_rows, take_rows

if TYPE_CHECKING:
    from voltakit.features.engines import Engine

TIMING_ROWS = 16  # of each role


@dataclass(frozen=True)
class Plan:
    """A run stores the fields up to `split`. The others are there while its data is open."""

    classes: tuple[str, ...]
    columns: tuple[Column, ...] | None
    digests: Digests
    labels: Ints
    units: Keys
    split: Split
    sources: Sequence[Dataset] = ()  # the training data, then the test data if it is apart
    places: Ints | None = None  # of each row among the rows of the sources, joined
    features: Stored | None = None
    engine_key: str | None = None  # of the engine that gave the features
    extracted: int = 0  # images that were not in the cache

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            digests=self.digests[rows],
            labels=self.labels[rows],
            units=self.units[rows],
            split=self.split.take(rows),
            places=None if self.places is None else self.places[rows],
            features=None if self.features is None else take_rows(self.features, rows),
        )

    def inputs(self, rows: Ints) -> Inputs:
        """The raw inputs of rows that all come from one source."""
        ((_, inputs),) = self._by_source(rows)
        return inputs

    def with_features(
        self, engine: "Engine | None", prepare: Callable[[Inputs], Inputs] = lambda inputs: inputs
    ) -> Self:
        """With that engine's features, and without the rows that it cannot read."""
        from voltakit.features.extraction import extract  # here, since `bench` goes without HDF5

        if self.features is not None and self.engine_key == (engine.key if engine else None):
            return self
        parts = [
            (rows, extract(prepare(inputs), engine)) for rows, inputs in self._by_source(np.arange(len(self.labels)))
        ]
        readable = replace(self, features=None).take(np.concatenate([rows[found.rows] for rows, found in parts]))
        features, extracted = join_rows([found.features for _, found in parts]), sum(f.extracted for _, f in parts)
        return replace(readable, features=features, engine_key=engine.key if engine else None, extracted=extracted)

    def evidence(self, heads: Sequence[Read]) -> Evidence:
        assert self.features is not None
        return Evidence.gather(heads, self.features, self.labels, self.units, self.split)

    def redrawn(self, seed: int) -> Self:
        """With the same test rows, and the others split by another seed."""
        given = np.concatenate([source.part_of_each() for source in self.sources])[self.places]
        parts = np.where(self.split.roles == Role.TEST, "test", given)
        return replace(self, split=split_rows(self.labels, self.units, parts, seed))

    def for_timing(self) -> Self:
        """With few rows held out, for a file that is timed and thrown away."""
        held, roles, folds = self.split.held_out(), self.split.roles.copy(), self.split.folds.copy()
        spare = np.concatenate([held[roles[held] == role][TIMING_ROWS:] for role in Role])
        roles[spare[folds[spare] < 0]], folds[spare] = Role.UNUSED, -1
        return replace(self, split=Split(roles, folds))

    def _by_source(self, rows: Ints) -> Iterator[tuple[Ints, Inputs]]:
        assert self.places is not None
        places = self.places[rows]
        for source in self.sources:
            if (inside := (places >= 0) & (places < len(source))).any():
                yield rows[inside], source.inputs.take(places[inside])
            places = places - len(source)
