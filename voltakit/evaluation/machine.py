"""The hardware and software that a timing depends on."""

import platform
import shutil
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime as ort

from voltakit.runtime.providers import CUDA_OPTIONS
from voltakit.runtime.threads import usable_cores

CPU_INFO = Path("/proc/cpuinfo")


def cpu_name() -> str:
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    named = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(named, platform.processor() or platform.machine())


def gpu_names() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.splitlines() if answer.returncode == 0 else []


def describe_machine(providers: Sequence[str] = ()) -> dict[str, Any]:
    machine = {
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "onnxruntime": ort.__version__,
        "voltakit": metadata.version("voltakit"),
    }
    if {"cuda", "tensorrt"} & set(providers):
        machine |= {"gpus": gpu_names(), "cuda_options": CUDA_OPTIONS}
    return machine
