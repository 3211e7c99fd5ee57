"""What `compare` returns."""

from dataclasses import asdict, dataclass, field
from statistics import fmean, stdev
from typing import Any

from voltakit.arrays import Bools, Floats
from voltakit.evaluation.results import ShiftPoint


@dataclass(frozen=True)
class PairedTest:
    """One figure of a method minus the reference's, on the same rows and seeds."""

    difference: float
    low: float  # of the 95% interval, from resampled test rows and the spread over seeds
    high: float
    p: float  # from the same, with Holm's correction over all the tests of the comparison
    p_seeds: float | None  # a paired t-test over seeds alone, corrected likewise; None with one seed


@dataclass(frozen=True)
class Cost:
    """Of the method's ONNX file, at batch 1 on the CPU."""

    size_mb: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    first_call_ms: float
    throughput: float
    peak_memory_mb: float


@dataclass(frozen=True)
class MethodResult:
    name: str
    # One value for each seed. The names are those of Quality, for the method as it ships; `ece`, `nll` and
    # `brier` again with `_raw` and `_scaled` (one temperature); and `auroc:SET`, `aupr:SET`,
    # `fpr95:SET` and `caught:SET` for each unfamiliar set.
    figures: dict[str, list[float]]
    tests: dict[str, PairedTest]  # for accuracy, nll, ece, ece_scaled and each auroc:SET; none for the reference
    validation_nll: float
    cost: Cost | None
    shift: list[ShiftPoint]  # means over the seeds
    confidence: Floats = field(repr=False)  # of each test row with the first seed, as shipped
    raw_confidence: Floats = field(repr=False)
    correct: Bools = field(repr=False)

    def mean(self, figure: str) -> float:
        return fmean(self.figures[figure])

    def deviation(self, figure: str) -> float:
        return stdev(self.figures[figure]) if len(self.figures[figure]) > 1 else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "figures": {
                name: {"mean": self.mean(name), "deviation": self.deviation(name), "seeds": values}
                for name, values in self.figures.items()
            },
            "tests": {name: asdict(test) for name, test in self.tests.items()},
            "validation_nll": self.validation_nll,
            "cost": None if self.cost is None else asdict(self.cost),
            "shift": [asdict(point) for point in self.shift],
        }


@dataclass(frozen=True)
class Recommendation:
    """Made on validation rows alone."""

    method: str
    tied: list[str]  # the others that the rows cannot tell from the best
    text: str
    train_options: list[str]  # that train it


@dataclass(frozen=True)
class Comparison:
    data: str  # its name, with no folder
    backbone: str | None
    classes: tuple[str, ...]
    test_rows: int
    seeds: int
    ood: list[str]
    methods: list[MethodResult]  # the first is the reference, VOLTA
    recommendation: Recommendation
    machine: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        methods = [method.to_dict() for method in self.methods]
        return vars(self) | {"methods": methods, "recommendation": asdict(self.recommendation)}

    def to_table(self) -> tuple[list[str], list[list[object]]]:
        """A header, and one flat row for each method."""
        rows: list[dict[str, object]] = []
        for method in self.methods:
            row: dict[str, object] = {"method": method.name, "validation_nll": method.validation_nll}
            for name in method.figures:
                row |= {name: method.mean(name), f"{name}_deviation": method.deviation(name)}
            for name, test in method.tests.items():
                row |= {f"{name}_{key}": value for key, value in asdict(test).items()}
            rows.append(row | ({} if method.cost is None else asdict(method.cost)))
        header = list(dict.fromkeys(name for row in rows for name in row))
        return header, [[row.get(name) for name in header] for row in rows]
