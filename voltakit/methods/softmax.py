"""The plain network: the shared encoder and a linear layer, trained with cross-entropy.

It is the `softmax` method as it stands, and the `temperature` method (Guo et al. 2017) and `conformal` once
calibrated. The post-hoc methods start from it.
"""

from typing import final

from torch import Tensor, nn
from torch.nn import functional

from voltakit.model.network import Encoder, Network, NetworkOutput
from voltakit.model.specs import Shape
from voltakit.training.loop import Trainer


@final
class Softmax(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.encoder = Encoder(shape)
        self.classify = nn.Linear(shape.embedding, shape.classes)

    def forward(self, inputs: Tensor) -> NetworkOutput:
        embedding = self.encoder(inputs)
        return NetworkOutput(self.classify(embedding), embedding)

    def fit(self, trainer: Trainer) -> None:
        trainer.optimise(self, lambda batch: functional.cross_entropy(self(batch.inputs).logits, batch.labels))
