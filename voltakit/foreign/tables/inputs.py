"""What a table model's graph takes: one matrix or an input for each column, of numbers or of words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from voltakit.arrays import Floats
from voltakit.errors import VoltakitError
from voltakit.foreign.graph import dims_of

FRACTIONS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16}
VOCABULARIES = ("cats_strings", "keys_strings", "classes_strings")  # of OneHotEncoder, LabelEncoder and CategoryMapper
GAP_TAKERS = ("Imputer", "IsNaN", "TreeEnsemble")  # other operators turn a NaN into a NaN, or into nonsense


@dataclass(frozen=True)
class TableInput:
    name: str
    kind: int  # ONNX's number for its type
    batch: int | None  # where the graph fixes one
    width: int | None  # None where the graph leaves it open
    is_vector: bool  # [N], and not [N, 1]
    categories: tuple[str, ...] | None
    takes_gaps: bool

    def fed(self, values: Floats) -> NDArray[Any]:
        """Its columns of a table, as the graph takes them."""
        if self.kind not in FRACTIONS:
            values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        if self.categories is None:
            given = values.astype(helper.tensor_dtype_to_np_dtype(self.kind))
        else:
            given = np.array(self.categories, object)[values.astype(int)]
        return given[:, 0] if self.is_vector else given


def takes_rows(graph: onnx.GraphProto) -> bool:
    return all(value.type.HasField("tensor_type") and len(dims_of(value)) <= 2 for value in graph.input)


def read_inputs(graph: onnx.GraphProto) -> list[TableInput]:
    fills_gaps = any(node.op_type.startswith(GAP_TAKERS) for node in graph.node)
    inputs = []
    for value in graph.input:
        kind, (batch, *widths) = value.type.tensor_type.elem_type, dims_of(value) or [None, None]
        width = widths[0] if widths else 1
        categories = _categories(graph, value.name, width) if kind == TensorProto.STRING else None
        inputs.append(
            TableInput(value.name, kind, batch, width, not widths, categories, fills_gaps and kind in FRACTIONS)
        )
    if len(inputs) > 1 and any(each.width is None for each in inputs):
        raise VoltakitError("The model has several inputs of open width. Export it with the width of each.")
    return inputs


def _categories(graph: onnx.GraphProto, name: str, width: int | None) -> tuple[str, ...]:
    """The words that the encoder behind this input knows."""
    carried, words = {name}, dict[str, None]()
    for node in graph.node:
        if node.input and node.input[0] in carried:
            listed = [word for each in node.attribute if each.name in VOCABULARIES for word in each.strings]
            words |= dict.fromkeys(word.decode(errors="replace") for word in listed)
            # An imputer of words is an encoder from words to words, and the real one comes after it.
            carried.update(node.output if not listed or _gives_words(node) else ())
    if width != 1 or not words:
        raise VoltakitError(
            f"The model's input {name!r} takes text, which only works as one column of categories. Export it with "
            "an input for each column, and a OneHotEncoder or OrdinalEncoder behind each that holds words."
        )
    return tuple(word for word in words if word)


def _gives_words(node: onnx.NodeProto) -> bool:
    return any(each.name == "values_strings" for each in node.attribute)
