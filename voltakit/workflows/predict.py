"""`predict`: a decision for each image or table row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from voltakit.data.load import load_inputs
from voltakit.runtime.outputs import Outputs
from voltakit.workflows.arguments import as_list
from voltakit.workflows.models import open_model

Paths = str | Path | Sequence[str | Path]
FEW_INPUTS = 8  # so few are answered sooner with all cores on each


@dataclass(frozen=True)
class Prediction:
    input: str
    label: str
    confidence: float
    probabilities: dict[str, float]
    ood_score: float | None  # None where it is not finite; the input is then unknown
    is_unknown: bool
    prediction_set: list[str]


@dataclass(frozen=True)
class Failure:
    """An input that could not be read."""

    input: str
    error: str


def predict(model: str | Path, inputs: Paths, *, provider: str = "cpu") -> list[Prediction | Failure]:
    """Answer image files, folders, .npz files or tables, in the order given."""
    return list(iter_predictions(model, inputs, provider=provider))


def iter_predictions(model: str | Path, inputs: Paths, *, provider: str = "cpu") -> Iterator[Prediction | Failure]:
    """As `predict`, but yields each answer as it comes, in bounded memory."""
    paths = as_list(inputs)
    many = len(paths) > FEW_INPUTS or any(Path(path).is_dir() or Path(path).suffix == ".npz" for path in paths)
    loaded = open_model(Path(model), provider, for_many=many)
    for collection in load_inputs(paths, loaded.metadata.columns):
        for batch in loaded.stream(collection):
            answers: dict[int, Prediction | Failure] = {
                index: Failure(collection.name(index), error) for index, error in batch.errors.items()
            }
            if batch.result is not None:
                indices = batch.indices.tolist()
                names = [collection.name(index) for index in indices]
                answers.update(zip(indices, _describe(names, batch.result, loaded.metadata.classes), strict=True))
            yield from (answers[index] for index in sorted(answers))


def _describe(names: list[str], outputs: Outputs, classes: Sequence[str]) -> Iterator[Prediction]:
    columns = (array.tolist() for array in vars(outputs).values())
    for name, probabilities, label, confidence, score, unknown, members in zip(names, *columns, strict=True):
        yield Prediction(
            input=name,
            label=classes[label],
            confidence=confidence,
            probabilities=dict(zip(classes, probabilities, strict=True)),
            ood_score=score if math.isfinite(score) else None,
            is_unknown=unknown,
            prediction_set=list(compress(classes, members)),
        )
