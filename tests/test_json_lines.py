"""The template behind `predict --json` says what the Python API does."""

import json

import numpy as np

from voltakit.runtime.json_lines import json_formatter
from voltakit.runtime.outputs import Outputs
from voltakit.workflows.predict import Answers

NAMES = ("{0}", "}{", 'say "a"\\', "%s", "é花\n\x9b", "\udcff")


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def test_any_names_and_numbers_come_back_exactly():
    rng, rows = np.random.default_rng(0), 300
    shares = np.exp(rng.uniform(-110, 0, (rows, len(NAMES)))).astype(np.float32)
    scores = (rng.normal(size=rows) * 10.0 ** rng.integers(-30, 30, rows)).astype(np.float32)
    shares[0, 0], scores[:5] = 1, [np.nan, np.inf, -np.inf, 0, 123456789]
    outputs = Outputs(
        shares, shares.argmax(1), shares.max(1), scores, scores > 0, rng.random(shares.shape) < 0.3, scores < 0
    )
    inputs = [NAMES[row % len(NAMES)] for row in range(rows)]
    text = json_formatter(NAMES)(inputs, outputs)

    assert text.isascii()
    found = [
        json.loads(line, parse_float=lambda digits: float(np.float32(digits)), parse_int=refuse, parse_constant=refuse)
        for line in text.splitlines()
    ]
    assert [line | {"unknown_column": None, "ids": {}} for line in found] == list(
        map(vars, Answers(inputs, outputs, NAMES))
    )
    extra = json_formatter(NAMES)(inputs[:1], outputs.take(slice(1)), [dict.fromkeys(NAMES, NAMES[2])])
    assert [json.loads(extra)[name] for name in NAMES] == [NAMES[2]] * len(NAMES)
