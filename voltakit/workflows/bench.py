"""`bench`: measuring exported files on their own outputs."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from voltakit.arguments import as_list, user_path
from voltakit.data.load import Source
from voltakit.data.reading import Reading
from voltakit.errors import UnsuitableFileError, VoltakitError
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.measuring import Settings, answer, measure_together
from voltakit.evaluation.names import measurement_names, source_names
from voltakit.evaluation.requirements import parse_requirement
from voltakit.evaluation.results import BenchResult, UnmetRequirementsError
from voltakit.evaluation.rows import HELD_OUT, OTHER_CLASSES
from voltakit.run.folder import Run, find_run
from voltakit.runtime.threads import usable_cores
from voltakit.targets.registry import target_of_file

logger = logging.getLogger(__name__)


def bench(
    models: str | Path | Sequence[str | Path] = (),
    *,
    data: Source | None = None,
    label: str | None = None,
    ignore: str | Sequence[str] | None = None,
    images: str | Path | None = None,
    encoding: str | None = None,
    header: bool = True,
    ood: Source | Sequence[Source] = (),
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
    reading = Reading.of(images, encoding, header, ignore)
    settings = Settings(
        data, label, reading, as_list(ood), shift, shift_rows, batch_sizes, threads or [usable_cores()], seconds
    )
    ood_sets = [*source_names(settings.ood), HELD_OUT, OTHER_CLASSES]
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
    for (path, _), provider in product(files, wanted):
        target_of_file(path).check_usable(provider)

    answered = []
    for (path, run), provider in product(files, wanted):
        try:
            answered.append(answer(path, run, provider, settings))
        except UnsuitableFileError as error:
            # A file that the user named, or set a gate on, must be measured; another export of a run need not.
            if run is None or requirements:
                raise
            logger.warning("Skipped %s on %s: %s", path, provider, error)
    if not answered:
        raise VoltakitError("None of the run's exports could be measured. Export it again, or change --provider.")
    for file, requirement in product(answered, requirements):
        requirement.check_class(file.metadata.classes)
    measurements = measure_together(answered, settings)
    for name, measurement in zip(measurement_names(measurements), measurements, strict=True):
        for note in measurement.notes():
            logger.warning("%s: %s", name, note)
    checks = [requirement.check(measurement) for measurement in measurements for requirement in requirements]
    result = BenchResult(measurements, describe_machine(wanted), checks)
    if report is not None:
        write_bench_report(result, report, examples=examples)
    if not all(check.passed for check in checks):
        raise UnmetRequirementsError(result)
    return result


def _files_of(model: str | Path | None) -> list[tuple[Path, Run | None]]:
    if model is not None and not user_path(model).is_dir():
        return [(user_path(model), None)]
    run = find_run(model)
    if not run.exports():
        raise VoltakitError(f"The run {run.folder} has no exports yet. Run: voltakit export --format onnx")
    return [(path, run) for path in run.exports()]
