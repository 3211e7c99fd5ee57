"""`bench`: measuring exported files on their own outputs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.arguments import as_list
from voltakit.errors import UnsuitableFileError, VoltakitError
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.metrics import detection, quality
from voltakit.evaluation.names import short_names
from voltakit.evaluation.requirements import parse_requirement
from voltakit.evaluation.results import BenchResult, Measurement, Scored, ShiftPoint, UnmetRequirementsError
from voltakit.evaluation.rows import HELD_OUT, OTHER_CLASSES, BenchData, choose_data
from voltakit.evaluation.shift import shifted_sets
from voltakit.evaluation.timing import time_in_new_process
from voltakit.progress import progress_bar
from voltakit.run.folder import Run, find_origin, find_run
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.predictor import TABLE_BATCH, Model
from voltakit.runtime.providers import resolve_provider
from voltakit.runtime.threads import usable_cores
from voltakit.targets.registry import format_of, open_model

logger = logging.getLogger(__name__)

IMAGE_BATCH = 32  # for throughput
MOST_DEFAULT_BATCH_BYTES = 64_000_000


@dataclass(frozen=True)
class Settings:
    data: str | Path | None
    label: str | None
    ood: Sequence[str | Path]
    shift: str | Path | None
    shift_rows: int
    batch_sizes: Sequence[int]
    threads: Sequence[int]
    seconds: float


def bench(
    models: str | Path | Sequence[str | Path] = (),
    *,
    data: str | Path | None = None,
    label: str | None = None,
    ood: str | Path | Sequence[str | Path] = (),
    shift: str | Path | None = None,
    shift_rows: int = 200,
    providers: str | Sequence[str] = "cpu",
    batch_sizes: Sequence[int] = (),
    threads: Sequence[int] = (),
    seconds: float = 2.0,
    require: str | Sequence[str] = (),
    report: str | Path | None = None,
    examples: bool = False,
) -> BenchResult:
    """Measure each file on each provider. `seconds` is how long each timing runs.

    A run folder stands for its exports, and no model for those of the newest run. `data` defaults to the
    test rows of the run that a file came from. `report` names an HTML page to write, and `examples` puts the
    most confident mistakes on it. If a file misses a requirement such as `ece<=0.02`, the page is still
    written, and UnmetRequirementsError is raised with the figures as its `result`.
    """
    if min([*batch_sizes, *threads, 1]) < 1 or not 0 < seconds <= 600:
        raise VoltakitError("Batch sizes and threads must be at least 1, and the seconds above 0 and up to 600.")
    settings = Settings(data, label, as_list(ood), shift, shift_rows, batch_sizes, threads or [usable_cores()], seconds)
    ood_sets = [*short_names(settings.ood), HELD_OUT, OTHER_CLASSES]
    requirements = [parse_requirement(text, ood_sets) for text in as_list(require)]
    if report is not None:
        # Only here, as matplotlib is slow to load and a small device goes without it.
        from voltakit.report.bench_page import write_bench_report
        from voltakit.report.page import check_report_path

        check_report_path(report)
    elif examples:
        raise VoltakitError("--examples adds pictures to a report. Pass --report FILE.html too.")
    named: Sequence[str | Path | None] = as_list(models) or [None]
    files = [file for model in named for file in _files_of(model)]
    wanted = [provider.lower() for provider in as_list(providers)]
    if any(format_of(path) == "onnx" for path, _ in files):
        for provider in wanted:
            resolve_provider(provider)  # before any long work
    measurements = []
    for (path, run), provider in product(files, wanted):
        try:
            measurements.append(_measure(path, run, provider, settings))
        except UnsuitableFileError as error:
            # A file that the user named, or set a gate on, must be measured; another export of a run need not.
            if run is None or requirements:
                raise
            logger.warning("Skipped %s on %s: %s", path, provider, error)
    if not measurements:
        raise VoltakitError("None of the run's exports could be measured. Export it again, or change --provider.")
    checks = [requirement.check(measurement) for measurement in measurements for requirement in requirements]
    result = BenchResult(measurements, describe_machine(wanted), checks)
    if report is not None:
        write_bench_report(result, report, examples=examples)
    if not all(check.passed for check in checks):
        raise UnmetRequirementsError(result)
    return result


def _files_of(model: str | Path | None) -> list[tuple[Path, Run | None]]:
    if model is not None and not Path(model).is_dir():
        return [(Path(model), None)]
    run = find_run(model)
    if not run.exports():
        raise VoltakitError(f"The run {run.folder} has no exports yet. Run: voltakit export --format onnx")
    return [(path, run) for path in run.exports()]


def _measure(path: Path, run: Run | None, provider: str, settings: Settings) -> Measurement:
    model = open_model(path, provider, for_many=True)
    metadata = model.metadata
    if run is not None and run.record.id != metadata.run_id:
        raise UnsuitableFileError(f"{path} has been replaced by a model of another run.")
    run = run or find_origin(path, metadata.run_id)
    data = choose_data(metadata, run, settings.data, settings.label, settings.ood)
    _check_shift(data, metadata, settings)

    scored, agreement, shift = None, None, []
    if data is not None:
        answered, outputs = model.answer_all(data.inputs, f"Running {path.name}")
        unfamiliar = {name: model.answer_all(inputs, name)[1] for name, inputs in data.unfamiliar.items()}
        scored = Scored(data.inputs.take(answered), data.labels[answered], outputs, unfamiliar)
        if (known := data.trained_labels[answered] >= 0).any():
            agreement = float((outputs.label == data.trained_labels[answered])[known].mean())
        shift = _measure_shift(model, scored, settings)
    del model  # an idle session would disturb the timings

    example = _example(metadata, scored)
    sizes = _batch_sizes(metadata, example, settings.batch_sizes)
    with progress_bar(f"Timing {path.name}"):
        speeds = [
            time_in_new_process(path, provider, threads, np.repeat(example, size, 0), settings.seconds)
            for threads in settings.threads
            for size in sizes
        ]
    return Measurement(
        model=str(path),
        format=format_of(path),
        provider=provider,
        metadata=metadata,
        size_mb=path.stat().st_size / 1e6,
        data=None if data is None else data.name,
        quality=None if scored is None else quality(scored.outputs, scored.labels),
        agreement=agreement,
        ood={} if scored is None else {n: detection(scored.outputs, o) for n, o in scored.unfamiliar.items()},
        input_shape=example.shape[1:],
        speeds=speeds,
        shift=shift,
        scored=scored,
    )


def _check_shift(data: BenchData | None, metadata: Metadata, settings: Settings) -> None:
    if settings.shift is not None:
        if data is None:
            raise VoltakitError("--shift needs clean, labelled input to compare with. Pass that with --data.")
        shifted_sets(settings.shift, data.inputs, data.labels, metadata.classes, settings.shift_rows)


def _measure_shift(model: Model, clean: Scored, settings: Settings) -> list[ShiftPoint]:
    if settings.shift is None:
        return []
    points = []
    for shifted in shifted_sets(
        settings.shift, clean.inputs, clean.labels, model.metadata.classes, settings.shift_rows
    ):
        answered, outputs = model.answer_all(shifted.inputs, f"Shift: {shifted.kind} {shifted.severity}")
        measured = quality(outputs, shifted.labels[answered])
        points.append(ShiftPoint(shifted.kind, shifted.severity, shifted.generated, measured))
    return points


def _batch_sizes(metadata: Metadata, example: NDArray[Any], asked: Sequence[int]) -> list[int]:
    if fixed := metadata.fixed_shape:
        if set(asked) - {fixed[0]}:
            logger.warning("This file takes batches of %d only, so no other size is timed.", fixed[0])
        return [fixed[0]]
    full = TABLE_BATCH if metadata.columns else min(IMAGE_BATCH, max(1, MOST_DEFAULT_BATCH_BYTES // example.nbytes))
    return list(dict.fromkeys([1, *(asked or [full])]))


def _example(metadata: Metadata, scored: Scored | None) -> NDArray[Any]:
    """One input to time: the first of the data, or a blank one where there is none or the file fixes its size."""
    if fixed := metadata.fixed_shape:
        return np.zeros((1, *fixed[1:]), np.uint8)
    if scored is None:
        return (
            np.zeros((1, len(metadata.columns)), np.float32)
            if metadata.columns
            else np.zeros((1, 375, 500, 3), np.uint8)
        )
    return scored.inputs.example()
