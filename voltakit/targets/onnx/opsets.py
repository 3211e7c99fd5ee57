"""Moving a graph from one version of the standard operator set to another."""

import onnx
from onnx import version_converter

from voltakit.targets.onnx.gelu import spell_out_gelus

STANDARD_DOMAINS = ("", "ai.onnx")
FIRST_WITH_GELU = 20


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)


def convert_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto | None:
    """The same graph in that version, or None if one of its operators has no form there."""
    if opset_of(model) == version:
        return model
    if version < FIRST_WITH_GELU <= opset_of(model):
        model = spell_out_gelus(model)
    try:
        converted = version_converter.convert_version(model, version)
        onnx.checker.check_model(converted)  # the converter leaves some newer attributes in place
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ):
        return None
    return converted
