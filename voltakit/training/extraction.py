"""Features for training: from the fastest engine, with the work shared among the processes of `torchrun`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np
import torch
from torch import distributed

from voltakit.data.dataset import Dataset, Images
from voltakit.features.engines import Engine, graph_engine
from voltakit.features.extraction import extract_into_cache
from voltakit.model.backbones import Backbone
from voltakit.model.devices import has_fast_bfloat16
from voltakit.model.torch_engine import torch_engine

LONGEST_WAIT = timedelta(days=7)


def fastest_engine(backbone: Backbone | None, device: torch.device) -> Engine | None:
    if backbone is None:
        return None
    if device.type == "cuda" or has_fast_bfloat16():
        return torch_engine(backbone, device)
    from voltakit.targets.onnx.backbone import backbone_graph

    return graph_engine(backbone_graph(backbone))


def extract_my_share(sources: Sequence[Dataset], engine: Engine) -> None:
    """Each rank puts its share into the common cache. Rank 0 waits for all and goes on; the others exit."""
    distributed.init_process_group("gloo", timeout=LONGEST_WAIT)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    engine = replace(engine, workers=max(1, engine.workers // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    for images in (source.inputs for source in sources if isinstance(source.inputs, Images)):
        extract_into_cache(images.take(np.arange(rank, len(images), ranks)), engine)
    distributed.barrier()
    distributed.destroy_process_group()
    if rank:
        raise SystemExit(0)


def is_one_of_several() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
