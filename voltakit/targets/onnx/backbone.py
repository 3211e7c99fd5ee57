"""A backbone as an ONNX graph at each precision, kept in the cache because making one takes many seconds."""

import copy
import hashlib
from collections.abc import Callable
from typing import final

import numpy as np
import torch
from onnxruntime import InferenceSession

from voltakit.data.dataset import Images, Inputs
from voltakit.model.backbones import Backbone
from voltakit.model.head import Head
from voltakit.model.preprocessing import EXAMPLE_PHOTOS
from voltakit.progress import progress_bar
from voltakit.runtime.batches import readable
from voltakit.runtime.providers import open_session
from voltakit.storage.cache import cache_folder, remember, remembered
from voltakit.targets.onnx.convert import PHOTO_AXES, to_onnx
from voltakit.targets.onnx.fixed_size import fix_frame, skip_resize
from voltakit.targets.onnx.quantise import quantise
from voltakit.targets.onnx.resizing import lower_resize

RANGE_IMAGES = 64
VERSION = 3  # raise it when tracing or quantising changes what it gives


def backbone_graph(
    backbone: Backbone,
    precision: str = "fp32",
    frame: list[int] | None = None,
    images: Callable[[], Inputs] | None = None,
) -> bytes:
    """The serialised graph from `image` to `features`, for any batch.

    `frame` fixes the height and width. int8 needs training `images`, of which it looks at a few.
    """
    half, spec = precision == "fp16", backbone.preprocessing.spec
    cached = (lambda key, make: make()) if backbone.is_tuned else _cached
    graph = cached(f"{backbone.digest}-{'fp16' if half else 'fp32'}", lambda: _trace(backbone, half))
    if frame is not None and (min(frame) == spec.height if spec.crop else frame == [spec.height, spec.width]):
        graph = skip_resize(graph)
    else:
        graph = lower_resize(graph, spec)
    if frame is not None:
        graph = fix_frame(graph, *frame)
    if precision != "int8":
        return graph

    assert images is not None
    fitting = images()
    assert isinstance(fitting, Images)
    some = fitting.take(np.sort(np.random.default_rng(0).permutation(len(fitting))[:RANGE_IMAGES]))
    key = hashlib.sha256(graph + some.digests().tobytes()).hexdigest()[:24]
    with progress_bar("Quantising"):
        return cached(f"{key}-int8", lambda: quantise(graph, lambda: readable(some)))


@final
class GraphBackbone(torch.nn.Module):
    """Such a graph in the place of the module, for a model that comes as ONNX."""

    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self.graph, self.session = graph, open_session(graph)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.session.run(["features"], {"image": image.numpy()})[0])


@final
class GraphHead(Head):
    """A table model that comes as ONNX: its graph from `features` to `scores`, and a module that reads both."""

    def __init__(self, graph: bytes, session: InferenceSession, reader: torch.nn.Module, width: int) -> None:
        super().__init__()
        self.graph, self.session, self.reader, self.width = graph, session, reader, width

    def scores(self, features: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.session.run(["scores"], {"features": features.numpy()})[0])

    def forward(self, features: torch.Tensor) -> dict[str, torch.Tensor]:
        named: dict[str, torch.Tensor] = self.reader(features, self.scores(features))
        return named


def _trace(backbone: Backbone, half: bool) -> bytes:
    if half:
        backbone = copy.deepcopy(backbone)
        backbone.network.half()
    return bytes(to_onnx(backbone, {"image": EXAMPLE_PHOTOS}, PHOTO_AXES, ["features"]).SerializeToString())


def _cached(key: str, make: Callable[[], bytes]) -> bytes:
    path = cache_folder("graphs") / f"{key}-v{VERSION}.graph"
    if (graph := remembered(path)) is None:
        remember(path, graph := make())
    return graph
