"""A network in the form that trains fastest: each batch norm folded into the convolution before it.

The norms keep their pretrained statistics, which also tunes better than estimating them again from small batches.
"""

import copy
from itertools import pairwise
from typing import Any, final

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight
from torch.utils._pytree import tree_leaves

KERNEL_SAMPLE = 4  # a depthwise kernel's few weights are learned from one photo in so many


def folded(network: nn.Module, example: Tensor) -> nn.Module:
    """It shares the network's parameters, so training it trains the network."""
    twin = copy.deepcopy(network, {id(parameter): parameter for parameter in network.parameters()})
    for parent in list(twin.modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if type(convolution) is not nn.Conv2d or not isinstance(norm, nn.BatchNorm2d):
                continue
            if convolution.bias is None and norm.num_features == convolution.out_channels:
                setattr(parent, first, _Folded(convolution, norm))
                setattr(parent, second, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation
    # Neighbours in a module's list of parts need not be neighbours in its computation.
    with torch.no_grad():
        pairs = zip(tree_leaves(network(example)), tree_leaves(twin(example)), strict=True)
        return twin if all((one - other).norm() <= 1e-2 * one.norm() for one, other in pairs) else network


@final
class _Folded(nn.Module):
    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm
        self.is_depthwise = (
            1 < convolution.groups == convolution.in_channels == convolution.out_channels
            and convolution.dilation == (1, 1)
            and convolution.padding == tuple((side - 1) / 2 for side in convolution.kernel_size)
        )

    def forward(self, planes: Tensor) -> Tensor:
        layer, norm = self.convolution, self.norm
        assert norm.running_var is not None
        assert norm.running_mean is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        kernel, bias = layer.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        if self.is_depthwise and planes.is_cpu:
            return _Depthwise.apply(planes, kernel, bias, layer.stride, layer.padding)  # type: ignore[no-any-return]
        convolved: Tensor = layer._conv_forward(planes, kernel, bias)
        return convolved


@final
class _Depthwise(torch.autograd.Function):
    """On a CPU, torch's gradients of a depthwise convolution take longer than all the rest of a MobileNet's step."""

    @staticmethod
    def forward(context: Any, planes: Tensor, kernel: Tensor, bias: Tensor, stride: Any, padding: Any) -> Tensor:
        context.save_for_backward(planes, kernel)
        context.stride, context.padding = stride, padding
        return functional.conv2d(planes, kernel, bias, stride, padding, groups=len(kernel))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (planes, kernel), stride, padding = context.saved_tensors, context.stride, context.padding
        spread = gradient
        if stride != (1, 1):
            spread = torch.zeros_like(planes, dtype=gradient.dtype)
            spread[:, :, :: stride[0], :: stride[1]] = gradient
        of_planes = functional.conv2d(spread, kernel.flip(2, 3).to(gradient.dtype), None, 1, padding, 1, len(kernel))
        some = -(-len(planes) // KERNEL_SAMPLE)
        of_kernel = conv2d_weight(
            planes[:some].float(), kernel.shape, gradient[:some].float(), stride, padding, groups=len(kernel)
        )
        return of_planes, of_kernel * (len(planes) / some), gradient.sum((0, 2, 3)).float(), None, None
