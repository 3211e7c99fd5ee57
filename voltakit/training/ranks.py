"""Sharing extraction among the processes that `torchrun` starts."""

import os
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
from torch import distributed

from voltakit.data.dataset import Images
from voltakit.features.engines import Engine
from voltakit.features.extraction import extract_into_cache

LONGEST_WAIT = timedelta(days=7)


def extract_my_share(collections: Sequence[Images], engine: Engine) -> None:
    """Each rank puts its share into the common cache. Rank 0 waits for all and goes on; the others exit."""
    distributed.init_process_group("gloo", timeout=LONGEST_WAIT)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    engine.workers = max(1, engine.workers // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    for images in collections:
        extract_into_cache(images.take(np.arange(rank, len(images), ranks)), engine)
    distributed.barrier()
    distributed.destroy_process_group()
    if rank:
        raise SystemExit(0)


def is_one_of_several() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
