"""Measuring exported files side by side: first each answers its rows, then all are scored on those they share."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Bools, Keys
from voltakit.data.load import Source
from voltakit.data.reading import Reading
from voltakit.errors import UnsuitableFileError, VoltakitError
from voltakit.evaluation.by_class import quality_by_class
from voltakit.evaluation.metrics import detection, quality, sign_test
from voltakit.evaluation.results import Measurement, Paired, Scored, ShiftPoint
from voltakit.evaluation.rows import ChosenRows, choose_rows, common_rows
from voltakit.evaluation.shift import ShiftedSet, shifted_sets
from voltakit.evaluation.timing import time_in_new_process
from voltakit.progress import progress_bar
from voltakit.run.folder import Run, find_origin
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.predictor import TABLE_BATCH
from voltakit.targets.registry import open_model, target_for

logger = logging.getLogger(__name__)

IMAGE_BATCH = 32  # for throughput
MOST_DEFAULT_BATCH_BYTES = 64_000_000


@dataclass(frozen=True)
class Settings:
    data: Source | None
    label: str | None
    reading: Reading
    ood: Sequence[Source]
    shift: str | Path | None
    shift_rows: int
    batch_sizes: Sequence[int]
    threads: Sequence[int]
    seconds: float


@dataclass(frozen=True)
class Answered:
    """One file on one provider."""

    path: Path
    provider: str
    metadata: Metadata
    rows: ChosenRows | None
    ood_outputs: dict[str, Outputs]


def answer(path: Path, run: Run | None, provider: str, settings: Settings) -> Answered:
    model = open_model(path, provider, for_many=True)
    metadata = model.metadata
    if run is not None and run.record.id != metadata.run_id:
        raise UnsuitableFileError(f"{path} has been replaced by a model of another run.")
    run = run or find_origin(path, metadata.run_id)
    rows = choose_rows(metadata, run, settings.data, settings.label, settings.ood, settings.reading)
    if rows is None and settings.shift is not None:
        raise VoltakitError("--shift needs clean, labelled input to compare with. Pass that with --data.")
    if rows is None:
        return Answered(path, provider, metadata, None, {})
    _shifted(rows, metadata, settings)  # refuses a bad one before any long work
    read, outputs = model.answer_all(rows.inputs, f"Running {path.name}")
    rows = replace(rows.keep(np.isin(np.arange(len(rows.labels)), read), "they are unreadable"), outputs=outputs)
    return Answered(
        path, provider, metadata, rows, {name: model.answer_all(each, name)[1] for name, each in rows.ood_sets.items()}
    )


def measure_together(files: Sequence[Answered], settings: Settings) -> list[Measurement]:
    chosen = {place: file.rows for place, file in enumerate(files) if file.rows is not None}
    pairs: dict[int, Paired] = {}
    if len(chosen) > 1 and (shared := common_rows(list(chosen.values()))) is None:
        logger.warning("The files have no rows in common, so their figures do not compare. Pass new data with --data.")
    elif len(chosen) > 1 and shared:
        chosen, (first, *others) = dict(zip(chosen, (rows for rows, _ in shared), strict=True)), list(chosen)
        base, *rest = (_right(rows, keys) for rows, keys in shared)
        units = shared[0][0].units[np.argsort(shared[0][1])]
        for place, right in zip(others, rest, strict=True):
            counts = len(base), int((right & ~base).sum()), int((base & ~right).sum())
            pairs[place] = Paired(
                str(files[first].path), files[first].provider, *counts, sign_test(right - 1 * base, units)
            )
    return [
        _measure(replace(file, rows=chosen.get(place)), pairs.get(place), settings) for place, file in enumerate(files)
    ]


def _right(rows: ChosenRows, keys: Keys) -> Bools:
    assert rows.outputs is not None
    right: Bools = (rows.outputs.label == rows.labels)[np.argsort(keys)]
    return right


def _measure(file: Answered, paired: Paired | None, settings: Settings) -> Measurement:
    path, provider, metadata, rows = file.path, file.provider, file.metadata, file.rows
    example = _example(metadata, rows)
    sizes = _batch_sizes(metadata, example, settings.batch_sizes)
    with progress_bar(f"Timing {path.name}"):
        speeds = [
            time_in_new_process(path, provider, threads, np.repeat(example, size, 0), settings.seconds)
            for threads in settings.threads
            for size in sizes
        ]
    size_mb = path.stat().st_size / 1e6
    timed = Measurement(str(path), target_for(path).name, provider, metadata, size_mb, example.shape[1:], speeds)
    if rows is None or (outputs := rows.outputs) is None:
        return timed
    known = rows.trained_labels >= 0
    return replace(
        timed,
        data=rows.name,
        quality=quality(outputs, rows.labels, rows.units, metadata.costs),
        classes=quality_by_class(outputs, rows.labels, metadata.classes),
        agreement=float((outputs.likeliest == rows.trained_labels)[known].mean()) if known.any() else None,
        ood={name: detection(outputs, other) for name, other in file.ood_outputs.items()},
        shift=[] if settings.shift is None else _measure_shift(file, _shifted(rows, metadata, settings)),
        scored=Scored(rows.inputs, rows.labels, outputs, file.ood_outputs),
        left_out=rows.left_out,
        flattered=rows.flattered,
        unchecked=rows.unchecked,
        paired=paired,
    )


def _shifted(rows: ChosenRows, metadata: Metadata, settings: Settings) -> Iterable[ShiftedSet]:
    if settings.shift is None:
        return []
    return shifted_sets(
        settings.shift, rows.inputs, rows.labels, metadata.classes, settings.shift_rows, metadata.cropped
    )


def _measure_shift(file: Answered, sets: Iterable[ShiftedSet]) -> list[ShiftPoint]:
    model, points = open_model(file.path, file.provider, for_many=True), []
    for shifted in sets:
        read, outputs = model.answer_all(shifted.inputs, f"Shift: {shifted.kind} {shifted.severity}")
        points.append(
            ShiftPoint(
                shifted.kind,
                shifted.severity,
                shifted.generated,
                quality(outputs, shifted.labels[read], costs=file.metadata.costs),
            )
        )
    return points


def _batch_sizes(metadata: Metadata, example: NDArray[Any], asked: Sequence[int]) -> list[int]:
    if fixed := metadata.fixed_shape:
        if set(asked) - {fixed[0]}:
            logger.warning("This file takes batches of %d only, so no other size is timed.", fixed[0])
        return [fixed[0]]
    full = TABLE_BATCH if metadata.columns else min(IMAGE_BATCH, max(1, MOST_DEFAULT_BATCH_BYTES // example.nbytes))
    return list(dict.fromkeys([1, *(asked or [full])]))


def _example(metadata: Metadata, rows: ChosenRows | None) -> NDArray[Any]:
    """One input to time: the first of the data, or a blank one where there is none or the file fixes its size."""
    if fixed := metadata.fixed_shape:
        return np.zeros((1, *fixed[1:]), np.uint8)
    if rows is None:
        return (
            np.zeros((1, len(metadata.columns)), np.float32)
            if metadata.columns
            else np.zeros((1, 375, 500, 3), np.uint8)
        )
    return rows.inputs.example()
