"""Energy (Liu et al. 2020), on the plain network's unscaled logits f.

score = −log Σ_k exp f_k
"""

from typing import final

from torch import Tensor

from voltakit.methods.softmax import Softmax
from voltakit.model.network import Network, NetworkOutput
from voltakit.model.specs import Shape
from voltakit.training.loop import Trainer


@final
class Energy(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.plain: Network = Softmax(shape)

    def forward(self, inputs: Tensor) -> NetworkOutput:
        output: NetworkOutput = self.plain(inputs)
        return output._replace(score=-output.logits.logsumexp(1))

    def fit(self, trainer: Trainer) -> None:
        self.plain = trainer.trained(Softmax)
