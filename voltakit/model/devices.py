"""The torch device that a command runs on."""

import os

import torch

from voltakit.errors import VoltakitError


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise VoltakitError(f"The device must be auto, cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        cause = "it is the CPU build" if torch.version.cuda is None else "it finds no such GPU"
        raise VoltakitError(f"torch cannot use {name}: {cause}. Use cpu, or see `voltakit doctor`.")
    return torch.device(name.lower())


def mixed_precision(device: torch.device) -> torch.dtype:
    """The fastest type that this hardware trains in."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and has_fast_bfloat16() else torch.float32


def has_fast_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported())
