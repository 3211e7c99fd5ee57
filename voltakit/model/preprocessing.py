"""From raw pixels to what a network takes. Training and every exported file use this one module."""

from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.model.specs import InputSpec

LUMA = (0.299, 0.587, 0.114)  # as Pillow turns RGB to grey
EXAMPLE_PHOTOS = torch.zeros((2, 48, 64, 3), dtype=torch.uint8)  # to trace with


@final
class Resize(nn.Module):
    """uint8 [N, H, W, 3] to float [N, 3, height, width], with antialiasing: the whole frame, or a central window."""

    def __init__(self, spec: InputSpec) -> None:
        super().__init__()
        self.shape, self.interpolation = [spec.height, spec.width], spec.interpolation
        self.thousandths = round(1000 * (spec.crop or 0))  # sizes in a graph are whole numbers

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[1], image.shape[2]
        rows, columns = self.window(height, width)
        top, left = (height - rows) // 2, (width - columns) // 2
        planes = image[:, top : top + rows, left : left + columns].permute(0, 3, 1, 2).float()
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            # The ONNX exporter cannot see this for itself.
            torch._check(planes.shape[2] > 0)
            torch._check(planes.shape[3] > 0)
        return functional.interpolate(planes, self.shape, mode=self.interpolation, antialias=True)

    def window(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns that are kept, from the middle."""
        if self.thousandths == 0:
            return height, width
        rows = min(height, width * self.shape[0] // self.shape[1]) * self.thousandths // 1000
        columns = min(width, height * self.shape[1] // self.shape[0]) * self.thousandths // 1000
        return max(rows, 1), max(columns, 1)


@final
class Preprocessing(nn.Module):
    scale: Tensor
    shift: Tensor
    luma: Tensor

    def __init__(self, spec: InputSpec) -> None:
        super().__init__()
        self.spec = spec
        self.resize: nn.Module = Resize(spec)
        mean, std, luma = (torch.tensor(values).view(1, -1, 1) for values in (spec.mean, spec.std, LUMA))
        for name, tensor in {"scale": 1 / (255 * std), "shift": -mean / std, "luma": luma}.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return self.normalise(self.resize(image))

    def normalise(self, resized: Tensor) -> Tensor:
        # Flat planes keep ONNX Runtime from moving a quantised model's layout into the resize, where it is slow.
        spec = self.spec
        planes: Tensor = resized.contiguous().flatten(2)
        if spec.channels == 1:
            planes = (planes * self.luma).sum(1, keepdim=True)
        elif spec.bgr:
            planes = planes.flip(1)
        planes = planes * self.scale + self.shift
        if spec.dtype == "uint8":
            planes = planes.round().clamp(0, 255)
        planes = planes.to(getattr(torch, spec.dtype)).unflatten(2, (spec.height, spec.width))
        if spec.axes < 4:
            return planes.flatten(1, 5 - spec.axes)
        return planes.permute(0, 2, 3, 1) if spec.channels_last else planes
