"""The ways to run a backbone over many images, and the choice of the fastest."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Lock
from typing import final

import numpy as np
import torch

from voltakit.arrays import Floats, Pixels
from voltakit.model.backbones import Backbone
from voltakit.model.devices import has_fast_bfloat16
from voltakit.runtime.threads import usable_cores

Embed = Callable[[Iterator[Pixels]], Floats]  # stacks of images, [N, H, W, 3] each, to their features
NO_FEATURES = np.zeros((0, 0), np.float32)
MOST_CUDA_REDUCTION = 16  # CUDA's antialiasing runs out of shared memory on far larger ones
CPU_BATCH_PIXELS = 420_000  # larger activations are mapped afresh from the system for every layer
DECODE_MARGIN = 2  # a JPEG decoded at twice the backbone's resolution gives nearly the full one's features


class Engine(ABC):
    key: str  # names all that decides the features, apart from the image
    min_side: int | None
    batch_size: int
    workers: int

    @abstractmethod
    def started(self) -> AbstractContextManager[Embed]:
        """Set up, which a warm cache never pays for, and yield a function that any thread may call."""


@final
class TorchEngine(Engine):
    """Torch in half precision with scaled decoding or, if `exact`, just as a TorchScript file computes."""

    def __init__(self, backbone: Backbone, device: torch.device, exact: bool = False) -> None:
        self.backbone, self.device, self.exact = backbone, device, exact
        self.on_cuda = device.type == "cuda"
        self.key = f"{backbone.digest}-{device.type}-{'fp32-full' if exact else 'half-scaled'}"
        self.min_side = None if exact else DECODE_MARGIN * backbone.spec.size
        self.batch_size = 64 if self.on_cuda else min(32, max(2, CPU_BATCH_PIXELS // backbone.spec.size**2))
        self.workers = min(usable_cores(), 16) if self.on_cuda else usable_cores()

    @contextmanager
    def started(self) -> Iterator[Embed]:
        backbone = copy.deepcopy(self.backbone).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not self.on_cuda and not self.exact:
            backbone.network.bfloat16()

        # Workers decode side by side, but only one batch's activations are on the GPU at a time.
        turn = Lock() if self.on_cuda else nullcontext()

        def resize(stack: Pixels) -> torch.Tensor:
            tensor = torch.from_numpy(stack)
            if self.on_cuda and min(stack.shape[1:3]) <= MOST_CUDA_REDUCTION * backbone.spec.size:
                tensor = tensor.pin_memory().to(self.device, non_blocking=True)
            resized: torch.Tensor = backbone.resize(tensor)
            return resized.to(self.device)

        def embed(stacks: Iterator[Pixels]) -> Floats:
            with torch.inference_mode():
                resized = [resize(stack) for stack in stacks]
                if not resized:
                    return NO_FEATURES
                batch = backbone.normalise(torch.cat(resized)).contiguous(memory_format=torch.channels_last)
                with turn, torch.autocast(self.device.type, enabled=self.on_cuda and not self.exact):
                    features: Floats = backbone.embed(batch).cpu().numpy()
                return features

        # A whole batch for each core beats all cores on each layer.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield embed
        finally:
            torch.set_num_threads(threads)


@final
class GraphEngine(Engine):
    """An ONNX graph from `image` to `features`, on the CPU, with images decoded in full as an app would."""

    def __init__(self, graph: bytes) -> None:
        self.graph = graph
        self.key = f"{hashlib.sha256(graph).hexdigest()[:24]}-onnx-full"
        self.min_side = None
        self.batch_size = 4
        self.workers = usable_cores()

    @contextmanager
    def started(self) -> Iterator[Embed]:
        from voltakit.runtime.providers import open_session

        session = open_session(self.graph, threads=1)

        def embed(stacks: Iterator[Pixels]) -> Floats:
            parts = [session.run(["features"], {"image": stack})[0] for stack in stacks]
            return np.concatenate(parts) if parts else NO_FEATURES

        yield embed


def fastest_engine(backbone: Backbone, device: torch.device) -> Engine:
    if device.type == "cuda" or has_fast_bfloat16():
        return TorchEngine(backbone, device)
    from voltakit.targets.onnx.backbone import backbone_graph

    return GraphEngine(backbone_graph(backbone))
