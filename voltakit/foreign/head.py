"""What goes around a user's own classifier: their preprocessing in front, and a head with no weights behind."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.arrays import Floats, Ints
from voltakit.calibration.fitting import READOUT_NAMES, Readout
from voltakit.errors import VoltakitError, check_choice
from voltakit.foreign.graph import Feed
from voltakit.model.backbones import Resize
from voltakit.model.distance import ClassDistance
from voltakit.model.head import read_out
from voltakit.model.network import NetworkOutput

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LUMA = (0.299, 0.587, 0.114)  # as Pillow turns RGB to grey
FIT_ROWS = 4096  # at a time


@dataclass(frozen=True)
class Habits:
    """How their images were prepared, which their graph does not tell."""

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    crop: float | None  # the share of each side of the central window; None squashes the whole image
    interpolation: str
    bgr: bool

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, ("bilinear", "bicubic"))
        if self.crop is not None and not 0.1 <= self.crop <= 1:
            raise VoltakitError(f"--crop is a share from 0.1 to 1, such as 0.875, or none; not {self.crop}.")
        if not all(0 <= value <= 1 for value in self.mean or ()) or not all(0 < v <= 2 for v in self.std or ()):
            raise VoltakitError(
                "--mean and --std apply to pixels from 0 to 1, and --std is above 0. "
                "Divide values meant for 0 to 255 by 255, as in --mean 127.5/255."
            )

    def normalisation(self, feed: Feed) -> tuple[list[float], list[float]]:
        """The mean and deviation of each channel. A model that takes bytes does its own by default."""
        if feed.dtype == "uint8":
            usual: Any = ([0.0], [1 / 255])
        else:
            usual = (IMAGENET_MEAN, IMAGENET_STD) if feed.channels == 3 else ([0.449], [0.226])
        mean, std = list(self.mean or usual[0]), list(self.std or usual[1])
        if not {len(mean), len(std)} <= {1, feed.channels}:
            raise VoltakitError(f"--mean and --std take one number, or one for each channel ({feed.channels}).")
        return mean * (feed.channels // len(mean)), std * (feed.channels // len(std))


@final
class WindowResize(Resize):
    """To any height and width, from a central window of that shape or from the whole image."""

    def __init__(self, feed: Feed, habits: Habits) -> None:
        super().__init__(feed.height, habits.interpolation)
        self.shape = [feed.height, feed.width]
        self.thousandths = round(1000 * (habits.crop or 0))  # sizes in a graph are whole numbers

    def window(self, height: int, width: int) -> tuple[int, int]:
        if self.thousandths == 0:
            return height, width
        rows = min(height, width * self.shape[0] // self.shape[1]) * self.thousandths // 1000
        columns = min(width, height * self.shape[1] // self.shape[0]) * self.thousandths // 1000
        return max(rows, 1), max(columns, 1)


@final
class Preprocess(nn.Module):
    """uint8 [N, H, W, 3] to just what their model takes."""

    scale: Tensor
    shift: Tensor
    luma: Tensor

    def __init__(self, feed: Feed, habits: Habits) -> None:
        super().__init__()
        self.feed, self.habits = feed, habits
        self.resize: nn.Module = WindowResize(feed, habits)
        mean, std = (torch.tensor(values).view(1, -1, 1) for values in habits.normalisation(feed))
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("shift", -mean / std)
        self.register_buffer("luma", torch.tensor(LUMA).view(1, 3, 1))

    def forward(self, image: Tensor) -> Tensor:
        # Flat planes keep ONNX Runtime from moving a quantised model's layout into the resize, where it is slow.
        planes: Tensor = self.resize(image).flatten(2)
        if self.feed.channels == 1:
            planes = (planes * self.luma).sum(1, keepdim=True)
        elif self.habits.bgr:
            planes = planes.flip(1)
        planes = planes * self.scale + self.shift
        if self.feed.dtype == "uint8":
            planes = planes.round().clamp(0, 255)
        planes = planes.to(getattr(torch, self.feed.dtype)).unflatten(2, (self.feed.height, self.feed.width))
        return planes.permute(0, 2, 3, 1) if self.feed.channels_last else planes

    def describe(self) -> dict[str, Any]:
        feed, habits = self.feed, self.habits
        mean, std = habits.normalisation(feed)
        window = "central square" if feed.height == feed.width else "central window"
        return {
            "crop": "none" if habits.crop is None else window,
            "crop_share": habits.crop,
            "resize": {"size": [feed.height, feed.width], "interpolation": habits.interpolation, "antialias": True},
            "channels": "grey" if feed.channels == 1 else "BGR" if habits.bgr else "RGB",
            "mean": mean,
            "std": std,
        }


@final
class WrappedHead(nn.Module):
    """Takes their logits and embedding side by side, and gives what a trained head gives."""

    def __init__(self, logits: int, distance: ClassDistance | None = None) -> None:
        super().__init__()
        self.logits, self.distance = logits, distance

    def fitted(self, features: Floats, labels: Ints, shrink_for: int | None = None) -> "WrappedHead":
        """With distances to the classes of these rows; classes that have none cost nothing."""
        seen, places = np.unique(labels, return_inverse=True)
        points = functional.normalize(torch.from_numpy(features[:, self.logits :]))
        batches = zip(points.split(FIT_ROWS), torch.from_numpy(places).split(FIT_ROWS), strict=True)
        return WrappedHead(self.logits, ClassDistance.fit(batches, len(seen), shrink_for))

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        logits = features[:, : self.logits]
        if self.logits == 1:  # the log odds of the second of two classes
            logits = torch.cat([-logits / 2, logits / 2], 1)
        embedding = features if self.distance is None else features[:, self.logits :]
        distances = None if self.distance is None else self.distance(functional.normalize(embedding))
        cues, signals = read_out(NetworkOutput(logits, embedding), distances)
        return logits, cues, signals, torch.zeros_like(logits[:, 0]), embedding

    @torch.no_grad()
    def read(self, features: Floats) -> Readout:
        return Readout(*(tensor.numpy() for tensor in self(torch.from_numpy(features))[: len(READOUT_NAMES)]))
