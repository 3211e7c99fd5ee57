from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import voltakit
from voltakit.cli import options
from voltakit.cli.messages import suggest
from voltakit.wording import listing


def export(
    run: Annotated[Path | None, Argument(help="A run folder. Default: the newest under runs/.")] = None,
    format: Annotated[Literal["onnx", "torchscript"], Option(help="The kind of file.")] = "onnx",
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        Option(help="Of the backbone. Default: fp32, or what --budget-ms chose."),
    ] = None,
    out: Annotated[Path | None, Option(help="The file to write. Default: in the run folder.")] = None,
    kit: Annotated[
        Literal["python", "cpp", "node", "web", "libtorch"] | None,
        Option(help="Also write a small working app for this runtime, beside the file."),
    ] = None,
    fixed_size: Annotated[
        str | None, Option(metavar="HxW", help="Take frames of this size only, with static shapes.")
    ] = None,
    batch: Annotated[int | None, Option(help="The batch size of a --fixed-size file. Default: 1.")] = None,
    max_drop: Annotated[float, Option(help="The most validation accuracy that a lower precision may cost.")] = 0.01,
    keep: Annotated[float | None, Option(help=f"{options.KEEP} Default: the run's.")] = None,
    coverage: Annotated[float | None, Option(help=f"{options.COVERAGE} Default: the run's.")] = None,
    per_class: Annotated[bool | None, Option(help=options.PER_CLASS)] = None,
    max_error: Annotated[float | None, Option(help=f"{options.MAX_ERROR} Default: the run's.")] = None,
    cost: options.Cost = None,
    data: Annotated[str | None, Option(help="The training data, if it has moved.")] = None,
) -> None:
    """Write a run as one calibrated, verified file."""
    result = voltakit.export(**locals())
    from voltakit.report.tables import describe_acceptance, describe_calibration
    from voltakit.report.terminal import print_table

    metadata, checked = result.metadata, result.verification
    rows = [
        ["Calibrated on", describe_calibration(metadata.calibration)],
        ["Temperature", f"{metadata.temperature:.3f}"],
        ["Unknown above", f"{metadata.thresholds['unknown']:.4g}"],
        ["Accepts", describe_acceptance(metadata)],
        [
            "Checked on" if result.cost else "Verified on",
            f"{checked.rows} inputs, against {checked.against}; "
            f"probabilities differ by at most {checked.largest_difference:.0e}",
        ],
    ]
    if lost := result.cost:
        accuracy = f"{lost.accuracy:.2%} against {lost.fp32_accuracy:.2%}; same label on {lost.agreement:.1%}"
        rows.append(["Accuracy against fp32", accuracy])
    if metadata.columns:
        named = listing([column.name for column in metadata.columns if column.categories], most=50)
        rows.append(["Your values in it", f"the categories of {named}" if named else "no categories"])
        rows.append(
            [
                "",
                "each number's rounded range and quantiles"
                if metadata.column_limits
                else "each number's exact range: train again to round it",
            ]
        )
    if result.kit_files:
        rows.append([f"The {kit} kit", f"{result.path.with_name('README.md')} says how to run it"])
    print_table(None, rows, f"Wrote {result.path} ({result.size_bytes / 1e6:.1f} MB, {metadata.precision})")
    suggest("bench", result.path)
