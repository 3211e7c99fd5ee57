"""The ONNX format. Opening a file needs only ONNX Runtime; writing one needs `onnx`, and torch for a Classifier."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, final

from voltakit.data.dataset import Inputs
from voltakit.runtime.metadata import ONNX_KEY
from voltakit.runtime.predictor import Predictor
from voltakit.runtime.providers import resolve_provider
from voltakit.targets.target import PRECISIONS, Form, Lowered, Shippable, Target

if TYPE_CHECKING:
    from voltakit.calibration.policy import Policy


@final
class Onnx(Target):
    name, suffixes, precisions = "onnx", (".onnx",), PRECISIONS
    fixes_size = takes_graphs = True

    def lower(self, model: Shippable, policy: "Policy", form: Form, fitting: Callable[[], Inputs]) -> Lowered:
        from voltakit.targets.onnx.parts import ExportedFile

        if isinstance(model, ExportedFile):
            return model.lowered
        from voltakit.targets.onnx.lowering import lower_classifier

        return lower_classifier(model, policy, form, fitting)

    def open(self, path: Path, provider: str = "cpu", threads: int | None = None, for_many: bool = False) -> Predictor:
        return Predictor(path, provider, 1 if for_many else threads, cuda_graph=not for_many)

    def check_usable(self, provider: str = "cpu") -> None:
        resolve_provider(provider)

    def stored_metadata(self, path: Path) -> str | None:
        import onnx

        with suppress(Exception):  # protobuf and onnx each raise their own kinds
            entries = onnx.load(path, format="protobuf", load_external_data=False).metadata_props
            return next(str(entry.value) for entry in entries if entry.key == ONNX_KEY)
        return None
