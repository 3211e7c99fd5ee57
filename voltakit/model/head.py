"""A head: everything between the features and calibration."""

from abc import ABC, abstractmethod
from typing import final

import torch
from torch import Tensor, nn

from voltakit.arrays import Floats
from voltakit.calibration.evidence import Readout
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import Encoding
from voltakit.model.network import Network, NetworkOutput


def signal_shares(rows: int) -> tuple[float, float, float]:
    """The joined score's weights for the top class's support, distance and relative distance.

    On few rows the head knows little of what is unfamiliar, and the relative distance has a long tail, so the
    plain distance then counts for nearly all.
    """
    trust = rows / (rows + 2000)
    return trust, 1 - 0.25 * trust, 0.5 * trust**2


def read_out(output: NetworkOutput, distances: tuple[Tensor, Tensor] | None, excess: Tensor) -> dict[str, Tensor]:
    """A head's named tensors: those of a Readout, and the embedding."""
    top, second = output.logits.topk(2, dim=1).values.unbind(1)
    cues = torch.stack([top, top - second, (output.embedding.norm(dim=1) + 1e-6).log()], 1)
    if distances is None:
        signals = (-top if output.score is None else output.score)[:, None]
    else:
        support = top if output.support is None else output.support
        signals = torch.stack([-support, (distances[0] + 1).log(), distances[1]], 1)
    return {"logits": output.logits, "cues": cues, "signals": signals, "excess": excess, "embedding": output.embedding}


class Head(nn.Module, ABC):
    width: int  # of the features

    @abstractmethod
    def forward(self, features: Tensor) -> dict[str, Tensor]: ...

    @torch.no_grad()
    def read(self, features: Floats) -> Readout:
        return Readout.of(self(torch.from_numpy(features)))


@final
class TrainedHead(Head):
    """With a `distance` it gives the joined score's signals, and without one the method's own score."""

    def __init__(self, encoding: Encoding, network: Network, distance: ClassDistance | None) -> None:
        super().__init__()
        self.encoding, self.network, self.distance = encoding, network, distance
        self.width = encoding.size
        self.eval()

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        encoded = self.encoding(features)
        distances = self.distance(encoded.geometry) if self.distance else None
        return read_out(self.network(encoded.inputs), distances, encoded.excess)
