"""A head: everything between the features and calibration."""

from abc import ABC, abstractmethod
from typing import final

import torch
from torch import Tensor, nn

from voltakit.arrays import Floats
from voltakit.calibration.evidence import Readout
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import Encoding
from voltakit.model.likeness import ClassDirections, ExampleLikeness
from voltakit.model.network import Network, NetworkOutput


def signal_shares(rows: int, directions: bool = False) -> tuple[float, ...]:
    """The joined score's weights for the top class's support, distance, relative distance and any directions.

    On few rows the head knows little of what is unfamiliar, and the relative distance has a long tail, so the
    plain distance then counts for nearly all.
    """
    trust = rows / (rows + 2000)
    if directions:
        return max(trust, 0.25), 1 - 0.25 * trust, max(0.5 * trust**2, 0.25), 0.8 * (1 - trust)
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
    """With a `distance` it gives the joined score's signals, and without one the method's own score.

    The signals of `directions` and of `likeness` follow, where it has those.
    """

    def __init__(
        self,
        encoding: Encoding,
        network: Network,
        distance: ClassDistance | None,
        directions: ClassDirections | None = None,
        likeness: ExampleLikeness | None = None,
    ) -> None:
        super().__init__()
        self.encoding, self.network, self.distance = encoding, network, distance
        self.directions, self.likeness = directions, likeness
        self.width = encoding.size
        self.eval()

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        encoded = self.encoding(features)
        distances = self.distance(encoded.geometry) if self.distance else None
        named = read_out(self.network(encoded.inputs), distances, encoded.excess)
        for signal, points in ((self.directions, encoded.geometry), (self.likeness, encoded.inputs)):
            if signal is not None:
                named["signals"] = torch.cat([named["signals"], signal(points)[:, None]], 1)
        return named
