"""The whole chain, from raw input to decision, as one module."""

from typing import final

import torch
from torch import Tensor, nn

from voltakit.calibration.fitting import READOUT_NAMES, Constants, Policy
from voltakit.model.decision import Decision
from voltakit.model.encodings import Fitted
from voltakit.runtime.outputs import OUTPUT_NAMES


@final
class Classifier(nn.Module):
    def __init__(self, backbone: nn.Module | None, head: nn.Module, policy: Policy, constants: Constants) -> None:
        super().__init__()
        self.backbone, self.head, self.decision = backbone, head, Decision(policy)
        self.constants = constants
        self.fitted = Fitted(**{name: torch.from_numpy(array) for name, array in constants.arrays().items()})
        self.eval()

    def forward(self, raw: Tensor) -> dict[str, Tensor]:
        readout = self.head(self.features(raw))[: len(READOUT_NAMES)]
        return dict(zip(OUTPUT_NAMES, self.decision(*readout, *self.fitted.buffers()), strict=False))

    def features(self, raw: Tensor) -> Tensor:
        features: Tensor = raw if self.backbone is None else self.backbone(raw)
        return features
