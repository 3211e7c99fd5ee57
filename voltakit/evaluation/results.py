"""What `bench` returns."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from voltakit.arrays import Ints
from voltakit.data.dataset import Images, Rows
from voltakit.evaluation.latency import Speed
from voltakit.evaluation.metrics import Detection, Quality
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs


@dataclass(frozen=True)
class Evidence:
    """The rows and outputs behind a measurement's figures."""

    inputs: Images | Rows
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


@dataclass(frozen=True)
class Measurement:
    """One file on one provider."""

    model: str
    format: str
    provider: str
    metadata: Metadata
    size_mb: float
    data: str | None  # None, like `quality` and `evidence`, where there was no labelled data
    quality: Quality | None
    agreement: float | None  # the share of test rows with the trained model's label, where its run is at hand
    ood: dict[str, Detection]
    input_shape: tuple[int, ...]  # of the input that was timed
    speeds: list[Speed]  # for each thread count and batch size; the first is at batch 1
    shift: list[ShiftPoint] = field(default_factory=list)
    evidence: Evidence | None = field(default=None, repr=False)

    def figures(self) -> dict[str, Any]:
        """The headline figures under one flat set of names."""
        alone = self.speeds[0]
        return (
            ({} if self.quality is None else asdict(self.quality))
            | {name: getattr(alone, name) for name in ("p50_ms", "p95_ms", "p99_ms", "first_call_ms", "peak_memory_mb")}
            | {"throughput": max(speed.throughput for speed in self.speeds), "size_mb": self.size_mb}
            | ({} if self.agreement is None else {"agreement": self.agreement})
        )

    def to_dict(self) -> dict[str, Any]:
        nested = asdict(replace(self, evidence=None))
        about = {name: nested["metadata"][name] for name in ("method", "precision", "backbone")}
        for name in ("evidence", "metadata", "quality"):
            del nested[name]
        return nested | about | self.figures()


@dataclass(frozen=True)
class BenchResult:
    measurements: list[Measurement]
    machine: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [measurement.to_dict() for measurement in self.measurements],
            "machine": self.machine,
        }
