"""Train, export and measure classifiers whose confidence can be trusted and that say "unknown"."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# ONNX Runtime's official builds report usage to their maker unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from voltakit.errors import VoltakitError as VoltakitError
    from voltakit.evaluation.results import UnmetRequirementsError as UnmetRequirementsError
    from voltakit.runtime.predictor import Predictor as Predictor
    from voltakit.workflows.bench import bench as bench
    from voltakit.workflows.cache import cache as cache
    from voltakit.workflows.calibrate import calibrate as calibrate
    from voltakit.workflows.compare import compare as compare
    from voltakit.workflows.doctor import doctor as doctor
    from voltakit.workflows.export import export as export
    from voltakit.workflows.predict import iter_predictions as iter_predictions
    from voltakit.workflows.predict import predict as predict
    from voltakit.workflows.train import train as train

# Each loads on first use, so that only training and export pay for torch.
_HOMES = {
    "VoltakitError": "errors",
    "UnmetRequirementsError": "evaluation.results",
    "Predictor": "runtime.predictor",
    "bench": "workflows.bench",
    "cache": "workflows.cache",
    "calibrate": "workflows.calibrate",
    "compare": "workflows.compare",
    "doctor": "workflows.doctor",
    "export": "workflows.export",
    "iter_predictions": "workflows.predict",
    "predict": "workflows.predict",
    "train": "workflows.train",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'voltakit' has no attribute '{name}'")
        return getattr(import_module(f"voltakit.{_HOMES[name]}"), name)
