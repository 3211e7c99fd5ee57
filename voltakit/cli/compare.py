import json
from pathlib import Path
from typing import Annotated

from typer import Option

import voltakit
from voltakit.cli import options
from voltakit.cli.messages import say, suggest


def compare(
    data: options.Data = "digits",
    test: options.Test = None,
    label: options.Label = None,
    ignore: options.Ignore = None,
    use: options.Use = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    header: options.Header = True,
    ood: options.Ood = None,
    method: Annotated[list[str] | None, Option(help="To set beside volta. May be repeated. Default: all.")] = None,
    seeds: Annotated[int, Option(help="How many times each method is trained.")] = 3,
    shift: options.Shift = None,
    shift_rows: options.ShiftRows = 200,
    backbone: options.Backbone = "balanced",
    weights: options.Weights = None,
    crop: options.Crop = "none",
    group: options.Group = None,
    keep: Annotated[float, Option(help=options.KEEP)] = 0.95,
    coverage: Annotated[float, Option(help=options.COVERAGE)] = 0.9,
    per_class: Annotated[bool, Option(help=options.PER_CLASS)] = True,
    max_error: Annotated[float, Option(help=options.MAX_ERROR)] = 0.05,
    cost: options.Cost = None,
    unknown: options.Unknown = None,
    timing: Annotated[bool, Option(help="Export each method once, for its size and latency.")] = True,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    csv: Annotated[Path | None, Option(help="Also write the figures to this CSV file.")] = None,
    report: Annotated[Path | None, Option(help="Also write one self-contained HTML page.")] = None,
) -> None:
    """Compare the methods on the same features, splits and budget, and recommend one."""
    from voltakit.data.tables.spreadsheet import check_csv_target, write_csv
    from voltakit.report.comparison_tables import print_comparison

    if csv:
        check_csv_target(csv)
    shared = {"test": test, "label": label, "backbone": backbone, "weights": weights, "crop": crop, "group": group}
    shared |= {"images": images, "encoding": encoding}
    result = voltakit.compare(
        data,
        ignore=ignore,
        use=use,
        header=header,
        ood=ood or (),
        methods=method or (),
        seeds=seeds,
        shift=shift,
        shift_rows=shift_rows,
        keep=keep,
        coverage=coverage,
        per_class=per_class,
        max_error=max_error,
        cost=cost,
        unknown=unknown,
        timing=timing,
        device=device,
        report=report,
        **shared,  # type: ignore[arg-type]
    )
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_comparison(result)
    if csv:
        write_csv(csv, *result.to_table())
    for written in filter(None, (csv, report)):
        say(f"Wrote {written}")
    given = [
        word
        for name, value in shared.items()
        if value not in (None, "balanced", "none")
        for word in (f"--{name}", value)
    ]
    given += [
        word
        for flag, names in (("--ignore", ignore), ("--use", use), ("--cost", cost), ("--unknown", unknown))
        for name in names or ()
        for word in (flag, name)
    ]
    given += ["--max-error", str(max_error)] * (max_error != 0.05) + ["--no-per-class"] * (not per_class)
    suggest("train", data, *given, *["--no-header"] * (not header), *result.recommendation.train_options)
