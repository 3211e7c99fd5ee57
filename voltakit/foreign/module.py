"""A user's classifier with its preprocessing, from a graph or from a module: images in, logits and embedding out."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from voltakit.arrays import Floats, Pixels
from voltakit.errors import VoltakitError
from voltakit.foreign.graph import WIDEST_EMBEDDING, Adapted, Feed, adapt, describe_graph
from voltakit.foreign.head import Habits, Preprocess
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.convert import to_onnx
from voltakit.targets.onnx.resizing import lower_resize
from voltakit.targets.onnx.rewrite import chain
from voltakit.wording import first_line

EXAMPLE_SHAPE = (2, 48, 64, 3)
SQUASHERS = {"softmax": "Softmax", "log_softmax": "LogSoftmax", "sigmoid": "Sigmoid"}


@dataclass(frozen=True)
class Front:
    features: Callable[[Pixels], Floats]  # their logits, then their embedding
    their_scores: Callable[[Pixels], Floats]  # of one image, from their model as they gave it
    preprocess: Preprocess
    ending: str
    logits: int
    embedding: int
    about: dict[str, Any]  # precision, and a graph's operator sets
    graph: bytes | None = None
    module: nn.Module | None = None


def front_of_file(path: Path, adapted: Adapted, habits: Habits) -> Front:
    session = open_session(path)
    source, rows = session.get_inputs()[0].name, adapted.feed.batch or 1
    return _front_of_graph(
        adapted, habits, lambda pixels: session.run([adapted.output], {source: pixels.repeat(rows, 0)})[0][:1]
    )


def front_of_module(module: object, feed: Feed, output: str | None, habits: Habits, as_graph: bool) -> Front:
    if not isinstance(module, nn.Module):
        raise VoltakitError(f"The model is a {type(module).__name__}. Give a torch module or an ONNX file's path.")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise VoltakitError("A TorchScript module hides its layers. Give the module that it was made from, or ONNX.")
    scores = Scores(copy.deepcopy(module).cpu().float().eval().requires_grad_(False), output)
    tapped, example = Tapped(Preprocess(feed, habits), scores), torch.zeros(feed.shape(2))
    try:
        ending, parts = tapped.tap(example)
    except (RuntimeError, AssertionError, ValueError, TypeError, KeyError) as error:
        cure = "Check size and output."
        raise VoltakitError(f"The module fails on {feed.shape(2)}: {first_line(error)}. {cure}") from error

    def their_scores(pixels: Floats) -> Floats:
        return np.asarray(scores(torch.from_numpy(pixels)))

    if as_graph:
        graph = to_onnx(scores, {"pixels": example}, ["scores"], {"pixels": {0: "batch"}})
        return _front_of_graph(adapt(graph, None, None), habits, their_scores)
    return Front(
        lambda images: tapped(torch.from_numpy(images)).numpy(),
        lambda image: their_scores(tapped.preprocess(torch.from_numpy(image)).numpy()),
        tapped.preprocess,
        ending,
        logits=parts[0].shape[1],
        embedding=sum(part.shape[1] for part in parts[1:]),
        about={"precision": "fp32"},
        module=tapped,
    )


def _front_of_graph(adapted: Adapted, habits: Habits, their_scores: Callable[[Floats], Floats]) -> Front:
    preprocess = Preprocess(adapted.feed, habits)
    axes = {"image": {0: "batch", 1: "height", 2: "width"}}
    traced = to_onnx(preprocess, {"image": torch.zeros(EXAMPLE_SHAPE, dtype=torch.uint8)}, ["pixels"], axes)
    size = adapted.feed.height, adapted.feed.width
    square = size[0] == size[1] and habits.crop is not None
    first = lower_resize(traced.SerializeToString(), size, habits.interpolation, square)
    parts = {"preprocessing": onnx.load_from_string(first), "wrapped": adapted.graph}
    joined = chain(parts, ["features"], keep_shapes=True)
    graph = joined.SerializeToString()
    preparing, whole = open_session(first), open_session(graph, threads=1)
    return Front(
        lambda images: whole.run(None, {"image": images})[0],
        lambda image: their_scores(preparing.run(None, {"image": image})[0]),
        preprocess,
        adapted.ending,
        adapted.logits,
        adapted.embedding,
        describe_graph(joined),
        graph=graph,
    )


@final
class Scores(nn.Module):
    """Their module, with its class scores picked from whatever it returns."""

    def __init__(self, module: nn.Module, output: str | None) -> None:
        super().__init__()
        self.module, self.output = module, output or "logits"

    def forward(self, pixels: Tensor) -> Tensor:
        answer = self.module(pixels)
        scores: Tensor = (
            answer[self.output] if isinstance(answer, Mapping) else answer[0] if isinstance(answer, tuple) else answer
        )
        return scores


@final
class Tapped(nn.Module):
    """Reads the logits and embedding from the calls that their module makes, as `Ending` does from a graph."""

    def __init__(self, preprocess: Preprocess, scores: Scores) -> None:
        super().__init__()
        self.preprocess, self.scores = preprocess, scores

    def forward(self, image: Tensor) -> Tensor:
        return torch.cat(self.tap(self.preprocess(image))[1], 1)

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
