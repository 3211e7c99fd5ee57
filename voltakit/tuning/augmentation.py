"""Random changes to a batch of photos, made in a few tensor operations on whichever device holds it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

DRAWS, WINDOW_DRAWS = 10, 5  # random numbers decide a photo's changes, and the first so many the part that is seen
MOST_STRETCH = 0.125  # the log of a side's factor
FINEST_SAMPLING = 2.5  # times a small photo's own side; from there on it is only enlarged


@dataclass(frozen=True)
class Augmentation:
    """The default changes nothing."""

    areas: tuple[float, float] = (1.0, 1.0)  # the least and the most of the frame that a view shows
    shift: float = 0.0  # beyond the frame, in halves of its side
    degrees: float = 0.0
    light: float = 0.0  # the most change in brightness, contrast and saturation; hues never change
    mirror: bool = False
    upside_down: bool = False

    def __call__(self, pixels: Tensor, draws: Tensor, side: int) -> Tensor:
        """From square [N, 3, S, S] pixels and [N, DRAWS] numbers in [0, 1), to float pixels of that side."""
        fine = min(side, round(FINEST_SAMPLING * pixels.shape[2]))
        planes = _enlarged(pixels.float(), fine)
        signed = (2 * draws.to(planes.device) - 1).unbind(1)
        if self.areas != (1, 1) or self.mirror or self.upside_down or planes.shape[2] != fine:
            grid = functional.affine_grid(self._windows(*signed[:7]), [len(planes), 3, fine, fine], align_corners=False)
            planes = functional.grid_sample(planes, grid, padding_mode="reflection", align_corners=False)
        if self.light:
            planes = _relit(planes, *(1 + self.light * each[:, None, None] for each in signed[7:]))
        return _enlarged(planes, side)

    def window_only(self) -> "Augmentation":
        return Augmentation(self.areas, self.shift, self.degrees)

    def _windows(
        self, area: Tensor, stretch: Tensor, turn: Tensor, across: Tensor, down: Tensor, mirror: Tensor, flip: Tensor
    ) -> Tensor:
        least, most = self.areas
        size = (least + (most - least) * (area + 1) / 2).sqrt()
        stretch = (stretch * MOST_STRETCH * (least < 1)).exp()
        width, height = ((size * factor).clamp(max=max(1, most)) for factor in (stretch, 1 / stretch))
        across, down = across * ((1 - width).abs() + self.shift), down * ((1 - height).abs() + self.shift)
        width = width.copysign(mirror) if self.mirror else width
        height = height.copysign(flip) if self.upside_down else height
        cos, sin = (each(turn * math.radians(self.degrees)) for each in (torch.cos, torch.sin))
        return torch.stack([width * cos, -height * sin, across, width * sin, height * cos, down], 1).view(-1, 2, 3)


def _enlarged(planes: Tensor, side: int) -> Tensor:
    """With the kernel that the exported file uses."""
    return planes if planes.shape[2] >= side else functional.interpolate(planes, side, mode="bicubic", antialias=True)


def _relit(planes: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """All three are linear in the colours, so they take one product."""
    flat, identity = planes.flatten(2), torch.eye(3, device=planes.device)
    mixing = brightness * contrast * (saturation * identity + (1 - saturation) / 3)
    offset = brightness * (1 - contrast) * flat.mean((1, 2), keepdim=True)
    return torch.baddbmm(offset, mixing, flat).clamp_(0, 255).view_as(planes)
