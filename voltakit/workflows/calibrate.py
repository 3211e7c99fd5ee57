"""`calibrate`: a model that the user already has, as one calibrated file; or a voltakit file, fitted again."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from voltakit.calibration.fitting import Policy
from voltakit.errors import VoltakitError
from voltakit.foreign.classes import name_classes
from voltakit.foreign.graph import Feed, adapt, load_graph
from voltakit.runtime.metadata import ONNX_KEY, SIGNATURE, Metadata
from voltakit.storage.writing import check_replaceable
from voltakit.targets.registry import SUFFIXES, format_of
from voltakit.workflows.calibrate_fit import CalibrateResult
from voltakit.workflows.calibrate_refit import refit
from voltakit.workflows.calibrate_rows import open_rows

if TYPE_CHECKING:
    from torch import nn

LARGEST_SIDE = 4096


def calibrate(
    model: "str | Path | nn.Module",
    data: str | Path,
    *,
    out: str | Path,
    classes: str | Path | Sequence[str] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    size: int | tuple[int, int] | None = None,
    crop: float | None = 1.0,
    interpolation: str = "bilinear",
    bgr: bool = False,
    output: str | None = None,
    label: str | None = None,
    group: str | None = None,
    keep: float | None = None,
    coverage: float | None = None,
    per_class: bool | None = None,
    seed: int = 0,
) -> CalibrateResult:
    """Write `model` to `out`, calibrated on labelled `data` that it was not trained on.

    `model` is an ONNX image classifier, a voltakit ONNX file, or a torch module that takes float
    [N, 3, *size]; for a module, an `out` that ends in .pt is TorchScript. The options from `classes` to
    `output` describe a model to wrap; `crop=None` resizes the whole image. `keep`, `coverage` and
    `per_class` default to a voltakit file's own, and otherwise to 0.95, 0.9 and False.
    """
    path = Path(model).expanduser() if isinstance(model, str | Path) else None
    if path is not None and format_of(path) != "onnx":
        raise VoltakitError(f"{path} is not an ONNX file. Export it as one, or give the module to voltakit.calibrate.")
    target, sides = _target(Path(out).expanduser(), path), _sides(size)
    changes = {"keep": keep, "coverage": coverage, "per_class": per_class}
    policy = Policy().with_changes(**changes)
    if seed < 0:
        raise VoltakitError(f"--seed must be 0 or more, not {seed}.")

    graph = None if path is None else load_graph(path)
    if path is not None and graph is not None and (stored := _stored_metadata(graph)):
        described = any(option is not None for option in (classes, mean, std, size, output))
        if described or (crop, interpolation, bgr) != (1.0, "bilinear", False):
            raise VoltakitError(f"{path} holds its classes and preprocessing already. Leave those options out.")
        old = Metadata.from_json(stored, path)
        dataset = open_rows(data, label or old.label_column, group, old.columns)
        return refit(path, graph, old, dataset, changes, seed, target)

    dataset = open_rows(data, label, group, None)
    adapted = None if graph is None else adapt(graph, output, sides)
    # Only wrapping needs torch.
    from voltakit.foreign import head as wrapper
    from voltakit.foreign import module as fronts
    from voltakit.targets import torchscript
    from voltakit.workflows.calibrate_wrap import wrap

    habits = wrapper.Habits(_numbers(mean), _numbers(std), crop, interpolation, bgr)
    if path is not None and adapted is not None:
        names = name_classes(classes, dataset, max(2, adapted.logits))
        return wrap(fronts.front_of_file(path, adapted, habits), path.stem, dataset, names, policy, seed, target)
    if sides is None:
        raise VoltakitError("A module does not tell the size of its input. Pass it, as in size=224.")
    if not (as_graph := target.suffix.lower() in SUFFIXES["onnx"]):
        torchscript.check_supported()
    front = fronts.front_of_module(model, Feed(*sides), output, habits, as_graph)
    names = name_classes(classes, dataset, max(2, front.logits))
    return wrap(front, type(model).__name__, dataset, names, policy, seed, target)


def _target(out: Path, source: Path | None) -> Path:
    suffixes = SUFFIXES["onnx"] + (SUFFIXES["torchscript"] if source is None else ())
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise VoltakitError(f"--out must name a file that ends in {' or '.join(suffixes)}, unlike {out}.")
    if out.exists() and source is not None and out.samefile(source):
        raise VoltakitError(f"--out would replace the model {source} itself. Choose another name.")
    check_replaceable(out, SIGNATURE)
    return out


def _stored_metadata(graph: onnx.ModelProto) -> str | None:
    return next((entry.value for entry in graph.metadata_props if entry.key == ONNX_KEY), None)


def _sides(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    sides = (size, size) if isinstance(size, int) else size
    if sides is not None and (len(sides) != 2 or not all(1 <= side <= LARGEST_SIDE for side in sides)):
        raise VoltakitError(f"--size is one side, or a height and a width as in 224x192, up to {LARGEST_SIDE}.")
    return sides


def _numbers(values: Any) -> tuple[float, ...] | None:
    return None if values is None else tuple(np.ravel(values).astype(float).tolist())
