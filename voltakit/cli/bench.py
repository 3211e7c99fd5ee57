import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import voltakit
from voltakit.cli import options
from voltakit.cli.messages import suggest


def bench(
    models: Annotated[
        list[Path] | None, Argument(help="Exported files or runs. Default: the newest run's exports.")
    ] = None,
    data: Annotated[str | None, Option(help="Labelled data. Default: the run's test rows.")] = None,
    label: options.Label = None,
    ignore: options.Ignore = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    header: options.Header = True,
    ood: options.Ood = None,
    shift: options.Shift = None,
    shift_rows: options.ShiftRows = 200,
    provider: Annotated[
        list[str] | None, Option(help="cpu (the default), cuda or any installed provider. May be repeated.")
    ] = None,
    batch_size: Annotated[list[int] | None, Option(help="To time besides batch 1. May be repeated.")] = None,
    threads: Annotated[list[int] | None, Option(help="Default: all cores. May be repeated.")] = None,
    seconds: Annotated[float, Option(help="How long each timing runs.")] = 2.0,
    require: Annotated[
        list[str] | None, Option(help="Fail unless a figure meets a limit, such as 'ece<=0.02'. May be repeated.")
    ] = None,
    report: Annotated[Path | None, Option(help="Also write one HTML page that works offline.")] = None,
    examples: Annotated[
        bool, Option("--examples", help="Show the most confident mistakes, with their pictures, in the report.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure calibration, OOD detection and speed of exported files."""
    from voltakit.evaluation.results import BenchResult, UnmetRequirementsError
    from voltakit.report.tables import print_bench

    def show(result: BenchResult) -> None:
        if as_json:
            print(json.dumps(result.to_dict(), indent=2))
        else:
            print_bench(result)

    try:
        result = voltakit.bench(
            models or (),
            data=data,
            label=label,
            ignore=ignore,
            images=images,
            encoding=encoding,
            header=header,
            ood=ood or (),
            shift=shift,
            shift_rows=shift_rows,
            providers=provider or "cpu",
            batch_sizes=batch_size or (),
            threads=threads or (),
            seconds=seconds,
            require=require or (),
            report=report,
            examples=examples,
        )
    except UnmetRequirementsError as unmet:
        show(unmet.result)
        raise
    show(result)
    first = result.measurements[0]
    suggest("predict", first.model, "rows.csv" if first.metadata.columns else "photo.jpg")
