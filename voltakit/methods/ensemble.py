"""Deep ensemble (Lakshminarayanan et al. 2017): plain networks from different seeds, their probabilities averaged.

One temperature is fitted after averaging. The score is the mutual information between the members.
"""

from typing import final

from torch import Tensor
from torch.nn import functional

from voltakit.methods.softmax import Softmax
from voltakit.methods.stack import Stack
from voltakit.model.network import Network, NetworkOutput, average_samples
from voltakit.model.specs import Shape
from voltakit.training.loop import Minibatch, Trainer

MEMBERS = 5


@final
class Ensemble(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.members = Stack([Softmax(shape) for _ in range(MEMBERS)])

    def forward(self, inputs: Tensor) -> NetworkOutput:
        logits, embeddings = self.members(inputs[None])
        return average_samples(logits, embeddings[0])

    def fit(self, trainer: Trainer) -> None:
        def loss(batch: Minibatch) -> Tensor:
            # Each member gets rows of its own, and Adam treats each weight alone, so they train independently.
            logits, _ = self.members(batch.inputs.unflatten(0, (MEMBERS, -1)))
            return MEMBERS * functional.cross_entropy(logits.flatten(0, 1), batch.labels)

        trainer.optimise(self, loss, members=MEMBERS)
