"""What a model says of labelled rows that it was not fitted on. Every constant is fitted on this and nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from voltakit.arrays import Bools, Floats, Ints, Keys, NamedArrays
from voltakit.data.splits import Role, Split
from voltakit.storage.spool import Stored

READ_ROWS = 1024


@dataclass(frozen=True)
class Readout(NamedArrays):
    """What a head says before calibration."""

    logits: Floats  # [N, K]
    cues: Floats  # [N, C], which the temperature may vary with
    signals: Floats  # [N, S], which the OOD score is a weighted sum of
    excess: Floats  # [N], added to the score of input far outside the training range


Read = Callable[[Floats], Readout]  # a head, in torch or in a file's own runtime


def read_rows(read: Read, features: Stored, rows: Ints | None = None) -> Readout:
    rows = np.arange(len(features)) if rows is None else rows
    return Readout.join([read(features[rows[start : start + READ_ROWS]]) for start in range(0, len(rows), READ_ROWS)])


@dataclass(frozen=True)
class Evidence:
    readout: Readout
    labels: Ints
    units: Keys
    tunes: Bools  # the rows for the temperature and the score's weights
    calibrates: Bools  # the rows for the thresholds; the same rows only where there are too few to split
    by_fold_heads: bool  # and not by the head that ships

    @property
    def reuses_rows(self) -> bool:
        return bool((self.tunes & self.calibrates).any())

    @classmethod
    def gather(cls, heads: Sequence[Read], features: Stored, labels: Ints, units: Keys, split: Split) -> Self:
        """Read the held-out rows with the head that ships, or where fold heads follow it, each with its fold's."""
        held = split.held_out()
        readers = split.folds[held] + 1 if len(heads) > 1 else np.zeros(len(held), int)
        parts = [read_rows(heads[reader], features, held[readers == reader]) for reader in np.unique(readers)]
        readout, roles = Readout.join(parts).take(np.argsort(np.argsort(readers, kind="stable"))), split.roles[held]
        return cls(readout, labels[held], units[held], roles != Role.CALIBRATE, roles != Role.TUNE, len(heads) > 1)
