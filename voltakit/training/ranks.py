"""The processes of `torchrun`. Without it there is one, of rank 0, and all of this does nothing."""

import logging
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from torch import distributed

LONGEST_WAIT = timedelta(days=7)

Value = TypeVar("Value")


def is_one_of_several() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def join_ranks(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    has_nccl = device.type == "cuda" and distributed.is_nccl_available()
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=LONGEST_WAIT)
    if my_rank():  # rank 0 says it all
        logging.getLogger("voltakit").setLevel(logging.ERROR)


def my_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def wait_for_all() -> None:
    distributed.all_reduce(torch.zeros(1))  # unlike a barrier, this leaves the GPUs idle meanwhile


def as_rank_zero_has_it(work: Callable[[], Value]) -> Value:
    """For a choice on which all must agree, whatever their hardware rounds."""
    holder: list[Any] = [work() if my_rank() == 0 else None]
    if distributed.is_initialized():
        distributed.broadcast_object_list(holder, device=torch.device("cpu"))
    return cast(Value, holder[0])


def leave_rank_zero_alone() -> None:
    """Rank 0 waits for all and goes on. The others exit."""
    if distributed.is_initialized():
        rank = my_rank()
        wait_for_all()
        distributed.destroy_process_group()
        if rank:
            raise SystemExit(0)
