"""Descriptions from which a model's parts are built. They need no torch, so that a run's record can hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from voltakit.runtime.metadata import PreprocessingFacts

Crop = Literal["none", "centre"]


@dataclass(frozen=True)
class InputSpec:
    """What a network takes, and how a photo becomes that."""

    height: int
    width: int
    crop: float | None = None  # the share of each side of the central window; None takes the whole frame
    interpolation: str = "bilinear"
    mean: Sequence[float] = (0.0,)  # of pixels from 0 to 1, for each channel
    std: Sequence[float] = (1.0,)
    channels: int = 3
    bgr: bool = False
    channels_last: bool = False
    dtype: str = "float32"
    batch: int | None = None  # where its graph fixes one
    axes: int = 4  # 3 for grey with no channel axis, and 2 for all its pixels in one row

    def shape(self, rows: int) -> list[int]:
        sides = [self.height, self.width]
        if self.axes < 4:
            return [rows, *sides] if self.axes == 3 else [rows, self.height * self.width]
        return [rows, *sides, self.channels] if self.channels_last else [rows, self.channels, *sides]

    def facts(self) -> PreprocessingFacts:
        is_square = self.height == self.width
        return {
            "crop": "none" if self.crop is None else "central square" if is_square else "central window",
            "crop_share": self.crop,
            "resize": {"size": [self.height, self.width], "interpolation": self.interpolation, "antialias": True},
            "channels": "grey" if self.channels == 1 else "BGR" if self.bgr else "RGB",
            "mean": list(self.mean),
            "std": list(self.std),
        }


@dataclass(frozen=True)
class BackboneSpec:
    """All that is needed, besides the weights, to build a timm backbone again."""

    name: str
    size: int
    interpolation: str
    stages: int
    mean: list[float]
    std: list[float]
    licence: str
    crop: Crop = "none"
    tuned: bool = False  # on the user's photos

    @property
    def title(self) -> str:
        return f"{self.name}@{self.size}" + ", tuned" * self.tuned

    @property
    def input(self) -> InputSpec:
        crop = None if self.crop == "none" else 1.0
        return InputSpec(self.size, self.size, crop, self.interpolation, self.mean, self.std)


@dataclass(frozen=True)
class Shape:
    """Of a head's network."""

    inputs: int
    classes: int
    hidden: Sequence[int]
    embedding: int = 128
