"""Photos decoded once and kept as small squares, in memory or in a spool, and the fixed views that a teacher sees."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
import torch
from torch import Tensor

from voltakit.arrays import Digests, Ints, Pixels
from voltakit.data.dataset import Images
from voltakit.data.digests import DIGEST_TYPE, scramble, short_keys
from voltakit.errors import VoltakitError
from voltakit.model.preprocessing import Resize
from voltakit.model.specs import InputSpec
from voltakit.progress import progress_bar
from voltakit.runtime.batches import map_images, readable
from voltakit.runtime.threads import usable_cores
from voltakit.storage.spool import Stored, allocate
from voltakit.tuning.augmentation import DRAWS, Augmentation

SPARE_DETAIL = 1.2  # times the backbone's side, so that a crop is not much blurred
GLANCE = 64  # photos that tell how large the others are


def longest_side(images: Images) -> int:
    some = images.take(np.unique(np.linspace(0, len(images) - 1, GLANCE).astype(int)))
    return max(int(max(picture.shape[:2])) for picture in readable(some))


@dataclass(frozen=True)
class Squares:
    """What a backbone would see of each photo, as uint8 [N, 3, S, S]."""

    pixels: Stored
    digests: Digests

    @classmethod
    def decode(cls, images: Images, spec: InputSpec, longest: int) -> Self:
        side = min(longest, round(SPARE_DETAIL * spec.height))
        resize, pixels = Resize(replace(spec, height=side, width=side)), allocate((len(images), 3, side, side), "u1")

        def squares(stacks: Iterator[Pixels]) -> Pixels:
            return _as_bytes(torch.cat([resize(torch.from_numpy(stack)) for stack in stacks]))

        with progress_bar("Decoding photos", len(images)) as advance:
            for batch in map_images(images, squares, batch_size=32, workers=usable_cores(), min_side=side):
                if batch.errors or batch.result is None:
                    raise VoltakitError(f"A photo changed while it was in use: {next(iter(batch.errors.values()))}")
                pixels[batch.indices] = batch.result
                advance(len(batch.indices))
        return cls(pixels, images.digests())

    def __len__(self) -> int:
        return len(self.digests)

    def batch(self, rows: Ints, device: torch.device) -> Tensor:
        return torch.from_numpy(self.pixels[rows]).to(device, non_blocking=True)

    def draws(self, rows: Ints, views: Ints) -> Tensor:
        """The random numbers of a photo's view follow from its content, so that the view can be cached."""
        keys = short_keys(self.digests[rows]) + scramble(views)
        return torch.from_numpy(np.stack([scramble(keys, salt) >> 40 for salt in range(DRAWS)], 1) / 2**24).float()


@final
@dataclass(frozen=True)
class Views(Images):
    """Fixed views of some squares, as images whose features can be extracted and cached like any others."""

    squares: Squares
    augmentation: Augmentation
    rows: Ints
    views: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        rows, views = self.rows[index : index + 1], self.views[index : index + 1]
        pixels = self.squares.batch(rows, torch.device("cpu"))
        changed = self.augmentation(pixels, self.squares.draws(rows, views), pixels.shape[2])
        return _as_bytes(changed[0].permute(1, 2, 0).contiguous())

    def name(self, index: int) -> str:
        return f"view {self.views[index]} of photo {self.rows[index]}"

    def digests(self) -> Digests:
        recipe = f"{self.augmentation} of {self.squares.pixels.shape[2]} pixels"
        pairs = zip(self.squares.digests[self.rows], self.views, strict=True)
        return np.array(
            [hashlib.sha256(f"{each.hex()} {view} {recipe}".encode()).digest() for each, view in pairs], DIGEST_TYPE
        )

    def take(self, indices: Ints) -> Self:
        return replace(self, rows=self.rows[indices], views=self.views[indices])


def _as_bytes(planes: Tensor) -> Pixels:
    return planes.round().clamp(0, 255).byte().numpy()
