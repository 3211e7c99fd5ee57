"""The kinds of image collection: files on disk, an array, and several collections as one."""

import logging
from collections.abc import Sequence
from copy import copy
from typing import Self, final

import numpy as np

from voltakit.arrays import Digests, Ints, Pixels
from voltakit.data.dataset import Images
from voltakit.data.digests import DIGEST_TYPE, digest_arrays
from voltakit.data.photos.decode import decode_image
from voltakit.data.photos.file_digests import digest_files
from voltakit.storage.spool import Stored, pieces

logger = logging.getLogger(__name__)


@final
class ImageFiles(Images):
    def __init__(self, paths: Sequence[str], origin: str | None = None) -> None:
        """`origin` is the folder or table that the files belong to. Their digests are remembered under it."""
        self.paths = paths
        self._origin = origin
        self._example_by_depth: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        return decode_image(self.paths[index], min_side, on_guess=lambda bits: self._note_depth(bits, index))

    def name(self, index: int) -> str:
        return self.paths[index]

    def digests(self) -> Digests:
        return digest_files(self.paths, self._origin)

    def take(self, indices: Ints) -> Self:
        subset = copy(self)
        subset.paths = [self.paths[index] for index in indices]
        return subset

    def _note_depth(self, bits: int, index: int) -> None:
        is_new = bits not in self._example_by_depth
        self._example_by_depth.setdefault(bits, self.paths[index])
        if is_new and len(self._example_by_depth) == 2:
            logger.warning(
                "These 16-bit files do not say how many bits they use, and by their brightest pixels %s. "
                "If one camera took both, the darker is now too bright: convert the set to 8 bits with one scale.",
                " and ".join(f"{path} has {depth}" for depth, path in list(self._example_by_depth.items())),
            )


@final
class ImageArray(Images):
    """Uint8 images of one size, [N, H, W, C] with one channel or three, or [N, H, W]. A subset shares the pixels."""

    def __init__(self, pixels: Stored, origin: str, places: Ints | None = None) -> None:
        self._pixels = pixels
        self._origin = origin
        self._places = np.arange(len(pixels)) if places is None else places

    def __len__(self) -> int:
        return len(self._places)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        image: Pixels = np.atleast_3d(self._pixels[self._places[index]])
        return image.copy() if image.shape[2] == 3 else image.repeat(3, axis=2)

    def name(self, index: int) -> str:
        return f"{self._origin}:{self._places[index] + 1}"

    def stored(self) -> Pixels:
        return self._pixels[self._places]

    def digests(self) -> Digests:
        stacks = (self._pixels[self._places[piece]] for piece in pieces(self._pixels))
        return digest_arrays(np.atleast_3d(image) for stack in stacks for image in stack)

    def take(self, indices: Ints) -> Self:
        return type(self)(self._pixels, self._origin, self._places[indices])


@final
class JoinedImages(Images):
    """Collections one after another. With `shown_as`, names give the first path as the second."""

    def __init__(self, members: Sequence[Images], shown_as: tuple[str, str] = ("", "")) -> None:
        self._members, self._shown_as = members, shown_as
        self._member = np.repeat(np.arange(len(members)), [len(member) for member in members])
        self._places = np.concatenate([np.arange(len(member)) for member in members])

    def __len__(self) -> int:
        return len(self._places)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        return self._members[int(self._member[index])].read(int(self._places[index]), min_side)

    def name(self, index: int) -> str:
        return self._members[int(self._member[index])].name(int(self._places[index])).replace(*self._shown_as, 1)

    def digests(self) -> Digests:
        digests = np.empty(len(self), DIGEST_TYPE)
        for number, member in enumerate(self._members):
            rows = np.flatnonzero(self._member == number)
            digests[rows] = member.take(self._places[rows]).digests()
        return digests

    def take(self, indices: Ints) -> Self:
        subset = copy(self)
        subset._member, subset._places = self._member[indices], self._places[indices]
        return subset
