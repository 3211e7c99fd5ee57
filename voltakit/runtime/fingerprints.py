"""What a file knows of the data that it was fitted on: enough to recognise it again, and nothing of its content."""

import base64
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from voltakit.arrays import Bools, Digests, Keys
from voltakit.data.digests import DIGEST_TYPE, digest_array, short_keys
from voltakit.errors import VoltakitError

WIDTH = 5  # bytes of a digest: against a million photos, one stranger in a million is taken for a known one


@dataclass(frozen=True)
class Fingerprints:
    """One for each photo, or one for a whole table: a row's own would tell whether a person was in the data."""

    whole_table: bool
    width: int
    count: int
    packed: str  # the gaps between the sorted fingerprints, byte by byte, deflated and in base64

    @classmethod
    def of_photos(cls, digests: Digests, width: int = WIDTH, whole_table: bool = False) -> Self:
        gaps = np.diff(np.unique(_cut(digests, width)), prepend=np.uint64(0))
        planes = gaps.astype("<u8").view(np.uint8).reshape(-1, 8).T[:width]
        return cls(whole_table, width, len(gaps), base64.b64encode(zlib.compress(planes.tobytes())).decode())

    @classmethod
    def of_table(cls, digests: Digests) -> Self:
        """From the digests of all its rows, so that their order and the file's spelling do not matter."""
        return cls.of_photos(_as_one(digests), whole_table=True)

    def recognise(self, digests: Digests) -> Bools:
        """Which of these photos are known; or, for every row alike, whether this whole table is."""
        gaps = np.zeros((self.count, 8), np.uint8)
        try:
            planes = zlib.decompressobj().decompress(base64.b64decode(self.packed), self.width * self.count + 1)
            gaps.T[: self.width] = np.frombuffer(planes, np.uint8).reshape(self.width, self.count)
        except (ValueError, zlib.error) as error:
            raise VoltakitError("The fingerprints in the model's metadata are damaged. Export it again.") from error
        asked = _cut(_as_one(digests) if self.whole_table else digests, self.width)
        return np.isin(asked, gaps.view("<u8").cumsum()) | np.zeros(len(digests), bool)


@dataclass(frozen=True)
class FittedOn:
    """None stands for not known, as in files of format 1."""

    weights: Fingerprints | None = None  # the head and the distances
    constants: Fingerprints | None = None  # any other data that the temperature and thresholds were fitted on
    test_rows: bool = False  # whether, in a table, that may hold test rows of the file's run


def _cut(digests: Digests, width: int) -> Keys:
    return short_keys(digests) >> np.uint64(64 - 8 * width)


def _as_one(digests: Digests) -> Digests:
    return np.array([digest_array(np.sort(short_keys(digests)).astype("<u8"))], DIGEST_TYPE)
