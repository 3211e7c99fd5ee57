"""Results of `bench` and `compare` from simulated outputs, for testing what is done with them."""

from dataclasses import asdict

import numpy as np
from scipy.special import softmax

from voltakit.data.dataset import Column, Rows
from voltakit.evaluation.by_class import quality_by_class
from voltakit.evaluation.comparison import Comparison, Cost, MethodResult, PairedTest, Recommendation
from voltakit.evaluation.latency import Speed
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.metrics import detection, quality
from voltakit.evaluation.results import Measurement, Scored, ShiftPoint
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs


def simulate(classes, rows, sharpen=1.0, distance=0.0, spread=4.0, seed=0):
    """Outputs and labels. They are calibrated unless `sharpen` scales the logits."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (rows, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    probabilities = softmax(sharpen * logits, 1).astype(np.float32)
    confidence, score = probabilities.max(1), rng.normal(distance, 1, rows).astype(np.float32)
    sets = probabilities >= np.minimum(confidence, 0.1)[:, None]
    accepted = (confidence > 0.9) & (score <= 1.64)
    return Outputs(probabilities, probabilities.argmax(1), confidence, score, score > 1.64, sets, accepted), labels


def shift_points(classes, sharpen=1.0):
    return [
        ShiftPoint(kind, severity, True, quality(*simulate(classes, 100, sharpen * severity, spread=harm / severity)))
        for kind, harm in (("noise", 4), ("missing_columns", 6))
        for severity in range(1, 6)
    ]


def measurement(classes=("a", "b", "c"), rows=500, model="/home/kim/model.onnx", ood=(), sharpen=1.0, shift=()):
    """`ood` pairs each set's name with how far its scores lie from the familiar ones."""
    outputs, labels = simulate(len(classes), rows, sharpen)
    unfamiliar = {name: simulate(len(classes), 200, distance=distance, seed=1)[0] for name, distance in ood}
    inputs = Rows(np.zeros((rows, 1), np.float32), (Column("x"),), "/home/kim/rows.csv", np.arange(rows) + 1)
    calibration = {
        "keep": 0.95,
        "coverage": 0.9,
        "per_class": False,
        "rows": 100,
        "guarantee": "exact",
        "max_error": 0.05,
    }
    return Measurement(
        model=model,
        format="onnx",
        provider="cpu",
        metadata=Metadata(
            classes=tuple(classes),
            method="volta",
            temperature=1.0,
            thresholds={"unknown": 1.64, "accept": 0.9},
            calibration=calibration,
        ),
        size_mb=1.5,
        data="rows.csv",
        quality=quality(outputs, labels),
        classes=quality_by_class(outputs, labels, classes),
        agreement=None,
        ood={name: detection(outputs, other) for name, other in unfamiliar.items()},
        input_shape=(1,),
        speeds=[Speed(1, 2, 100, 9.0, 2.0 * sharpen, 3.0 * sharpen, 4.0 * sharpen, 500.0, 80.0)],
        shift=list(shift),
        scored=Scored(inputs, labels, outputs, unfamiliar),
    )


def comparison(names, seeds=3, ood=(), timed=True, shifted=True):
    """Each method is more overconfident than the one before, and from the third on the tests say so."""

    def method(place, name):
        sharpen = 1 + place / 5
        runs = [simulate(4, 500, sharpen, seed=seed + place) for seed in range(seeds)]
        figures = [asdict(quality(*run)) for run in runs]
        for figure, (outputs, _) in zip(figures, runs, strict=True):
            figure |= {"ece_raw": 2 * figure["ece"], "ece_scaled": figure["ece"] / sharpen}
            for source in ood:
                found = detection(outputs, simulate(4, 100, distance=3, seed=place)[0])
                figure |= {f"{key}:{source}": value for key, value in asdict(found).items()}
        test = PairedTest(place / 100, -0.01, 0.2, 0.001 if place > 1 else 0.6, 0.3 if seeds > 1 else None)
        tested = ["accuracy", "nll", "ece", "ece_scaled", *(f"auroc:{source}" for source in ood)]
        outputs, labels = runs[0]
        return MethodResult(
            name=name,
            figures={key: [figure[key] for figure in figures] for key in figures[0]},
            tests=dict.fromkeys(tested, test) if place else {},
            validation_nll=0.3,
            cost=Cost(1.0, 0.02 * sharpen**3, 0.03 * sharpen**3, 2.0, 5.0, 9000.0, 80.0) if timed else None,
            shift=shift_points(4, sharpen) if shifted else [],
            confidence=outputs.confidence,
            raw_confidence=outputs.confidence**0.5,
            correct=outputs.label == labels,
        )

    advice = Recommendation(names[0], [], f"Ship {names[0]}: it has the lowest NLL.", ["--method", names[0]])
    methods = [method(place, name) for place, name in enumerate(names)]
    return Comparison("rows.csv", None, tuple("abcd"), 500, seeds, list(ood), methods, advice, describe_machine())
