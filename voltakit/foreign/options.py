"""How someone else's images were prepared, which their model does not tell."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from voltakit.errors import VoltakitError, check_choice
from voltakit.model.specs import InputSpec

logger = logging.getLogger(__name__)

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LARGEST_SIDE = 4096


@dataclass(frozen=True)
class WrapOptions:
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    size: int | tuple[int, int] | None = None
    crop: float | None = 1.0
    interpolation: str = "bilinear"
    bgr: bool = False
    output: str | None = None

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, ("bilinear", "bicubic"))
        if self.crop is not None and not 0.1 <= self.crop <= 1:
            raise VoltakitError(f"--crop is a share from 0.1 to 1, such as 0.875, or none; not {self.crop}.")
        if not all(0 <= v <= 1 for v in _numbers(self.mean)) or not all(0 < v <= 2 for v in _numbers(self.std)):
            raise VoltakitError(
                "--mean and --std apply to pixels from 0 to 1, and --std is above 0. "
                "Divide values meant for 0 to 255 by 255, as in --mean 127.5/255."
            )
        if self.sides is not None and (
            len(self.sides) != 2 or not all(1 <= side <= LARGEST_SIDE for side in self.sides)
        ):
            raise VoltakitError(f"--size is one side, or a height and a width as in 224x192, up to {LARGEST_SIDE}.")

    @property
    def sides(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    def completing(self, spec: InputSpec) -> InputSpec:
        """A model that takes bytes does its own normalisation by default."""
        usual = (IMAGENET_MEAN, IMAGENET_STD) if spec.channels == 3 else ([0.449], [0.226])
        usual = ([0.0], [1 / 255]) if spec.dtype == "uint8" else usual
        mean, std = _numbers(self.mean) or list(usual[0]), _numbers(self.std) or list(usual[1])
        if not {len(mean), len(std)} <= {1, spec.channels}:
            raise VoltakitError(f"--mean and --std take one number, or one for each channel ({spec.channels}).")
        mean, std = mean * (spec.channels // len(mean)), std * (spec.channels // len(std))
        if (self.mean is None or self.std is None) and spec.dtype != "uint8":
            logger.info(
                "Normalising with mean %s and std %s. The default is ImageNet's; --mean and --std change it.", mean, std
            )
        return replace(spec, mean=mean, std=std, crop=self.crop, interpolation=self.interpolation, bgr=self.bgr)


def _numbers(values: float | Sequence[float] | None) -> list[float]:
    return [] if values is None else list(np.ravel(values).astype(float).tolist())
