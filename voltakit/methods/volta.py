"""VOLTA (Ray and Srivastava, arXiv 2604.08639).

    v = encoder(x),   z = v / ‖v‖,   logit_k = z · p_k / (‖p_k‖ τ)

One prototype p_k for each class and the temperature τ are learned with cross-entropy alone. Layer sizes,
optimiser and OOD score are our choices: see docs/methods.md.
"""

from typing import final

from torch import Tensor
from torch.nn import functional

from voltakit.methods.prototypes import PrototypeNetwork
from voltakit.model.network import NetworkOutput
from voltakit.model.specs import Shape

FIRST_TEMPERATURE = 0.1


@final
class Volta(PrototypeNetwork):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, FIRST_TEMPERATURE)

    def forward(self, inputs: Tensor) -> NetworkOutput:
        v = self.encoder(inputs)
        cosines = functional.normalize(v) @ functional.normalize(self.prototypes).T
        logits = cosines / self.log_temperature.exp()
        # The length that normalising throws away is short for unfamiliar input.
        return NetworkOutput(logits, v, support=cosines.amax(1) * v.norm(dim=1))
