"""Running a backbone over many images in torch."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from threading import Lock

import torch

from voltakit.arrays import Floats, Pixels
from voltakit.features.engines import Embed, Engine
from voltakit.model.backbones import Backbone
from voltakit.runtime.threads import usable_cores

MOST_CUDA_REDUCTION = 16  # CUDA's antialiasing runs out of shared memory on far larger ones
CPU_BATCH_PIXELS = 420_000  # larger activations are mapped afresh from the system for every layer
DECODE_MARGIN = 2  # a JPEG decoded at twice the backbone's resolution gives nearly the full one's features


def torch_engine(backbone: Backbone, device: torch.device, exact: bool = False) -> Engine:
    """In half precision with scaled decoding or, if `exact`, just as a TorchScript file computes."""
    on_cuda, side = device.type == "cuda", backbone.preprocessing.spec.height
    # Someone else's module may view its activations, which fails in another memory layout.
    layout = torch.contiguous_format if backbone.spec is None else torch.channels_last

    @contextmanager
    def started() -> Iterator[Embed]:
        module = copy.deepcopy(backbone).to(device, memory_format=layout)  # type: ignore[call-overload]
        if not on_cuda and not exact:
            module.network.bfloat16()
        # Workers decode side by side, but only one batch's activations are on the GPU at a time.
        turn = Lock() if on_cuda else nullcontext()

        def resize(stack: Pixels) -> torch.Tensor:
            tensor = torch.from_numpy(stack)
            if on_cuda and min(stack.shape[1:3]) <= MOST_CUDA_REDUCTION * side:
                tensor = tensor.pin_memory().to(device, non_blocking=True)
            resized: torch.Tensor = module.preprocessing.resize(tensor)
            return resized.to(device)

        def embed(stacks: Iterator[Pixels]) -> Floats:
            with torch.inference_mode():
                batch = module.preprocessing.normalise(torch.cat([resize(stack) for stack in stacks]))
                with turn, torch.autocast(device.type, enabled=on_cuda and not exact):
                    features: Floats = module.embed(batch.contiguous(memory_format=layout)).cpu().numpy()
                return features

        # A whole batch for each core beats all cores on each layer.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield embed
        finally:
            torch.set_num_threads(threads)

    return Engine(
        f"{backbone.digest}-{device.type}-{'fp32-full' if exact else 'half-scaled'}",
        started,
        cached=backbone.spec is not None and not backbone.is_tuned,
        min_side=None if exact else DECODE_MARGIN * side,
        batch_size=64 if on_cuda else min(32, max(2, CPU_BATCH_PIXELS // side**2)),
        workers=min(usable_cores(), 16) if on_cuda else usable_cores(),
    )
