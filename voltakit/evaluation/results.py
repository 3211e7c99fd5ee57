"""What `bench` returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from statistics import fmean
from typing import Any

from voltakit.arrays import Ints
from voltakit.data.dataset import Inputs
from voltakit.errors import VoltakitError
from voltakit.evaluation.by_class import ClassQuality
from voltakit.evaluation.latency import Speed
from voltakit.evaluation.metrics import Detection, Quality
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.wording import counted

SIGNIFICANCE = 0.05
WORST_OF = {"auroc": min, "aupr": min, "fpr95": max, "caught": min}  # over the unfamiliar sets
TIMED_FIGURES = ("p50_ms", "p95_ms", "p99_ms", "first_call_ms", "peak_memory_mb")
COST_FIGURES = (*TIMED_FIGURES, "throughput", "size_mb")  # which hold whatever the rows
CLASS_FIGURES = ("precision", "recall", "f1", "pr_auc")  # the weakest class's, unless one is named
FIGURE_NAMES = (*(entry.name for entry in fields(Quality)), *CLASS_FIGURES, *WORST_OF, *COST_FIGURES, "agreement")
SHIFT_FIGURES = ("accuracy", "ece", "ece_floor", "coverage", "false_unknown")


@dataclass(frozen=True)
class Scored:
    """The rows and outputs behind a measurement's figures."""

    inputs: Inputs
    labels: Ints
    outputs: Outputs
    unfamiliar: dict[str, Outputs]


@dataclass(frozen=True)
class ShiftPoint:
    """How a model does under one kind of shift, at one severity from 1 to 5."""

    kind: str
    severity: int
    generated: bool  # by voltakit, and so not the official CIFAR-10-C
    quality: Quality  # its `false_unknown` is the share of shifted input called unknown


def by_severity(points: Iterable[ShiftPoint]) -> dict[int, dict[str, float]]:
    """Each of SHIFT_FIGURES at each severity, as the mean over the points: kinds, and any seeds."""
    groups: dict[int, list[Quality]] = {}
    for point in points:
        groups.setdefault(point.severity, []).append(point.quality)
    return {
        severity: {name: fmean(getattr(quality, name) for quality in groups[severity]) for name in SHIFT_FIGURES}
        for severity in sorted(groups)
    }


@dataclass(frozen=True)
class Paired:
    """A file against the first one, on the rows that both were scored on."""

    model: str  # the first one
    provider: str
    rows: int
    fixed: int  # rows that the first gets wrong and this one right
    broken: int
    p: float  # how often two equally good files would differ at least as much

    def finding(self) -> str:
        verdict = "may be chance" if self.p >= SIGNIFICANCE else "better" if self.fixed > self.broken else "worse"
        return f"{100 * (self.fixed - self.broken) / self.rows:+.1f} points: {verdict} (p = {self.p:.2g})"


@dataclass(frozen=True)
class Measurement:
    """One file on one provider."""

    model: str
    format: str
    provider: str
    metadata: Metadata
    size_mb: float
    input_shape: tuple[int, ...]  # of the input that was timed
    speeds: list[Speed]  # for each thread count and batch size; the first is at batch 1, or the file's fixed size
    data: str | None = None  # None, like `quality` and `scored`, where there was no labelled data
    quality: Quality | None = None
    classes: dict[str, ClassQuality] = field(default_factory=dict)  # from the lowest recall up
    agreement: float | None = None  # the share of test rows with the trained model's label, where its run is at hand
    ood: dict[str, Detection] = field(default_factory=dict)
    shift: list[ShiftPoint] = field(default_factory=list)
    scored: Scored | None = field(default=None, repr=False)
    left_out: dict[str, int] = field(default_factory=dict)  # rows of the data, by the reason
    flattered: bool = False  # it was fitted on the rows measured, as no others could be told apart
    unchecked: str | None = None  # why rows that it was fitted on may have gone unnoticed
    paired: Paired | None = None

    def notes(self) -> list[str]:
        """What a reader of the figures must know of the rows behind them."""
        notes = [f"Left out {counted(count, 'row')}: {reason}." for reason, count in self.left_out.items()]
        if self.flattered:
            return [*notes, "It was fitted on this data, so the figures flatter it and no gate on them passes."]
        return notes + [f"Could not check for rows that it was fitted on: {self.unchecked}."] * bool(self.unchecked)

    def figures(self) -> dict[str, Any]:
        """The headline figures under one flat set of names. Those of OOD detection are the worst set's."""
        alone, sets = self.speeds[0], self.ood.values()
        return (
            ({} if self.quality is None else asdict(self.quality))
            | {name: min(getattr(one, name) for one in self.classes.values()) for name in CLASS_FIGURES if self.classes}
            | {name: worst(getattr(one, name) for one in sets) for name, worst in WORST_OF.items() if sets}
            | {name: getattr(alone, name) for name in TIMED_FIGURES}
            | {"throughput": max(speed.throughput for speed in self.speeds), "size_mb": self.size_mb}
            | ({} if self.agreement is None else {"agreement": self.agreement})
        )

    def to_dict(self) -> dict[str, Any]:
        nested = asdict(replace(self, scored=None))
        about = {name: nested["metadata"][name] for name in ("method", "precision", "backbone")}
        for name in ("scored", "metadata", "quality"):
            del nested[name]
        severities = [{"severity": severity} | means for severity, means in by_severity(self.shift).items()]
        return nested | about | self.figures() | {"shift_by_severity": severities}


@dataclass(frozen=True)
class Check:
    """One requirement, tried on one measurement."""

    requirement: str
    model: str
    provider: str
    value: float | None  # None where the figure could not be measured
    passed: bool
    flattered: bool = False  # the figure comes from rows that the file was fitted on, so it cannot pass

    def finding(self) -> str:
        return (
            "not measured"
            if self.value is None
            else f"{self.value:.6g}" + ", on rows it was fitted on" * self.flattered
        )


@dataclass(frozen=True)
class BenchResult:
    measurements: list[Measurement]
    machine: dict[str, Any]
    checks: list[Check] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [measurement.to_dict() for measurement in self.measurements],
            "machine": self.machine,
            "requirements": [asdict(check) for check in self.checks],
        }


class UnmetRequirementsError(VoltakitError):
    """The files were measured, and fell short. `result` holds every figure."""

    def __init__(self, result: BenchResult) -> None:
        failed = [check for check in result.checks if not check.passed]
        named = (f"{check.requirement} ({check.finding()}) by {check.model} on {check.provider}" for check in failed)
        unmeasured = any(check.value is None for check in failed)
        cure = " Quality figures need --data, OOD figures --ood, and agreement the file's run." if unmeasured else ""
        cure += " Pass new data with --data." * any(check.flattered for check in failed)
        super().__init__(f"Not met: {'; '.join(named)}.{cure}")
        self.result = result
