"""A head: everything between the features and calibration."""

from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from voltakit.calibration.fitting import READOUT_NAMES, Readout
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import Encoding
from voltakit.model.network import Network, NetworkOutput
from voltakit.storage.spool import Stored

HEAD_OUTPUTS = [*READOUT_NAMES, "embedding"]
READ_ROWS = 1024


def signal_shares(rows: int) -> tuple[float, float, float]:
    """The joined score's weights for the top class's support, distance and relative distance.

    On few rows the head knows little of what is unfamiliar, and the relative distance has a long tail, so the
    plain distance then counts for nearly all.
    """
    trust = rows / (rows + 2000)
    return trust, 1 - 0.25 * trust, 0.5 * trust**2


def read_out(output: NetworkOutput, distances: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
    """The cues for the temperature, and the signals for the OOD score."""
    top, second = output.logits.topk(2, dim=1).values.unbind(1)
    cues = torch.stack([top, top - second, (output.embedding.norm(dim=1) + 1e-6).log()], 1)
    if distances is None:
        return cues, (-top if output.score is None else output.score)[:, None]
    distance, relative = distances
    support = top if output.support is None else output.support
    return cues, torch.stack([-support, (distance + 1).log(), relative], 1)


@final
class Head(nn.Module):
    """With a `distance` it gives the joined score's signals, and without one the method's own score."""

    def __init__(self, encoding: Encoding, network: Network, distance: ClassDistance | None) -> None:
        super().__init__()
        self.encoding, self.network, self.distance = encoding, network, distance
        self.eval()

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        encoded = self.encoding(features)
        output = self.network(encoded.inputs)
        cues, signals = read_out(output, self.distance(encoded.geometry) if self.distance else None)
        return output.logits, cues, signals, encoded.excess, output.embedding

    @torch.no_grad()
    def read(self, features: Stored) -> Readout:
        device = next(self.buffers()).device
        starts = range(0, len(features) or 1, READ_ROWS)
        chunks = (np.ascontiguousarray(features[start : start + READ_ROWS], np.float32) for start in starts)
        outputs = (self(torch.from_numpy(chunk).to(device))[: len(READOUT_NAMES)] for chunk in chunks)
        return Readout.join([Readout(*(tensor.cpu().numpy() for tensor in tensors)) for tensors in outputs])
