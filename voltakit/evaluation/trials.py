"""One method with one seed, and what follows from all of them: tests and a recommendation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import numpy as safetensors

from voltakit.arrays import Floats
from voltakit.evaluation.comparison import PairedTest
from voltakit.evaluation.metrics import Quality
from voltakit.evaluation.results import SIGNIFICANCE, ShiftPoint
from voltakit.evaluation.statistics import (
    Terms,
    auroc_terms,
    by_unit,
    ece_terms,
    holm,
    mean_terms,
    paired_test,
    resample,
)


@dataclass(frozen=True)
class Trial:
    figures: dict[str, float]
    shift: list[ShiftPoint]
    # For each test row: correct, nll, confidence, confidence_raw, confidence_scaled, score and units. For each row of
    # an unfamiliar set: score:SET. For each validation row: validation_nll and validation_units.
    rows: dict[str, NDArray[Any]]

    def to_bytes(self) -> bytes:
        record = json.dumps({"figures": self.figures, "shift": [asdict(point) for point in self.shift]})
        arrays = {name: np.ascontiguousarray(array) for name, array in self.rows.items()}
        return safetensors.save(arrays | {"record": np.frombuffer(record.encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        rows = safetensors.load(stored)
        record = json.loads(rows.pop("record").tobytes())
        shift = [ShiftPoint(**point | {"quality": Quality(**point["quality"])}) for point in record["shift"]]
        return cls(record["figures"], shift, rows)

    def terms(self, figure: str) -> list[Terms]:
        rows = self.rows
        if figure.startswith("auroc:"):
            tested, *others = auroc_terms(rows["score"], rows[f"score:{figure.removeprefix('auroc:')}"])
        elif figure.startswith("ece"):
            tested, others = ece_terms(rows[figure.replace("ece", "confidence")], rows["correct"]), []
        else:
            tested, others = mean_terms(rows["correct" if figure == "accuracy" else figure]), []
        return [by_unit(tested, rows["units"]), *others]


Trials = Mapping[str, Sequence[Trial]]  # by method, then by seed; the first method is the reference


def compare_with_reference(trials: Trials, ood: Sequence[str]) -> dict[str, dict[str, PairedTest]]:
    reference, *others = trials
    tests: dict[tuple[str, str], PairedTest] = {}
    for figure in ["accuracy", "nll", "ece", "ece_scaled", *(f"auroc:{name}" for name in ood)]:
        drawn = {name: resample([trial.terms(figure) for trial in trials[name]]) for name in trials}
        tests |= {(name, figure): paired_test(drawn[name], drawn[reference]) for name in others}

    by_rows = holm([test.p for test in tests.values()])
    by_seeds = holm([1.0 if test.p_seeds is None else test.p_seeds for test in tests.values()])
    corrected: dict[str, dict[str, PairedTest]] = {name: {} for name in trials}
    for ((name, figure), test), p, p_seeds in zip(tests.items(), by_rows, by_seeds, strict=True):
        corrected[name][figure] = replace(test, p=p, p_seeds=None if test.p_seeds is None else p_seeds)
    return corrected


def validation_nll(seeds: Sequence[Trial]) -> float:
    return float(np.mean([trial.rows["validation_nll"].mean() for trial in seeds]))


def best_on_validation(trials: Trials) -> tuple[str, list[str]]:
    """The method with the lowest validation NLL, and the others that are not significantly worse."""
    best = min(trials, key=lambda name: validation_nll(trials[name]))
    # Seeds hold out different units. Spreading each over all of them lets one unit count as one.
    every_unit = np.unique(np.concatenate([trial.rows["validation_units"] for trial in trials[best]]))

    def drawn(name: str) -> Floats:
        seeds = [trial.rows for trial in trials[name]]
        return resample(
            [[by_unit(mean_terms(rows["validation_nll"]), rows["validation_units"], every_unit)] for rows in seeds]
        )

    others, of_best = [name for name in trials if name != best], drawn(best)
    p_values = holm([paired_test(drawn(name), of_best).p for name in others])
    return best, [name for name, p in zip(others, p_values, strict=True) if p >= SIGNIFICANCE]


def mean_shift(seeds: Sequence[Trial]) -> list[ShiftPoint]:
    points = []
    for alike in zip(*(trial.shift for trial in seeds), strict=True):
        figures: dict[str, Any] = {
            name: float(np.mean([getattr(point.quality, name) for point in alike])) for name in vars(alike[0].quality)
        }
        points.append(replace(alike[0], quality=Quality(**figures | {"rows": alike[0].quality.rows})))
    return points
