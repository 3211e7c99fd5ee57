"""`predict`: a decision for each image or table row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from voltakit.arguments import as_list, user_path
from voltakit.data.load import is_collection, load_inputs
from voltakit.runtime.outputs import Outputs
from voltakit.targets.registry import open_model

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


@dataclass(frozen=True)
class Answers:
    """The outputs for some neighbouring inputs. It iterates over their Predictions."""

    inputs: list[str]
    outputs: Outputs
    classes: tuple[str, ...]

    def __iter__(self) -> Iterator[Prediction]:
        classes, columns = self.classes, (array.tolist() for array in vars(self.outputs).values())
        for name, probabilities, label, confidence, score, unknown, members in zip(self.inputs, *columns, strict=True):
            yield Prediction(
                input=name,
                label=classes[label],
                confidence=confidence,
                probabilities=dict(zip(classes, probabilities, strict=True)),
                ood_score=score if math.isfinite(score) else None,
                is_unknown=unknown,
                prediction_set=list(compress(classes, members)),
            )


def predict(model: str | Path, inputs: Paths, *, provider: str = "cpu") -> list[Prediction | Failure]:
    """Answer image files, folders, .npz files or tables, in the order given."""
    return list(iter_predictions(model, inputs, provider=provider))


def iter_predictions(model: str | Path, inputs: Paths, *, provider: str = "cpu") -> Iterator[Prediction | Failure]:
    """As `predict`, but yields each answer as it comes, in bounded memory."""
    for answers in iter_answers(model, inputs, provider=provider):
        yield from [answers] if isinstance(answers, Failure) else answers


def iter_answers(model: str | Path, inputs: Paths, *, provider: str = "cpu") -> Iterator[Answers | Failure]:
    """As `iter_predictions`, but in batches of arrays, which spares making an object for each row."""
    paths = as_list(inputs)
    many = len(paths) > FEW_INPUTS or any(is_collection(user_path(path)) for path in paths)
    loaded = open_model(user_path(model), provider, for_many=many)
    for collection in load_inputs(paths, loaded.metadata.columns):
        for batch in loaded.stream(collection):
            names, start = list(map(collection.name, batch.indices.tolist())), 0
            for failed in [*batch.errors, len(collection)]:
                end = int(batch.indices.searchsorted(failed))
                if batch.result is not None and end > start:
                    yield Answers(names[start:end], batch.result.take(slice(start, end)), loaded.metadata.classes)
                if failed in batch.errors:
                    yield Failure(collection.name(failed), batch.errors[failed])
                start = end
