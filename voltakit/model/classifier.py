"""A whole model, trained here or by someone else, before any constant is fitted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, final

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voltakit.calibration.evidence import Read, Readout
from voltakit.calibration.fitting import Constants
from voltakit.model.decision import Decision, tensors
from voltakit.model.encodings import Fitted
from voltakit.model.head import Head
from voltakit.runtime.contract import CONTRACT
from voltakit.runtime.metadata import Description


@dataclass(frozen=True)
class Classifier:
    backbone: nn.Module  # from raw input to features, with its preprocessing; for a table, the identity
    heads: Sequence[Head]  # the one that ships, then any that each left a fold out
    description: Description

    @property
    def fold_heads(self) -> list[Read]:
        return [head.read for head in self.heads[1:]]

    @torch.no_grad()
    def read(self, batches: Iterable[NDArray[Any]]) -> Readout:
        return Readout.join([Readout.of(self.heads[0](self.backbone(torch.from_numpy(raw)))) for raw in batches])


@final
class Chain(nn.Module):
    """From raw input to the outputs, as one module."""

    def __init__(self, classifier: Classifier, decision: Decision, constants: Constants) -> None:
        super().__init__()
        self.backbone, self.head, self.decision = classifier.backbone, classifier.heads[0], decision
        self.constants = Fitted(**tensors(constants))
        self.eval()

    def forward(self, raw: Tensor) -> dict[str, Tensor]:
        named = self.head(self.backbone(raw))
        named = self.decision(
            **{name: named[name] for name in CONTRACT.readout}, **dict(self.constants.named_buffers())
        )
        return {name: named[name] for name in CONTRACT.outputs}
