"""Every format by name. A new one is a file beside this and a line here."""

from pathlib import Path

from voltakit.errors import VoltakitError, check_choice
from voltakit.runtime.predictor import Model
from voltakit.targets.onnx.target import Onnx
from voltakit.targets.target import Target
from voltakit.targets.torchscript import TorchScript

DEFAULT_TARGET = Onnx()
TARGETS = {target.name: target for target in (DEFAULT_TARGET, TorchScript())}


def find_target(name: str) -> Target:
    check_choice("format", name, TARGETS)
    return TARGETS[name]


def target_for(path: Path) -> Target:
    """By name alone: loading TorchScript runs code, which a file called .onnx must never be able to cause."""
    return next((target for target in TARGETS.values() if path.suffix.lower() in target.suffixes), DEFAULT_TARGET)


def target_of_file(path: Path) -> Target:
    if not path.is_file():
        cure = " It is a folder: name the exported file." if path.is_dir() else ""
        raise VoltakitError(f"There is no model file {path}.{cure}")
    return target_for(path)


def open_model(path: Path, provider: str = "cpu", threads: int | None = None, for_many: bool = False) -> Model:
    return target_of_file(path).open(path, provider, threads, for_many)
