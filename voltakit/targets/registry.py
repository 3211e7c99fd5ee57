"""Opening an exported file of either format."""

from pathlib import Path

from voltakit.errors import VoltakitError
from voltakit.runtime.predictor import Model, Predictor

SUFFIXES = {"onnx": (".onnx",), "torchscript": (".pt", ".pth", ".ts", ".torchscript")}


def format_of(path: Path) -> str:
    """By name alone: loading TorchScript runs code, which a file called .onnx must never be able to cause."""
    if not path.is_file():
        cure = " It is a folder: name the exported file." if path.is_dir() else ""
        raise VoltakitError(f"There is no model file {path}.{cure}")
    return "torchscript" if path.suffix.lower() in SUFFIXES["torchscript"] else "onnx"


def open_model(path: Path, provider: str = "cpu", threads: int | None = None, for_many: bool = False) -> Model:
    """`for_many` trades the latency of one input for throughput: each core then takes whole inputs."""
    if format_of(path) == "onnx":
        return Predictor(path, provider, 1 if for_many else threads, cuda_graph=not for_many)
    from voltakit.targets.torchscript import TorchScriptModel

    return TorchScriptModel(path, provider, threads)
