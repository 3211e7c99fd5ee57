"""What a method is: a network from encoded features to logits, with a way to train it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, final

import torch
from torch import Tensor, nn

from voltakit.model.devices import has_fast_bfloat16
from voltakit.model.specs import Shape

if TYPE_CHECKING:
    from voltakit.training.loop import Trainer


class NetworkOutput(NamedTuple):
    logits: Tensor
    embedding: Tensor
    score: Tensor | None = None  # the method's own OOD score, if it has one: higher is less familiar
    support: Tensor | None = None  # for the top class, where the top logit does not show it


class Network(nn.Module, ABC):
    """Built from a Shape alone, so that a stored state loads into a fresh one."""

    @abstractmethod
    def forward(self, inputs: Tensor) -> NetworkOutput:
        """The shipped computation: deterministic, and the same for a row alone or in a batch."""

    @abstractmethod
    def fit(self, trainer: "Trainer") -> None: ...


Build = Callable[[Shape], Network]


@final
class Encoder(nn.Module):
    """The perceptron that every method shares, so that they differ only in what is particular to them."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        width = shape.inputs
        for hidden in shape.hidden:
            layers += [nn.Linear(width, hidden), nn.LayerNorm(hidden), nn.GELU()]
            width = hidden
        self.hidden = nn.Sequential(*layers)
        self.project = nn.Linear(width, shape.embedding)

    def forward(self, inputs: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        """`masks`, if given, multiply the hidden layers' outputs, one each."""
        with fast_training(self, inputs):
            for index, layer in enumerate(self.hidden):
                inputs = layer(inputs)
                if masks and isinstance(layer, nn.GELU):
                    inputs = inputs * masks[index // 3]
            embedding: Tensor = self.project(inputs)
        return embedding.float()


def fast_training(module: nn.Module, inputs: Tensor) -> AbstractContextManager[object]:
    """bfloat16 while training on a CPU that has it. On a GPU a head is too small to gain."""
    if module.training and inputs.is_cpu and has_fast_bfloat16():
        return torch.autocast("cpu", torch.bfloat16)
    return nullcontext()


def average_samples(logits: Tensor, embedding: Tensor) -> NetworkOutput:
    """From [samples, N, K] logits: the log of the mean probabilities, scored by mutual information."""
    log_probabilities = logits.log_softmax(2)
    probabilities = log_probabilities.exp()
    log_mean = (probabilities.mean(0) + 1e-30).log()
    return NetworkOutput(log_mean, embedding, score=(probabilities * (log_probabilities - log_mean)).sum(2).mean(0))
