"""A backbone as an ONNX graph, kept in the cache because tracing it takes many seconds."""

import hashlib

import torch

from voltakit.features.backbones import Backbone
from voltakit.features.cache import LAYOUT, writing_to_cache
from voltakit.storage import cache_folder


def backbone_graph(backbone: Backbone) -> bytes:
    """The serialised graph from `image`, uint8 of any size, to `features`."""
    folder = cache_folder("graphs") / f"{backbone.digest}-v{LAYOUT}"
    for stored in sorted(folder.glob("*.onnx")):
        graph = stored.read_bytes()
        if hashlib.sha256(graph).hexdigest() == stored.stem:
            return graph

    from voltakit.graph.convert import to_onnx

    example = torch.zeros((2, 48, 64, 3), dtype=torch.uint8)
    axes = {0: "batch", 1: "height", 2: "width"}
    graph = bytes(to_onnx(backbone, {"image": example}, ["features"], axes={"image": axes}).SerializeToString())
    with writing_to_cache(folder / f"{hashlib.sha256(graph).hexdigest()}.onnx") as draft:
        draft.write_bytes(graph)
    return graph
