"""Measuring one trained method on cached features, for `compare`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from numpy.typing import NDArray

from voltakit.arrays import Floats, Ints
from voltakit.calibration.fitting import Policy, fit_constants
from voltakit.data.splits import Role
from voltakit.evaluation.comparison import Cost
from voltakit.evaluation.metrics import detection, quality, row_nll
from voltakit.evaluation.results import ShiftPoint
from voltakit.evaluation.shift import ShiftedSet
from voltakit.evaluation.timing import time_in_new_process
from voltakit.evaluation.trials import Trial
from voltakit.model.backbones import Backbone
from voltakit.model.classifier import Classifier
from voltakit.model.decision import Decision
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.threads import usable_cores
from voltakit.storage.spool import Stored, take_rows
from voltakit.targets.onnx.backbone import backbone_graph
from voltakit.targets.onnx.lowering import write_onnx
from voltakit.training.heads import Heads, Problem

TIMING_SECONDS = 0.5


@dataclass(frozen=True)
class Challenges:
    """The features of what a method is measured on besides the test rows."""

    unfamiliar: dict[str, Stored]
    shifted: Sequence[tuple[ShiftedSet, Floats, Ints]]  # with each set's features and labels


def measure_trial(heads: Heads, policy: Policy, problem: Problem, challenges: Challenges) -> Trial:
    held_out, decision = heads.validate(problem), Decision(policy)
    constants = fit_constants(held_out, policy, decision.decide)

    def answer(features: Stored) -> Outputs:
        return decision.decide(heads.shipped.read(features), constants)[0]

    tested = problem.split.rows(Role.TEST)
    readout, labels = heads.shipped.read(take_rows(problem.features, tested)), problem.labels[tested]
    outputs = decision.decide(readout, constants)[0]
    figures = asdict(quality(outputs, labels))
    del figures["rows"]
    rows: dict[str, NDArray[Any]] = {
        "correct": outputs.label == labels,
        "nll": row_nll(outputs, labels),
        "confidence": outputs.confidence,
        "score": outputs.ood_score,
    }
    for name, calibrator in (("raw", "none"), ("scaled", "scalar")):
        refitted = fit_constants(held_out, policy.with_changes(calibrator=calibrator), decision.decide)
        variant = decision.decide(readout, refitted)[0]
        measured = quality(variant, labels)
        figures |= {f"{figure}_{name}": getattr(measured, figure) for figure in ("ece", "nll", "brier")}
        rows[f"confidence_{name}"] = variant.confidence
    for name, features in challenges.unfamiliar.items():
        unfamiliar = answer(features)
        found = asdict(detection(outputs, unfamiliar))
        figures |= {f"{figure}:{name}": value for figure, value in found.items() if figure != "rows"}
        rows[f"score:{name}"] = unfamiliar.ood_score

    validated = decision.decide(held_out.readout.take(held_out.calibrates), constants)[0]
    rows["validation_nll"] = row_nll(validated, held_out.labels[held_out.calibrates])
    rows["validation_rows"] = problem.split.held_out()[held_out.calibrates]
    shift = [
        ShiftPoint(shifted.kind, shifted.severity, shifted.generated, quality(answer(features), truth))
        for shifted, features, truth in challenges.shifted
    ]
    return Trial(figures, shift, rows)


def measure_cost(
    heads: Heads, policy: Policy, problem: Problem, backbone: Backbone | None, example: NDArray[Any]
) -> Cost:
    """Export the method to a file that is thrown away, and time it on one real input."""
    constants = fit_constants(heads.validate(problem), policy, Decision(policy).decide)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        graph = None if backbone is None else backbone_graph(backbone)
        classifier = Classifier(backbone, heads.shipped, policy, constants)
        write_onnx(classifier, graph, torch.from_numpy(problem.features[:2]), Metadata.blank(problem.columns), path)
        speed = time_in_new_process(path, "cpu", usable_cores(), example, TIMING_SECONDS)
        figures = {name: value for name, value in vars(speed).items() if name in Cost.__annotations__}
        return Cost(size_mb=path.stat().st_size / 1e6, **figures)
