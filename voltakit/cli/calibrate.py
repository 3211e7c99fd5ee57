from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import voltakit
from voltakit.cli import options
from voltakit.cli.messages import suggest
from voltakit.errors import VoltakitError
from voltakit.wording import listing

if TYPE_CHECKING:
    from voltakit.workflows.calibrate import CalibrateResult

NAMED_CROPS = {"none": None, "centre": 1.0, "auto": "auto"}
NORMALISATION = "of pixels from 0 to 1: one number or three, as in 0.5,0.5,0.5. Default: found by trial."


def calibrate(
    model: Annotated[
        Path, Argument(help="Your ONNX classifier of images or table rows, or a voltakit ONNX file to fit again.")
    ],
    data: Annotated[str, Argument(help="Labelled data that the model was not trained on.")],
    out: Annotated[Path, Option(help="The file to write.")],
    classes: Annotated[
        str | None, Option(help="Its classes in order: a file, or a,b,c. Default: the model's, or the data's sorted.")
    ] = None,
    mean: Annotated[str | None, Option(help=f"The mean {NORMALISATION}")] = None,
    std: Annotated[str | None, Option(help=f"The deviation {NORMALISATION}")] = None,
    size: Annotated[str | None, Option(help="224 or HxW, where the graph leaves it open.")] = None,
    crop: Annotated[
        str, Option(help="The share of the central square to keep, such as 224/256; none resizes the whole image.")
    ] = "auto",
    interpolation: Annotated[Literal["bilinear", "bicubic"], Option(help="How images are resized.")] = "bilinear",
    bgr: Annotated[
        bool | None, Option("--bgr/--rgb", help="Whether the model takes blue first. Default: found by trial.")
    ] = None,
    output: Annotated[str | None, Option(help="The output with the class scores, if it has several.")] = None,
    label: options.Label = None,
    group: options.Group = None,
    ignore: Annotated[list[str] | None, Option(help="A column that the model does not take. May be repeated.")] = None,
    use: Annotated[list[str] | None, Option(help="Repeat it to name all the model's columns, in its order.")] = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    header: options.Header = True,
    keep: Annotated[float | None, Option(help=f"{options.KEEP} Default: the file's, or 0.95.")] = None,
    coverage: Annotated[float | None, Option(help=f"{options.COVERAGE} Default: the file's, or 0.9.")] = None,
    per_class: Annotated[bool | None, Option(help=options.PER_CLASS)] = None,
    max_error: Annotated[float | None, Option(help=f"{options.MAX_ERROR} Default: the file's, or 0.05.")] = None,
    cost: options.Cost = None,
    seed: Annotated[int, Option(help="Decides the splits.")] = 0,
) -> None:
    """Calibrate a model that you already have, or a voltakit file again on new data."""
    arguments: dict[str, Any] = dict(locals())
    try:
        for name, text in {"mean": mean, "std": std}.items():
            arguments[name] = None if text is None else [_number(part) for part in text.split(",")]
        arguments["crop"] = NAMED_CROPS[crop.lower()] if crop.lower() in NAMED_CROPS else _number(crop)
        if size is not None:
            arguments["size"] = tuple(map(int, size.lower().split("x"))) if "x" in size.lower() else int(size)
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        raise VoltakitError(
            "An option is not a number. Write them as in --mean 0.5,0.5,0.5 --std 1/255 --crop 0.875 --size 224x192."
        ) from error
    result = voltakit.calibrate(**arguments)
    from voltakit.report.terminal import print_table

    title = f"On {result.after.rows:,} rows that were not fitted on"
    print_table(["", "Before", "After", "Aim"], _figures(result), title)
    title = f"Wrote {result.path} ({result.size_bytes / 1e6:.1f} MB, {result.metadata.precision})"
    print_table(None, _facts(result), title)
    suggest("bench", result.path)


def _number(text: str) -> float:
    top, _, bottom = text.partition("/")
    return float(Fraction(top) / Fraction(bottom or 1))


def _figures(result: "CalibrateResult") -> Iterator[list[str]]:
    asked = result.metadata.calibration
    for title, name, form, aim in [
        ("Accuracy", "accuracy", ".1%", "" if result.metadata.costs else "unchanged"),
        ("ECE", "ece", ".3f", f"a perfect model: {result.after.ece_floor:.3f}, up to {result.after.ece_floor_p95:.3f}"),
        ("NLL", "nll", ".3f", ""),
        ("Coverage", "coverage", ".1%", f"at least {asked['coverage'] * 100:g}%"),
        ("Set size", "set_size", ".2f", ""),
        ("False unknowns", "false_unknown", ".1%", f"at most {(1 - asked['keep']) * 100:g}%"),
        ("Accepted", "accepted", ".1%", ""),
        ("Wrong among them", "accepted_error", ".1%", f"at most {asked['max_error'] * 100:g}%"),
        *[("Cost of a row", "cost", ".3f", "")] * bool(result.metadata.costs),
    ]:
        yield [title, *(format(getattr(figures, name), form) for figures in (result.before, result.after)), aim]


def _facts(result: "CalibrateResult") -> Iterator[list[str]]:
    from voltakit.report.tables import describe_acceptance

    metadata, rows = result.metadata, result.rows
    if not result.refitted and (about := metadata.backbone):
        taken_off = "" if about["ending"] in ("logits", "probabilities") else ", which was taken off"
        yield ["Your model", f"ends in {about['ending']}{taken_off}"]
        if about["licence"] != "unknown":
            yield ["Licence", listing([about["licence"]])]
        yield ["Before", "its probabilities at face value, with no unknown"]
        layer = f"the layer before the classifier ({about['embedding']:,} features), and the logits"
        score = layer if about["embedding"] else "the logits, as no layer before the classifier shows"
        yield ["Unknown score", "the row's distance from the calibration rows" if metadata.columns else score]
    if metadata.calibration["guarantee"] == "exact":
        uses = [f"{rows[use]:,} rows for the {use}" for use in ("distance", "temperature", "thresholds") if rows[use]]
        yield ["Fitted on", ", ".join(uses)]
    else:
        yield ["Fitted on", f"{rows['thresholds']:,} rows, too few to split, so the guarantees are approximate"]
    yield ["Temperature", f"{metadata.temperature:.3f}"]
    yield ["Unknown above", f"{metadata.thresholds['unknown']:.4g}"]
    yield ["Accepts", describe_acceptance(metadata)]
    yield [
        "Likeliest classes" if metadata.costs else "Labels",
        f"the same as the given model's on all {result.labels_checked:,} rows compared",
    ]
