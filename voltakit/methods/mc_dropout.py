"""MC Dropout (Gal and Ghahramani 2016): dropout stays on, and the passes' probabilities are averaged.

A file holds no random operator, so the passes' masks are drawn once and shipped. They are applied side by
side, after one pass through the first layer. The score is the mutual information between the passes.
"""

from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.model.network import Encoder, Network, NetworkOutput, average_samples
from voltakit.model.specs import Shape
from voltakit.training.loop import Minibatch, Trainer

PASSES, RATE = 30, 0.2
MASK_POOL = 4096  # drawing fresh masks for every step would triple its cost


def draw_masks(count: int, width: int) -> Tensor:
    return (torch.rand(count, width) >= RATE) / (1 - RATE)


@final
class McDropout(Network):
    masks: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.widths = list(shape.hidden)
        self.encoder = Encoder(shape)
        self.classify = nn.Linear(shape.embedding, shape.classes)
        self.register_buffer("masks", draw_masks(PASSES, sum(self.widths))[:, None])

    def forward(self, inputs: Tensor) -> NetworkOutput:
        embeddings = self.encoder(inputs, self.masks.split(self.widths, -1))
        return average_samples(self.classify(embeddings), embeddings.mean(0))

    def fit(self, trainer: Trainer) -> None:
        pool = draw_masks(MASK_POOL, sum(self.widths)).to(self.masks.device)

        def loss(batch: Minibatch) -> Tensor:
            masks = pool.index_select(0, torch.randint_like(batch.labels, MASK_POOL))
            logits = self.classify(self.encoder(batch.inputs, masks.split(self.widths, -1)))
            return functional.cross_entropy(logits, batch.labels)

        trainer.optimise(self, loss)
