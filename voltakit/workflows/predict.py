"""`predict`: a decision for each image or table row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from voltakit.arguments import as_list, user_path
from voltakit.arrays import Bools, Ints
from voltakit.data.dataset import Inputs, Rows
from voltakit.data.load import Source, is_collection, load_inputs
from voltakit.data.reading import Reading
from voltakit.data.suffixes import TABLE_SUFFIXES, suffix_of
from voltakit.errors import VoltakitError
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.reasons import oddest_columns
from voltakit.targets.registry import open_model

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
    is_accepted: bool  # it may be acted on with no review
    unknown_column: str | None = None  # the column that made a table's row unknown, where one stands out
    ids: dict[str, str] = field(default_factory=dict)  # the cells of the columns that were asked for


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
    unknown_columns: list[str | None] | None = None  # for a table
    ids: dict[str, list[str]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Prediction]:
        classes, columns = self.classes, (array.tolist() for array in vars(self.outputs).values())
        for row, cells in enumerate(zip(*columns, strict=True)):
            probabilities, label, confidence, score, unknown, members, accepted = cells
            yield Prediction(
                input=self.inputs[row],
                label=classes[label],
                confidence=confidence,
                probabilities=dict(zip(classes, probabilities, strict=True)),
                ood_score=score if math.isfinite(score) else None,
                is_unknown=unknown,
                prediction_set=list(compress(classes, members)),
                is_accepted=accepted,
                unknown_column=self.unknown_columns[row] if self.unknown_columns else None,
                ids={name: column[row] for name, column in self.ids.items()},
            )


def predict(model: str | Path, inputs: Source | Sequence[Source], **options: Any) -> list[Prediction | Failure]:
    """Answer image files, folders, tables or arrays, in the order given. The options are `iter_predictions`'."""
    return list(iter_predictions(model, inputs, **options))


def iter_predictions(
    model: str | Path,
    inputs: Source | Sequence[Source],
    *,
    provider: str = "cpu",
    id: str | Sequence[str] = (),
    ignore: str | Sequence[str] | None = None,
    images: str | Path | None = None,
    encoding: str | None = None,
    header: bool = True,
) -> Iterator[Prediction | Failure]:
    """As `predict`, but yields each answer as it comes, in bounded memory. `id` names columns to copy into them."""
    for answers in iter_answers(model, inputs, provider, id, Reading.of(images, encoding, header, ignore)):
        yield from [answers] if isinstance(answers, Failure) else answers


def iter_answers(
    model: str | Path, inputs: Source | Sequence[Source], provider: str, id: str | Sequence[str], reading: Reading
) -> Iterator[Answers | Failure]:
    """As `iter_predictions`, but in batches of arrays, which spares making an object for each row."""
    sources = as_list(inputs)
    many = len(sources) > FEW_INPUTS or any(map(is_collection, sources))
    loaded = open_model(user_path(model), provider, for_many=many)
    metadata, copied = loaded.metadata, [_cells(source, as_list(id), reading) for source in sources if id]
    for place, collection in enumerate(load_inputs(sources, metadata.columns, reading)):
        for batch in loaded.stream(collection):
            start = 0
            for failed in [*batch.errors, len(collection)]:
                rows = slice(start, start := int(batch.indices.searchsorted(failed)))
                if batch.result is not None and (indices := batch.indices[rows].tolist()):
                    outputs = batch.result.take(rows)
                    ids = {name: [cells[at] for at in indices] for name, cells in copied[place].items()} if id else {}
                    reasons = _unknown_columns(metadata, collection, batch.indices[rows], outputs.is_unknown)
                    yield Answers(list(map(collection.name, indices)), outputs, metadata.classes, reasons, ids)
                if failed in batch.errors:
                    yield Failure(collection.name(failed), batch.errors[failed])


def _cells(source: Source, names: list[str], reading: Reading) -> dict[str, list[str]]:
    from voltakit.data.tables.read import read_cells

    path = user_path(source) if isinstance(source, str | Path) else None
    if isinstance(source, np.ndarray) or (path and suffix_of(path.name) not in TABLE_SUFFIXES):
        raise VoltakitError(f"--id copies the columns of a table, and {path or 'an array'} has none.")
    return read_cells(path or source, names, reading)


def _unknown_columns(metadata: Metadata, table: Inputs, rows: Ints, is_unknown: Bools) -> list[str | None] | None:
    if not isinstance(table, Rows):
        return None
    places = np.full(len(rows), -1)
    if metadata.column_limits:
        places[is_unknown] = oddest_columns(metadata.column_limits, table.values[rows[is_unknown]])
    return list(np.array([*(column.name for column in table.columns), None], object)[places])
