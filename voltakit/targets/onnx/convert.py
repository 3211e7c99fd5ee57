"""From a torch module to a clean ONNX graph."""

import inspect
import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from voltakit.errors import VoltakitError
from voltakit.progress import progress_bar
from voltakit.targets.onnx.gelu import reorder_gelus
from voltakit.targets.onnx.rewrite import OPSET, tidy
from voltakit.wording import first_line

PHOTO_AXES = {"image": {0: "batch", 1: "height", 2: "width"}}


def to_onnx(
    module: nn.Module, inputs: dict[str, Tensor], axes: dict[str, dict[int, str]], outputs: Sequence[str] = ()
) -> onnx.ModelProto:
    """Export `module` on example inputs. `axes` names each input's free axes; the others stay fixed.

    The inputs have the names of its arguments. The outputs of a module that returns a dict have that dict's names.
    """
    inputs = inspect.signature(module.forward).bind(**inputs).arguments
    for chatty in ("torch.onnx", "torch.export", "torch._subclasses.fake_tensor", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"), progress_bar("Tracing the graph"), torch.no_grad():
        try:
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(outputs or module(**inputs)),
                dynamic_shapes=tuple(axes.get(name) for name in inputs),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
            raise VoltakitError(f"torch cannot convert this network to ONNX ({cause}). Use another.") from error
    assert program is not None
    return reorder_gelus(tidy(program.model_proto))
