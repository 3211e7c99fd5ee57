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
    ood: options.Ood = None,
    shift: options.Shift = None,
    shift_rows: options.ShiftRows = 200,
    provider: Annotated[
        list[str] | None, Option(help="cpu (the default), cuda or any installed provider. May be repeated.")
    ] = None,
    batch_size: Annotated[list[int] | None, Option(help="To time besides batch 1. May be repeated.")] = None,
    threads: Annotated[list[int] | None, Option(help="Default: all cores. May be repeated.")] = None,
    seconds: Annotated[float, Option(help="How long each timing runs.")] = 2.0,
    as_json: options.AsJson = False,
) -> None:
    """Measure calibration, OOD detection and speed of exported files."""
    from voltakit.report.tables import print_bench

    result = voltakit.bench(
        models or (),
        data=data,
        label=label,
        ood=ood or (),
        shift=shift,
        shift_rows=shift_rows,
        providers=provider or "cpu",
        batch_sizes=batch_size or (),
        threads=threads or (),
        seconds=seconds,
    )
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_bench(result)
    first = result.measurements[0]
    suggest("predict", first.model, "rows.csv" if first.metadata.columns else "photo.jpg")
