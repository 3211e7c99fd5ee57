"""`bench`: measuring exported files on their own outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.data.dataset import Rows
from voltakit.errors import VoltakitError
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.metrics import detection, quality
from voltakit.evaluation.results import BenchResult, Evidence, Measurement
from voltakit.progress import progress_bar
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.providers import resolve_provider
from voltakit.runtime.threads import usable_cores
from voltakit.workflows.arguments import as_list
from voltakit.workflows.bench_data import choose_data
from voltakit.workflows.models import format_of, open_model
from voltakit.workflows.probe import probe
from voltakit.workflows.runs import Run, find_origin, find_run

IMAGE_BATCH, TABLE_BATCH = 32, 1024  # for throughput
MOST_DEFAULT_BATCH_BYTES = 64_000_000


@dataclass(frozen=True)
class Settings:
    data: str | Path | None
    label: str | None
    ood: Sequence[str | Path]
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
) -> BenchResult:
    """Measure each file on each provider. `seconds` is how long each timing runs.

    A run folder stands for its exports, and no model for those of the newest run. `data` defaults to the
    test rows of the run that a file came from.
    """
    if min([*batch_sizes, *threads, 1]) < 1 or not 0 < seconds <= 600:
        raise VoltakitError("Batch sizes and threads must be at least 1, and the seconds above 0 and up to 600.")
    settings = Settings(data, label, as_list(ood), batch_sizes, threads or [usable_cores()], seconds)
    named: Sequence[str | Path | None] = as_list(models) or [None]
    files = [file for model in named for file in _files_of(model)]
    wanted = [provider.lower() for provider in as_list(providers)]
    if any(format_of(path) == "onnx" for path, _ in files):
        for provider in wanted:
            resolve_provider(provider)  # before any long work
    measurements = [_measure(path, run, provider, settings) for path, run in files for provider in wanted]
    return BenchResult(measurements, describe_machine(wanted))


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
    if run is None or run.record.id != metadata.run_id:
        run = find_origin(path, metadata.run_id)
    data = choose_data(metadata, run, settings.data, settings.label, settings.ood)

    evidence, agreement = None, None
    if data is not None:
        answered, outputs = model.answer_all(data.inputs, f"Running {path.name}")
        unfamiliar = {name: model.answer_all(inputs, name)[1] for name, inputs in data.unfamiliar.items()}
        evidence = Evidence(data.inputs.take(answered), data.labels[answered], outputs, unfamiliar)
        if (known := data.trained_labels[answered] >= 0).any():
            agreement = float((outputs.label == data.trained_labels[answered])[known].mean())
    del model  # an idle session would disturb the timings

    example = _example(metadata, evidence)
    full = TABLE_BATCH if metadata.columns else min(IMAGE_BATCH, max(1, MOST_DEFAULT_BATCH_BYTES // example.nbytes))
    with progress_bar(f"Timing {path.name}"):
        speeds = [
            probe(path, provider, threads, np.repeat(example, size, 0), settings.seconds)
            for threads in settings.threads
            for size in dict.fromkeys([1, *(settings.batch_sizes or [full])])
        ]
    return Measurement(
        model=str(path),
        format=format_of(path),
        provider=provider,
        metadata=metadata,
        size_mb=path.stat().st_size / 1e6,
        data=None if data is None else data.name,
        quality=None if evidence is None else quality(evidence.outputs, evidence.labels),
        agreement=agreement,
        ood={} if evidence is None else {n: detection(evidence.outputs, o) for n, o in evidence.unfamiliar.items()},
        input_shape=example.shape[1:],
        speeds=speeds,
        evidence=evidence,
    )


def _example(metadata: Metadata, evidence: Evidence | None) -> NDArray[Any]:
    """One input to time: the first of the data, or else a blank one."""
    if evidence is None:
        return (
            np.zeros((1, len(metadata.columns)), np.float32)
            if metadata.columns
            else np.zeros((1, 375, 500, 3), np.uint8)
        )
    return evidence.inputs.values[:1] if isinstance(evidence.inputs, Rows) else evidence.inputs.read(0)[None]
