"""Writing and running TorchScript. torch has deprecated it, so nothing outside this file touches it."""

import copy
import io
import sys
import warnings
import zipfile
from pathlib import Path
from threading import Lock
from typing import Any, final

import torch
from numpy.typing import NDArray
from torch import Tensor

from voltakit.errors import UnsuitableFileError, VoltakitError
from voltakit.model.backbones import Resize
from voltakit.model.classifier import Classifier
from voltakit.model.devices import resolve_device
from voltakit.runtime.metadata import TORCHSCRIPT_FILE, Metadata
from voltakit.runtime.outputs import OUTPUT_NAMES, Outputs
from voltakit.runtime.predictor import Model
from voltakit.runtime.threads import usable_cores

CUDNN_FLAGS = Lock()  # they belong to the process, not to a thread


def check_supported() -> None:
    if sys.version_info >= (3, 14):
        raise VoltakitError("torch does not support TorchScript on Python 3.14 or later. Use ONNX, or Python 3.13.")


def write_torchscript(classifier: Classifier, example: Tensor, metadata: Metadata, path: Path) -> None:
    classifier = copy.deepcopy(classifier)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for name, part in list(classifier.named_modules()):
            if isinstance(part, Resize):  # a trace would keep the example's height and width
                classifier.set_submodule(name, torch.jit.script(part))
        traced = torch.jit.trace(classifier, example, strict=False, check_trace=False)
        archive = traced.save_to_buffer(_extra_files={TORCHSCRIPT_FILE: metadata.to_json()})
    _write_without_debug_records(archive, path)


def _write_without_debug_records(archive: bytes, path: Path) -> None:
    """They quote source lines, with the paths of the machine that made the file."""
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(path, "w") as target:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(entry.filename), source.read(entry))


@final
class TorchScriptModel(Model):
    """Loading a TorchScript file runs the code in it."""

    def __init__(self, path: Path, provider: str = "cpu", threads: int | None = None) -> None:
        check_supported()
        if provider.lower() not in ("cpu", "cuda"):
            raise UnsuitableFileError(f"A TorchScript file runs on cpu or cuda, not on {provider}.")
        self.provider, self.threads = provider.lower(), threads or usable_cores()
        self.device = resolve_device(self.provider)
        torch.set_num_threads(self.threads)
        extra: dict[str, str | bytes] = {TORCHSCRIPT_FILE: ""}
        try:
            with warnings.catch_warnings(action="ignore"):
                self.module = torch.jit.load(path, map_location=self.device, _extra_files=extra)
        except RuntimeError as error:
            raise VoltakitError(f"{path} is damaged or is not a TorchScript file. Export it again.") from error
        self.metadata = Metadata.from_json(extra[TORCHSCRIPT_FILE], path)

    def _run(self, batch: NDArray[Any]) -> Outputs:
        # cuDNN's default, TF32, would not give the outputs that the thresholds were fitted on.
        with CUDNN_FLAGS, torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = self.module(torch.tensor(batch, device=self.device))
        return Outputs(*(outputs[name].cpu().numpy() for name in OUTPUT_NAMES))
