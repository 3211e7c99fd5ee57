"""ONNX Runtime sessions that run on the provider asked for, or fail saying why."""

import ctypes
import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import onnxruntime as ort

from voltakit.errors import UnsuitableFileError, VoltakitError
from voltakit.runtime.threads import usable_cores
from voltakit.wording import first_line

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 would move probabilities in the third digit; the default convolution search is many times slower.
CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
HEAVY_OPERATORS = ("Conv", "MatMul", "Gemm", "Attention")  # and their fused and integer forms
FATAL_ONLY = 4  # errors reach the user as exceptions; the log would print them a second time


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def installed_runtimes() -> list[str]:
    from importlib import metadata

    return sorted(set(metadata.packages_distributions().get("onnxruntime", [])))


def runtime_conflict() -> str | None:
    """Several builds of ONNX Runtime share one folder, and overwrite each other's files."""
    installed = installed_runtimes()
    if len(installed) < 2:
        return None
    return (
        f"{' and '.join(installed)} are both installed, and break each other. "
        f"Run: pip uninstall -y {' '.join(installed)} && pip install onnxruntime-gpu"
    )


def cuda_obstacle() -> str | None:
    """What keeps the CUDA provider from starting, with the cure, as far as it shows without a session."""
    if conflict := runtime_conflict():
        return conflict
    if CUDA not in ort.get_available_providers():
        return (
            "this ONNX Runtime is the CPU build. Use --provider cpu, or on a machine with an NVIDIA GPU "
            "run: pip uninstall -y onnxruntime && pip install onnxruntime-gpu"
        )
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found. Use --provider cpu, or install a driver for CUDA 13 (580 or later)."
    if driver.cuInit(0) != 0:
        return "the NVIDIA driver sees no GPU. Use --provider cpu, or check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return None


def resolve_provider(name: str) -> str:
    """The full name of an installed, usable provider, from a short one such as `cpu` or `openvino`."""
    available = {short_name(provider): provider for provider in ort.get_available_providers()}
    wanted = short_name(name)
    if wanted in ("cuda", "tensorrt") and (obstacle := cuda_obstacle()):
        raise VoltakitError(f"Cannot use the {wanted} provider: {obstacle}")
    if wanted not in available:
        raise VoltakitError(f"No provider '{name}' is installed. Choose from: {', '.join(available)}.")
    return str(available[wanted])


def open_session(
    model: Path | bytes,
    provider: str = "cpu",
    threads: int | None = None,
    options: dict[str, str] | None = None,
) -> ort.InferenceSession:
    full_name = resolve_provider(provider)
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads or usable_cores()
    settings.log_severity_level = FATAL_ONLY
    # Threads that spin between calls would take the cores from decoding.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    chosen: list[tuple[str, dict[str, Any]]] = [(full_name, options or {})]
    if short_name(full_name) in ("cuda", "tensorrt"):
        with redirect_stdout(io.StringIO()):  # stdout is for results
            ort.preload_dlls()
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        cuda = (CUDA, CUDA_OPTIONS | (options or {}))
        chosen = [cuda] if full_name == CUDA else [(full_name, {}), cuda]

    try:
        session = ort.InferenceSession(model, settings, providers=chosen, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        name = model if isinstance(model, Path) else "the graph"
        raise VoltakitError(
            f"ONNX Runtime cannot load {name} on {provider}: {first_line(error)}. "
            "If the file is damaged, copy or export it again; `voltakit doctor` checks the installation."
        ) from error
    if session.get_providers()[0] != full_name:
        raise VoltakitError(
            f"The {provider} provider did not start, most often because its libraries are missing. For CUDA 13 "
            'and cuDNN 9 run: pip install "onnxruntime-gpu[cuda,cudnn]". Or use --provider cpu.'
        )
    if full_name == CUDA and (stranded := heavy_operators_on_cpu(session)):
        raise UnsuitableFileError(
            f"The CUDA provider would leave {', '.join(stranded)} to the CPU. "
            "For a GPU export at fp16 or fp32; for this file use --provider cpu."
        )
    return session


def run_named(session: ort.InferenceSession, names: Sequence[str], inputs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(names, session.run(names, inputs), strict=True))


def heavy_operators_on_cpu(session: ort.InferenceSession) -> list[str]:
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU]
    operators = {node.op_type for part in parts for node in part.get_nodes()}
    return sorted(operator for operator in operators if any(heavy in operator for heavy in HEAVY_OPERATORS))
