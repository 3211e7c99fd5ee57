"""Features for training: from the fastest engine, with the work shared among the processes of `torchrun`."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from voltakit.data.dataset import Images, Inputs
from voltakit.features.engines import Engine, graph_engine
from voltakit.features.extraction import extract_into_cache
from voltakit.model.backbones import Backbone
from voltakit.model.devices import has_fast_bfloat16
from voltakit.model.torch_engine import torch_engine
from voltakit.training.ranks import my_rank, rank_count, wait_for_all


def fastest_engine(backbone: Backbone | None, device: torch.device) -> Engine | None:
    if backbone is None:
        return None
    if device.type == "cuda" or has_fast_bfloat16():
        engine = torch_engine(backbone, device)
    else:
        from voltakit.targets.onnx.backbone import backbone_graph

        engine = graph_engine(backbone_graph(backbone), cached=not backbone.is_tuned)
    sharers = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if rank_count() > 1 else 1
    return replace(engine, workers=max(1, engine.workers // sharers))


def extract_my_share(inputs: Sequence[Inputs], engine: Engine | None) -> None:
    """Each rank puts its share into the common cache, and waits for the others."""
    assert engine is not None
    for images in (each for each in inputs if isinstance(each, Images)):
        extract_into_cache(images.take(np.arange(my_rank(), len(images), rank_count())), engine)
    wait_for_all()
