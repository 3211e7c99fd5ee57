"""How someone else's images were prepared: as the user says, as their file says, or in one of the usual ways."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from voltakit.errors import VoltakitError, check_choice
from voltakit.foreign.stated import Stated
from voltakit.model.specs import InputSpec

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET, BYTES, CAFFE = "ImageNet's mean and deviation", "0 to 255", "0 to 255 less Caffe's means"
PIXEL_RANGES: dict[str, tuple[Sequence[float], Sequence[float]]] = {
    IMAGENET: (IMAGENET_MEAN, IMAGENET_STD),
    "0 to 1": ([0.0], [1.0]),
    "-1 to 1": ([0.5], [0.5]),
    BYTES: ([0.0], [1 / 255]),
    CAFFE: ([123.68 / 255, 116.779 / 255, 103.939 / 255], [1 / 255]),
    "CLIP's mean and deviation": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
    "MNIST's mean and deviation": ([0.1307], [0.3081]),
}
CROPS = (1.0, 0.875, None)
LARGEST_SIDE = 4096


@dataclass(frozen=True)
class WrapOptions:
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    size: int | tuple[int, int] | None = None
    crop: float | Literal["auto"] | None = "auto"
    interpolation: str = "bilinear"
    bgr: bool | None = None
    output: str | None = None

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, ("bilinear", "bicubic"))
        if self.crop not in ("auto", None) and not (isinstance(self.crop, int | float) and 0.1 <= self.crop <= 1):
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


@dataclass(frozen=True)
class Preparation:
    pixel_range: str
    bgr: bool
    crop: float | None


@dataclass(frozen=True)
class Choices:
    """What is left open once the options and the file have had their say. The first of each kind is the default."""

    bare: InputSpec  # what the graph tells
    options: WrapOptions
    stated: Stated

    @property
    def ranges(self) -> list[str]:
        if self.bare.dtype == "uint8":  # a model that takes bytes does its own normalisation
            return [BYTES]
        if self.stated.pixel_range:
            return [self.stated.pixel_range]
        return [IMAGENET] if self._is_range_given else list(PIXEL_RANGES)

    @property
    def orders(self) -> list[bool]:
        known = self.stated.bgr if self.options.bgr is None else self.options.bgr
        return [False, True] if known is None and self.bare.channels == 3 else [bool(known)]

    @property
    def crops(self) -> list[float | None]:
        if not isinstance(self.options.crop, str):
            return [self.options.crop]
        return [self.stated.crop] if self.stated.crop else list(CROPS)

    @property
    def default(self) -> Preparation:
        return Preparation(self.ranges[0], self.orders[0], self.crops[0])

    @property
    def are_open(self) -> bool:
        return len(self.ranges) * len(self.orders) * len(self.crops) > 1

    def spec(self, way: Preparation) -> InputSpec:
        channels, (mean, std) = self.bare.channels, PIXEL_RANGES[way.pixel_range]
        if channels == 1:
            mean, std = [round(float(np.mean(mean)), 9)], [round(float(np.mean(std)), 9)]
        elif way.bgr and way.pixel_range == CAFFE:
            mean = mean[::-1]
        mean, std = _numbers(self.options.mean) or list(mean), _numbers(self.options.std) or list(std)
        if not {len(mean), len(std)} <= {1, channels}:
            raise VoltakitError(f"--mean and --std take one number, or one for each channel ({channels}).")
        mean, std = mean * (channels // len(mean)), std * (channels // len(std))
        interpolation = self.options.interpolation
        return replace(self.bare, mean=mean, std=std, crop=way.crop, interpolation=interpolation, bgr=way.bgr)

    def describe(self, way: Preparation) -> str:
        pixels = "the given mean and deviation" if self._is_range_given else way.pixel_range
        frame = {None: "the whole frame", 1.0: "the centre"}.get(way.crop) or f"{way.crop:g} of the centre"
        return f"{pixels}, {self.spec(way).facts()['channels']}, {frame}"

    @property
    def _is_range_given(self) -> bool:
        return self.options.mean is not None or self.options.std is not None


def _numbers(values: float | Sequence[float] | None) -> list[float]:
    return [] if values is None else list(np.ravel(values).astype(float).tolist())
