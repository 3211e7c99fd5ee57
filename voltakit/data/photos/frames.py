"""Images as frames of one size, for a file that takes no other."""

import re
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
from PIL import Image

from voltakit.arrays import Digests, Ints, Pixels
from voltakit.data.dataset import Images
from voltakit.errors import VoltakitError

LONGEST_SIDE, MOST_BYTES = 8192, 1_000_000_000


def parse_fixed_shape(size: str | None, batch: int | None) -> list[int] | None:
    """`480x640` and a batch size as the input's shape, [N, H, W, 3]."""
    if size is None:
        if batch is not None:
            raise VoltakitError("--batch goes with --fixed-size. Without that, a file takes any batch.")
        return None
    match = re.fullmatch(r"(\d{1,5}) *[xX×] *(\d{1,5})", size.strip())
    if not match or not all(1 <= int(side) <= LONGEST_SIDE for side in match.groups()):
        raise VoltakitError(f"--fixed-size is HEIGHTxWIDTH, such as 480x640, with sides up to {LONGEST_SIDE}.")
    shape = [1 if batch is None else batch, int(match[1]), int(match[2]), 3]
    if not 0 < shape[0] * shape[1] * shape[2] * 3 <= MOST_BYTES:
        raise VoltakitError("--batch must be at least 1, and a batch of frames at most 1 GB.")
    return shape


@final
@dataclass(frozen=True)
class Frames(Images):
    """What the file would see of each image, scaled to fill the part of a frame that it looks at."""

    images: Images
    height: int
    width: int
    cropped: bool  # whether it looks only at the central square

    def __len__(self) -> int:
        return len(self.images)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        pixels = self.images.read(index)
        if pixels.shape[:2] == (self.height, self.width):
            return pixels
        frame = np.zeros((self.height, self.width, 3), np.uint8)
        seen = seen_part(frame, self.cropped)
        image = Image.fromarray(seen_part(pixels, self.cropped))
        seen[:] = np.asarray(image.resize(seen.shape[1::-1], Image.Resampling.BICUBIC))
        return frame

    def name(self, index: int) -> str:
        return self.images.name(index)

    def digests(self) -> Digests:
        """The images' own: the frame's size is part of the graph, which keys the cache too."""
        return self.images.digests()

    def take(self, indices: Ints) -> Self:
        return replace(self, images=self.images.take(indices))


def seen_part(pixels: Pixels, cropped: bool) -> Pixels:
    if not cropped:
        return pixels
    side = min(pixels.shape[:2])
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]
