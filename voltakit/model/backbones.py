"""Pretrained timm networks with their preprocessing: raw pixels in, one feature vector out."""

import hashlib
import json
import logging
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, final, get_args

import torch
from torch import Tensor, nn

from voltakit.arguments import user_path
from voltakit.errors import VoltakitError, check_choice
from voltakit.model.preprocessing import Preprocessing
from voltakit.model.specs import BackboneSpec, Crop, InputSpec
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
    "large": Preset("vit_base_patch14_dinov2.lvd142m", 196),
}
MAX_SIZE = 1024


@final
class Backbone(nn.Module):
    """Someone else's network has an input spec and nothing more."""

    def __init__(self, spec: BackboneSpec | InputSpec, network: nn.Module) -> None:
        super().__init__()
        self.spec = spec if isinstance(spec, BackboneSpec) else None
        self.preprocessing = Preprocessing(spec.input if isinstance(spec, BackboneSpec) else spec)
        self.network, self._identity = network, uuid.uuid4().hex
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        return self.embed(self.preprocessing(image))

    def embed(self, normalised: Tensor) -> Tensor:
        """In the precision of the network's weights; the features are float32."""
        output = self.network(normalised.to(next(self.network.parameters(), normalised).dtype))
        if not isinstance(output, Tensor):
            output = torch.cat([_pooled(each) for each in output], 1)
        features: Tensor = output.float()
        return features

    @property
    def is_tuned(self) -> bool:
        """Such weights serve one run, so nothing that they give is kept in the shared cache."""
        return self.spec is not None and self.spec.tuned

    @property
    def digest(self) -> str:
        """Names the preprocessing and the weights as they are now. Someone else's code is named by this object too."""
        hasher = hashlib.sha256(json.dumps(self._identity if self.spec is None else asdict(self.spec)).encode())
        for tensor in self.network.state_dict().values():
            if isinstance(tensor, Tensor) and not tensor.is_quantized:
                hasher.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return hasher.hexdigest()[:24]


def _pooled(planes: Tensor) -> Tensor:
    # A plain mean's gradient comes in another memory layout than the planes, which slows every layer before it.
    return planes.permute(0, 2, 3, 1).mean((1, 2)) if planes.requires_grad else planes.mean((2, 3))


def load_backbone(choice: str, weights: str | Path | None = None, crop: Crop = "none") -> Backbone:
    """A pretrained backbone from a preset or a timm name; `NAME@160` sets the resolution."""
    import timm

    check_choice("crop", crop, get_args(Crop))
    name, _, size = choice.partition("@")
    preset = PRESETS.get(name.lower(), Preset(name))
    if size and not (size.isdecimal() and 32 <= int(size) <= MAX_SIZE):
        raise VoltakitError(f"The resolution in '{choice}' must be a whole number from 32 to {MAX_SIZE}.")
    if weights and not (weights := user_path(weights)).is_file():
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
        crop=crop,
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


def at_side(backbone: Backbone, side: int) -> Backbone:
    """The same network on photos of another side, unless it takes only one."""
    if backbone.spec is None or _has_one_side(backbone.spec):
        return backbone
    return Backbone(replace(backbone.spec, size=side), backbone.network)


def _has_one_side(spec: BackboneSpec) -> bool:
    import timm

    config = timm.models.get_pretrained_cfg(spec.name)
    return config is not None and config.fixed_input_size


def _create(spec: BackboneSpec, **options: Any) -> nn.Module:
    import timm

    if _has_one_side(spec):
        options["img_size"] = spec.size
    if spec.stages:
        options |= {"features_only": True, "out_indices": tuple(range(-spec.stages, 0))}
    return timm.create_model(spec.name, num_classes=0, **options)
