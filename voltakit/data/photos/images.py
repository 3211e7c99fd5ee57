"""The two kinds of image collection: files on disk, and an array in memory."""

from collections.abc import Sequence
from typing import Self, final

import numpy as np

from voltakit.arrays import Digests, Ints, Pixels
from voltakit.data.dataset import Images
from voltakit.data.digests import digest_arrays
from voltakit.data.photos.decode import decode_image
from voltakit.data.photos.file_digests import digest_files
from voltakit.storage.spool import Stored, pieces


@final
class ImageFiles(Images):
    def __init__(self, paths: Sequence[str], origin: str | None = None) -> None:
        """`origin` is the folder or table that the files belong to. Their digests are remembered under it."""
        self.paths = paths
        self._origin = origin

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        return decode_image(self.paths[index], min_side)

    def name(self, index: int) -> str:
        return self.paths[index]

    def digests(self) -> Digests:
        return digest_files(self.paths, self._origin)

    def take(self, indices: Ints) -> Self:
        return type(self)([self.paths[index] for index in indices], self._origin)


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

    def digests(self) -> Digests:
        stacks = (self._pixels[self._places[piece]] for piece in pieces(self._pixels))
        return digest_arrays(np.atleast_3d(image) for stack in stacks for image in stack)

    def take(self, indices: Ints) -> Self:
        return type(self)(self._pixels, self._origin, self._places[indices])
