"""Finding the logits of someone else's torch module, and the layer before them, from the calls that it makes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, final

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from voltakit.errors import VoltakitError
from voltakit.foreign.graph import WIDEST_EMBEDDING

SQUASHERS = {"softmax": "Softmax", "log_softmax": "LogSoftmax", "sigmoid": "Sigmoid"}


@final
class Scores(nn.Module):
    """A copy of their module, with its class scores picked from whatever it returns."""

    def __init__(self, module: object, output: str | None) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise VoltakitError(f"The model is a {type(module).__name__}. Give a torch module or an ONNX file's path.")
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise VoltakitError(
                "A TorchScript module hides its layers. Give the module that it was made from, or ONNX."
            )
        self.module, self.output = copy.deepcopy(module).cpu().float().eval().requires_grad_(False), output or "logits"

    def forward(self, pixels: Tensor) -> Tensor:
        answer = self.module(pixels)
        scores: Tensor = (
            answer[self.output] if isinstance(answer, Mapping) else answer[0] if isinstance(answer, tuple) else answer
        )
        return scores


@final
class Tapped(nn.Module):
    """Gives their logits and embedding side by side, as `adapt` makes a graph do."""

    def __init__(self, scores: Scores) -> None:
        super().__init__()
        self.scores = scores

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat(self.tap(pixels)[1], 1)

    def tap(self, pixels: Tensor) -> tuple[str, list[Tensor]]:
        with _LastCalls() as watched:
            logits, ending = self.scores(pixels), "logits"
        for name, operator in SQUASHERS.items():
            if (source := watched.source_of(logits, name)) is not None:
                logits, ending = source, operator
        embedding = watched.source_of(logits, "linear")
        if embedding is None or embedding[0].numel() > WIDEST_EMBEDDING:
            return ending, [logits.flatten(1)]
        return ending, [logits.flatten(1), embedding.flatten(1)]


@final
class _LastCalls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[str, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := getattr(func, "__name__", "")) in ("linear", *SQUASHERS):
            self.calls[name] = (args[0] if args else kwargs["input"], result)
        return result

    def source_of(self, tensor: Tensor, name: str) -> Tensor | None:
        source, result = self.calls.get(name, (None, None))
        return source if result is tensor else None
