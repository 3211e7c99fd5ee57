"""Frozen timm networks with their preprocessing: raw pixels in, one feature vector out."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.errors import VoltakitError
from voltakit.wording import first_line


@dataclass(frozen=True)
class Preset:
    name: str
    size: int | None = None
    interpolation: str = "bicubic"
    stages: int = 0  # pool and join this many last stages; 0 takes the network's own pooled output


PRESETS = {
    "paper": Preset("resnet18.tv_in1k", 224),
    "fast": Preset("mobilenetv4_conv_small.e2400_r224_in1k", 160, stages=3),
    "balanced": Preset("vit_small_patch14_dinov2.lvd142m", 126),
    "accurate": Preset("vit_small_patch14_dinov2.lvd142m", 196),
}
MAX_SIZE = 1024


@dataclass(frozen=True)
class BackboneSpec:
    """All that is needed, besides the weights, to build a backbone again."""

    name: str
    size: int
    interpolation: str
    stages: int
    mean: list[float]
    std: list[float]
    licence: str

    @property
    def title(self) -> str:
        return f"{self.name}@{self.size}"

    def preprocessing(self) -> dict[str, Any]:
        resize = {"size": [self.size, self.size], "interpolation": self.interpolation, "antialias": True}
        return {"crop": "central square", "resize": resize, "mean": self.mean, "std": self.std}


class Resize(nn.Module):
    """uint8 [N, H, W, 3] to float [N, 3, size, size]: the central square, resized with antialiasing."""

    def __init__(self, size: int, interpolation: str) -> None:
        super().__init__()
        self.shape = [size, size]
        self.interpolation = interpolation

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
        side = min(height, width)
        return side, side


class Backbone(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(self, spec: BackboneSpec, network: nn.Module) -> None:
        super().__init__()
        self.spec = spec
        self.resize: nn.Module = Resize(spec.size, spec.interpolation)
        self.network = network
        # A whole row wide: int8 graphs put channels last, where three values at a time would crawl.
        mean, std = (
            torch.tensor(values).view(1, 3, 1, 1).repeat(1, 1, 1, spec.size) for values in (spec.mean, spec.std)
        )
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        return self.embed(self.normalise(self.resize(image).contiguous()))

    def normalise(self, resized: Tensor) -> Tensor:
        return resized * self.scale + self.shift

    def embed(self, normalised: Tensor) -> Tensor:
        """In the precision of the network's weights; the features are float32."""
        output = self.network(normalised.to(next(self.network.parameters()).dtype))
        features: Tensor = torch.cat([stage.mean((2, 3)) for stage in output], dim=1) if self.spec.stages else output
        return features.float()

    @cached_property
    def digest(self) -> str:
        """Names the weights and the preprocessing together."""
        hasher = hashlib.sha256(json.dumps(asdict(self.spec)).encode())
        for tensor in self.network.state_dict().values():
            hasher.update(tensor.contiguous().numpy().data)
        return hasher.hexdigest()[:24]


def load_backbone(choice: str, weights: Path | None = None) -> Backbone:
    """A pretrained backbone from a preset or a timm name; `NAME@160` sets the resolution."""
    import timm

    name, _, size = choice.partition("@")
    preset = PRESETS.get(name.lower(), Preset(name))
    if size and not (size.isdecimal() and 32 <= int(size) <= MAX_SIZE):
        raise VoltakitError(f"The resolution in '{choice}' must be a whole number from 32 to {MAX_SIZE}.")
    if weights is not None and not weights.is_file():
        raise VoltakitError(f"The weights file {weights} does not exist.")
    try:
        config = timm.models.get_pretrained_cfg(preset.name, allow_unregistered=False)
    except RuntimeError:
        config = None
    if config is None:
        raise VoltakitError(f"'{name}' is neither a preset ({', '.join(PRESETS)}) nor a timm model name.")

    spec = BackboneSpec(
        name=preset.name,
        size=int(size or preset.size or config.input_size[-1]),
        interpolation=preset.interpolation,
        stages=preset.stages,
        mean=list(config.mean),
        std=list(config.std),
        licence=config.license or "unknown",
    )
    for chatty in ("huggingface_hub", "timm"):  # their retries and hints would bury the one-line error
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    overlay = {"file": str(weights), "custom_load": False} if weights else None
    try:
        return Backbone(spec, _create(spec, pretrained=True, pretrained_cfg_overlay=overlay))
    except Exception as error:  # the hub, safetensors and torch each raise their own kinds
        cause = first_line(error)
        cure = (
            "It must be a .safetensors or .pth file of that model's weights."
            if weights
            else f"Check the network, or download them from huggingface.co/{config.hf_hub_id} and pass --weights."
        )
        raise VoltakitError(f"Cannot load {weights or 'the weights'} for {spec.name}: {cause}. {cure}") from error


def restore_backbone(spec: BackboneSpec, state: dict[str, Tensor]) -> Backbone:
    network = _create(spec, pretrained=False)
    network.load_state_dict(state)
    return Backbone(spec, network)


def _create(spec: BackboneSpec, **options: Any) -> nn.Module:
    import timm

    config = timm.models.get_pretrained_cfg(spec.name)
    if config is not None and config.fixed_input_size:
        options["img_size"] = spec.size
    if spec.stages:
        options |= {"features_only": True, "out_indices": tuple(range(-spec.stages, 0))}
    return timm.create_model(spec.name, num_classes=0, **options)
