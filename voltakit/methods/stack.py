"""Several plain networks as batched weights, run by one matrix product for each layer."""

from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from voltakit.methods.softmax import Softmax
from voltakit.model.network import fast_training


@final
class Stack(nn.Module):
    def __init__(self, networks: Sequence[Softmax], share_first: bool = False) -> None:
        """With `share_first`, all take the first network's first layer, which is then computed once."""
        super().__init__()
        self.weights, self.biases, self.gains, self.shifts = (nn.ParameterList() for _ in range(4))
        layers = [[*net.encoder.hidden, net.encoder.project, net.classify] for net in networks]
        for depth, alike in enumerate(zip(*layers, strict=True)):
            members = alike[:1] if share_first and depth == 0 else alike
            if isinstance(members[0], nn.Linear):
                self.weights.append(torch.stack([layer.weight.detach().T for layer in members]))
                self.biases.append(torch.stack([layer.bias.detach() for layer in members]))
            elif isinstance(members[0], nn.LayerNorm):
                self.gains.append(torch.stack([layer.weight.detach() for layer in members]))
                self.shifts.append(torch.stack([layer.bias.detach() for layer in members]))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """From [1 or members, N, D] inputs to each member's logits and embedding."""

        def linear(values: Tensor, index: int) -> Tensor:
            product: Tensor = values @ self.weights[index]
            biased: Tensor = product + self.biases[index][:, None].to(product.dtype)
            return biased

        with fast_training(self, inputs):
            for index, (gain, shift) in enumerate(zip(self.gains, self.shifts, strict=True)):
                normed = functional.layer_norm(linear(inputs, index), [gain.shape[1]])
                inputs = functional.gelu(
                    torch.addcmul(shift[:, None].to(normed.dtype), normed, gain[:, None].to(normed.dtype))
                )
            embeddings = linear(inputs, -2).float()
        return linear(embeddings, -1), embeddings
