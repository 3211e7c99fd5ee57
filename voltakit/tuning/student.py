"""The backbone that is being tuned, with the two linear heads through which it learns."""

import copy
from typing import Any, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.arrays import Floats, Ints
from voltakit.errors import VoltakitError
from voltakit.model.backbones import Backbone
from voltakit.model.devices import mixed_precision
from voltakit.model.encodings import EmbeddingEncoding
from voltakit.training.probes import Probe
from voltakit.tuning.augmentation import DRAWS, Augmentation
from voltakit.tuning.folding import folded
from voltakit.tuning.photos import Squares

LABEL_SMOOTHING = 0.1
RIDGE = 1000.0
MIDDLE, LATE = 0.6, 0.8  # where those parts begin, as shares of the network's stages
READ_BATCH = 64


def split_by_depth(backbone: Backbone) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """The parameters of the network's middle stages and of its late ones. The early ones suit any photo as they are."""
    network: Any = backbone.network
    if not hasattr(network, "feature_info"):
        raise VoltakitError("timm does not say where this network's stages end, so it cannot be tuned. Use another.")
    stages = [each["module"] for each in getattr(network.feature_info, "info", network.feature_info)]
    parameters, modules = list(network.parameters()), dict(network.named_modules())

    def start(share: float) -> int:
        """After the last parameter up to the end of that stage."""
        last = list(modules[stages[max(1, int(share * len(stages))) - 1]].modules())[-1]
        before = list(modules.values())[: list(modules.values()).index(last) + 1]
        return len({id(each) for module in before for each in module.parameters(recurse=False)})

    return parameters[start(MIDDLE) : start(LATE)], parameters[start(LATE) :]


@final
class Embedder(nn.Module):
    """A backbone on the training device, from float squares of its side to features."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        super().__init__()
        self.device, self.side = device, backbone.preprocessing.spec.height
        self.backbone = copy.deepcopy(backbone).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        example = torch.linspace(-2, 2, 3 * self.side**2, device=device).view(1, 3, self.side, self.side)
        self.quick = Backbone(backbone.preprocessing.spec, folded(self.backbone.network, example)).to(device)

    def forward(self, planes: Tensor) -> Tensor:
        normalised = self.quick.preprocessing.normalise(planes).contiguous(memory_format=torch.channels_last)
        dtype = mixed_precision(self.device)
        with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
            return self.quick.embed(normalised)

    @torch.no_grad()
    def read(self, squares: Squares, rows: Ints, change: Augmentation, draws: Tensor | None = None) -> Floats:
        draws = torch.zeros(len(rows), DRAWS) if draws is None else draws
        parts = (slice(start, start + READ_BATCH) for start in range(0, len(rows), READ_BATCH))
        planes = (change(squares.batch(rows[part], self.device), draws[part], self.side) for part in parts)
        return np.concatenate([self(each).cpu().numpy() for each in planes])


@final
class Student(nn.Module):
    """Both heads are fitted to the frozen features first. Random ones would wreck them (Kumar et al. 2022)."""

    def __init__(self, embedder: Embedder, features: Floats, labels: Ints, classes: int, taught: Floats | None) -> None:
        """`features`, `labels` and `taught`, which are the teacher's features, are of the same sample of photos."""
        super().__init__()
        self.embedder, self.probe = embedder, Probe(features, labels, classes)
        self.imitation = None if taught is None else _Imitation(self.probe.encoding, features, taught)
        self.to(embedder.device)

    def heads(self) -> list[nn.Parameter]:
        return [each for head in (self.probe, self.imitation) if head for each in head.parameters()]

    def forward(self, planes: Tensor, labels: Tensor, taught: Tensor | None, teacher_weight: float) -> Tensor:
        """The loss. Photos past the last label have none."""
        features = self.embedder(planes)
        loss = functional.cross_entropy(self.probe(features[: len(labels)]), labels, label_smoothing=LABEL_SMOOTHING)
        return loss if self.imitation is None else loss + teacher_weight * self.imitation(features, taught)


@final
class _Imitation(nn.Module):
    """How badly a linear map of the student's features matches the direction of the teacher's."""

    def __init__(self, encoding: EmbeddingEncoding, features: Floats, taught: Floats) -> None:
        super().__init__()
        self.own, self.teachers = encoding, EmbeddingEncoding.fit(taught, np.arange(len(taught)))
        inputs, targets = self.own(torch.from_numpy(features)).inputs, self.teachers(torch.from_numpy(taught)).inputs
        gram = inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1])
        self.weight = nn.Parameter(torch.linalg.solve(gram, inputs.T @ targets).contiguous())
        self.bias = nn.Parameter(torch.zeros(targets.shape[1]))

    def forward(self, features: Tensor, taught: Tensor) -> Tensor:
        guessed = self.own(features).inputs @ self.weight + self.bias
        return 1 - functional.cosine_similarity(guessed, self.teachers(taught).inputs).mean()
