"""A batch of answers as JSON, one object a line. Filling a template is several times as fast as `json.dumps`."""

import json
from collections.abc import Callable, Sequence
from itertools import compress, repeat
from typing import Any, final

import numpy as np

from voltakit.arrays import Bools, Floats
from voltakit.runtime.outputs import Outputs

NUMBER = "{:.9}"  # nine digits give any float32 back exactly


def json_formatter(classes: Sequence[str]) -> Callable[..., str]:
    """A function from the inputs' names and their outputs to the lines. `extras` are further fields of each."""
    quote = json.JSONEncoder().encode
    quoted = list(map(quote, classes))
    shares = ", ".join(f"{name.replace('{', '{{').replace('}', '}}')}: {NUMBER}" for name in quoted)
    template = (
        '{{"input": {}, "label": {}, "confidence": ' + NUMBER + ', "probabilities": {{' + shares + "}}, "
        '"ood_score": ' + NUMBER + ', "is_unknown": {}, "prediction_set": [{}], "is_accepted": {}{}}}\n'
    )

    def lines(inputs: Sequence[str], outputs: Outputs, extras: Sequence[dict[str, str]] = ()) -> str:
        columns = [
            map(quote, inputs),
            [quoted[label] for label in outputs.label.tolist()],
            _numbers(outputs.confidence),
            *_numbers(outputs.probabilities.T),
            _numbers(outputs.ood_score),
            _flags(outputs.is_unknown),
            [", ".join(compress(quoted, members)) for members in outputs.prediction_set.tolist()],
            _flags(outputs.is_accepted),
            [f", {quote(extra)[1:-1]}" if extra else "" for extra in extras] or repeat(""),
        ]
        return "".join(map(template.format, *columns))

    return lines


@final
class _Null:
    def __format__(self, spec: str) -> str:
        return "null"


def _flags(values: Bools) -> list[str]:
    return ["true" if value else "false" for value in values.tolist()]


def _numbers(values: Floats) -> Any:
    """As Python's numbers, apart from infinity and NaN, which JSON cannot hold."""
    boxed = values.astype(object)
    boxed[~np.isfinite(values)] = _Null()
    return boxed.tolist()
