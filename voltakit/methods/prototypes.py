"""Networks that compare an embedding with one learned prototype for each class, at a learned temperature."""

import math

import torch
from torch import nn
from torch.nn import functional

from voltakit.model.network import Encoder, Network
from voltakit.model.specs import Shape
from voltakit.training.loop import Trainer


class PrototypeNetwork(Network):
    def __init__(self, shape: Shape, first_temperature: float) -> None:
        super().__init__()
        self.encoder = Encoder(shape)
        self.prototypes = nn.Parameter(torch.randn(shape.classes, shape.embedding) / math.sqrt(shape.embedding))
        self.log_temperature = nn.Parameter(torch.tensor(math.log(first_temperature)))

    def fit(self, trainer: Trainer) -> None:
        trainer.optimise(self, lambda batch: functional.cross_entropy(self(batch.inputs).logits, batch.labels))
