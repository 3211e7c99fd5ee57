"""The tuning loop: mixed precision, torch's DDP under `torchrun`, and a checkpoint that a kill cannot spoil."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import torch as safetensors
from torch import Tensor, distributed, nn

from voltakit.model.devices import mixed_precision
from voltakit.progress import progress_bar
from voltakit.storage.cache import remember, remembered
from voltakit.training.ranks import my_rank
from voltakit.tuning.lessons import Lessons
from voltakit.tuning.muon import Muon
from voltakit.tuning.student import Student, split_by_depth

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 10  # the most work that a kill can cost
WARM_UP_SHARE = 0.1
HEAD_RATE, TEACHER_WEIGHT = 1e-3, 10.0
LOSS_SCALE = 256.0  # keeps float16's small gradients from vanishing; neither optimiser depends on their scale


def teach(student: Student, lessons: Lessons, checkpoint: Path) -> None:
    """Train the student in place, from the checkpoint if there is one."""
    recipe, embedder = lessons.recipe, student.embedder
    optimisers = _optimisers(student, lessons)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    rates, trained = [group["lr"] for group in groups], [each for group in groups for each in group["params"]]
    if first := _restore(remembered(checkpoint), optimisers):
        logger.info("Going on from an interrupted tuning, at step %d of %d.", first, recipe.steps)
    model: nn.Module = student
    if distributed.is_initialized():  # a stage that no output depends on gets no gradient
        model = nn.parallel.DistributedDataParallel(student, find_unused_parameters=True)
    due = time.monotonic() + CHECKPOINT_SECONDS
    with (
        progress_bar("Tuning", recipe.steps - first, lines=10) as advance,
        _repeatable(),
    ):
        for step in range(first, recipe.steps):
            share = min((step + 1) / recipe.steps / WARM_UP_SHARE, (1 - step / recipe.steps) / (1 - WARM_UP_SHARE), 1)
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = share * rate
            student.zero_grad()
            batch = lessons.batch(step, embedder.side, embedder.device)
            (LOSS_SCALE * model(*batch, TEACHER_WEIGHT * recipe.teacher_share)).backward()
            nn.utils.clip_grad_norm_(trained, LOSS_SCALE)
            for gradient in (each.grad for each in trained if each.grad is not None):
                gradient.nan_to_num_(0)  # an overflow costs one step, and not the run
            for optimiser in optimisers:
                optimiser.step()
            if my_rank() == 0 and (time.monotonic() > due or step + 1 == recipe.steps):
                remember(checkpoint, _state(step + 1, optimisers))
                due = time.monotonic() + CHECKPOINT_SECONDS
            advance(1)


@contextmanager
def _repeatable() -> Iterator[None]:
    usual, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = usual


def _optimisers(student: Student, lessons: Lessons) -> list[torch.optim.Optimizer]:
    """Muon for the backbone's matrices, and Adam for its norms, its depthwise kernels and the heads."""
    recipe, (middle, late) = lessons.recipe, split_by_depth(student.embedder.backbone)
    matrices, others = [], [{"params": student.heads(), "lr": HEAD_RATE}]
    for parameters, share in ((middle, recipe.middle_share), (late, 1)):
        chosen = [each.requires_grad_() for each in parameters if share]
        matrices.append({"params": [each for each in chosen if _is_matrix(each)], "lr": share * recipe.matrix_rate})
        others.append({"params": [each for each in chosen if not _is_matrix(each)], "lr": share * recipe.other_rate})
    dtype = mixed_precision(student.embedder.device)
    return [
        Muon(matrices, torch.float32 if dtype == torch.float16 else dtype),
        torch.optim.Adam(others, betas=(0.9, 0.99)),
    ]


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[:2]) > 1


def _state(steps: int, optimisers: list[torch.optim.Optimizer]) -> bytes:
    tensors = {"steps": torch.tensor(steps)}
    for number, optimiser in enumerate(optimisers):
        for place, parameter in enumerate(_parameters(optimiser)):
            for name, value in {"weights": parameter, **optimiser.state[parameter]}.items():
                tensors[f"{number}.{place}.{name}"] = value.detach().cpu().contiguous()
    return safetensors.save(tensors)


@torch.no_grad()
def _restore(state: bytes | None, optimisers: list[torch.optim.Optimizer]) -> int:
    """The steps that were done."""
    if state is None:
        return 0
    tensors = safetensors.load(state)
    steps, parameters = int(tensors.pop("steps")), [_parameters(optimiser) for optimiser in optimisers]
    for key, value in tensors.items():
        number, place, name = key.split(".")
        parameter = parameters[int(number)][int(place)]
        if name == "weights":
            parameter.copy_(value)
        else:  # in the parameter's device and memory layout, as the optimiser would have made it
            optimisers[int(number)].state[parameter][name] = (
                torch.empty_like(parameter).copy_(value) if value.ndim else value
            )
    return steps


def _parameters(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return [each for group in optimiser.param_groups for each in group["params"]]
