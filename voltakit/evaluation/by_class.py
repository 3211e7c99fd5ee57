"""Figures for each class, which show what an average over a rare class hides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Ints
from voltakit.evaluation.metrics import aupr, sort_scores
from voltakit.runtime.outputs import Outputs


@dataclass(frozen=True)
class ClassQuality:
    rows: int
    answers: int  # rows that were given this label
    precision: float  # 0 where it was never the answer
    recall: float
    f1: float
    pr_auc: float  # the average precision of its probability, against all other classes
    coverage: float
    false_unknown: float


def quality_by_class(outputs: Outputs, labels: Ints, classes: Sequence[str]) -> dict[str, ClassQuality]:
    """Of the classes that have rows, from the lowest recall up."""
    figures = {}
    for number in np.unique(labels).tolist():
        own, said, probability = labels == number, outputs.label == number, outputs.probabilities[:, number]
        rows, answers, hits = int(own.sum()), int(said.sum()), int(said[own].sum())
        figures[classes[number]] = ClassQuality(
            rows=rows,
            answers=answers,
            precision=hits / max(answers, 1),
            recall=hits / rows,
            f1=2 * hits / (rows + answers),
            pr_auc=aupr(sort_scores(probability[~own]), sort_scores(probability[own])),
            coverage=float(outputs.prediction_set[own, number].mean()),
            false_unknown=float(outputs.is_unknown[own].mean()),
        )
    return dict(sorted(figures.items(), key=lambda entry: entry[1].recall))
