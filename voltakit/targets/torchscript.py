"""Writing and running TorchScript. torch has deprecated it, so nothing outside this file touches it."""

import copy
import io
import sys
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, final

from numpy.typing import NDArray

from voltakit.data.dataset import Inputs
from voltakit.errors import UnsuitableFileError, VoltakitError
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.predictor import Model
from voltakit.runtime.threads import usable_cores
from voltakit.targets.target import Form, Lowered, Shippable, Target

if TYPE_CHECKING:
    from voltakit.calibration.fitting import Constants
    from voltakit.calibration.policy import Policy

METADATA_FILE = "voltakit.json"
CUDNN_FLAGS = Lock()  # they belong to the process, not to a thread


@final
class TorchScript(Target):
    name, suffixes = "torchscript", (".pt", ".pth", ".ts", ".torchscript")

    def lower(self, model: Shippable, policy: "Policy", form: Form, fitting: Callable[[], Inputs]) -> Lowered:
        import torch

        from voltakit.model.backbones import Backbone
        from voltakit.model.classifier import Chain, Classifier
        from voltakit.model.decision import Decision
        from voltakit.model.preprocessing import EXAMPLE_PHOTOS
        from voltakit.model.torch_engine import torch_engine

        assert isinstance(model, Classifier)
        backbone, head, decision = model.backbone, model.heads[0], Decision(policy)
        engine = torch_engine(backbone, torch.device("cpu"), exact=True) if isinstance(backbone, Backbone) else None

        def write(constants: "Constants", metadata: Metadata, path: Path) -> None:
            chain = copy.deepcopy(Chain(model, decision, constants))
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                if isinstance(chain.backbone, Backbone):  # a trace would keep the example's height and width
                    chain.backbone.preprocessing.resize = torch.jit.script(chain.backbone.preprocessing.resize)
                example = EXAMPLE_PHOTOS if engine else torch.zeros(2, head.width)
                traced = torch.jit.trace(chain, example, strict=False, check_trace=False)
                _write_without_debug_records(
                    traced.save_to_buffer(_extra_files={METADATA_FILE: metadata.to_json()}), path
                )

        return Lowered(engine, head.read, decision.decide, write)

    def open(self, path: Path, provider: str = "cpu", threads: int | None = None, for_many: bool = False) -> Model:
        self.check_usable()
        return TorchScriptModel(path, provider, threads)

    def check_usable(self, provider: str = "cpu") -> None:
        if sys.version_info >= (3, 14):
            raise VoltakitError("torch does not support TorchScript on Python 3.14 or later. Use ONNX, or Python 3.13.")

    def stored_metadata(self, path: Path) -> bytes | None:
        with suppress(zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
            return next(archive.read(name) for name in archive.namelist() if name.endswith(f"/extra/{METADATA_FILE}"))
        return None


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
        import torch

        from voltakit.model.devices import resolve_device

        if provider.lower() not in ("cpu", "cuda"):
            raise UnsuitableFileError(f"A TorchScript file runs on cpu or cuda, not on {provider}.")
        self.provider, self.threads = provider.lower(), threads or usable_cores()
        self.device = resolve_device(self.provider)
        torch.set_num_threads(self.threads)
        extra: dict[str, str | bytes] = {METADATA_FILE: ""}
        try:
            with warnings.catch_warnings(action="ignore"):
                self.module = torch.jit.load(path, map_location=self.device, _extra_files=extra)
        except RuntimeError as error:
            raise VoltakitError(f"{path} is damaged or is not a TorchScript file. Export it again.") from error
        self.metadata = Metadata.from_json(extra[METADATA_FILE], path)

    def _run(self, batch: NDArray[Any]) -> Outputs:
        import torch

        # cuDNN's default, TF32, would not give the outputs that the thresholds were fitted on.
        with CUDNN_FLAGS, torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = self.module(torch.tensor(batch, device=self.device))
        return Outputs.of({name: tensor.cpu() for name, tensor in outputs.items()})
