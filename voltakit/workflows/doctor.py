"""`doctor`: what is installed, what runs, and what conflicts."""

from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from voltakit.errors import VoltakitError
from voltakit.storage.cache import cache_folder

PACKAGES = [
    "voltakit",
    "torch",
    "torchvision",
    "timm",
    "onnx",
    "onnxscript",
    "onnxruntime",
    "onnxruntime-gpu",
]


@dataclass(frozen=True)
class Diagnosis:
    versions: dict[str, str]  # of the packages that are installed
    machine: dict[str, Any]
    providers: dict[str, str]  # each one that ONNX Runtime was built with: "works", or why not
    training_device: str
    cache: Path
    problems: list[str]


def doctor() -> Diagnosis:
    """Start every provider on a tiny graph, since being listed does not mean that one works."""
    versions = {}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    try:
        from onnxruntime import get_available_providers
    except (ImportError, AttributeError) as error:
        cure = "Run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
        return Diagnosis(versions, {}, {}, "not checked", cache_folder(), [f"ONNX Runtime fails ({error}). {cure}"])
    from voltakit.evaluation.machine import describe_machine
    from voltakit.runtime.providers import runtime_conflict, short_name

    problems = [conflict] if (conflict := runtime_conflict()) else []
    device = "none: torch is not installed"
    if "torch" in versions:
        try:
            import torch
            import torchvision  # noqa: F401 - it fails to import beside another build of torch

            device = f"cuda ({torch.cuda.get_device_name()})" if torch.cuda.is_available() else "cpu"
        except (ImportError, OSError, RuntimeError) as error:
            device = "none"
            problems.append(f"torch fails ({error}). Run: pip install --force-reinstall torch torchvision")
    providers = {name: _try_provider(name) for name in map(short_name, get_available_providers())}
    return Diagnosis(versions, describe_machine(), providers, device, cache_folder(), problems)


def _try_provider(name: str) -> str:
    from onnxruntime.datasets import get_example

    from voltakit.runtime.providers import open_session

    try:
        open_session(Path(get_example("sigmoid.onnx")), name)
    except VoltakitError as error:
        return str(error)
    return "works"
