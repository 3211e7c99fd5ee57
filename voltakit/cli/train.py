from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import voltakit
from voltakit.cli import options
from voltakit.cli.messages import say, suggest

POOR_ACCURACY = 0.9


def train(
    data: options.Data = "digits",
    test: options.Test = None,
    label: options.Label = None,
    ignore: options.Ignore = None,
    use: options.Use = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    header: options.Header = True,
    method: Annotated[str, Option(help="volta, or a baseline: see docs/methods.md.")] = "volta",
    backbone: Annotated[str | None, Option(help=f"{options.BACKBONE} Default: balanced.")] = None,
    weights: options.Weights = None,
    crop: options.Crop = "none",
    budget_ms: Annotated[
        float | None, Option(help="Choose the most accurate backbone, size and precision that answer in this time.")
    ] = None,
    tune: Annotated[bool, Option("--tune", help="Train the backbone on your photos too, if that helps.")] = False,
    teacher: Annotated[
        str | None, Option(help="A backbone that --tune may learn from, or none. Default: balanced.")
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Passes of --tune over the photos. Default: 8 to 40, by their number.")
    ] = None,
    unlabelled: Annotated[str | None, Option(help="More photos of the same kind, for the teacher to teach on.")] = None,
    group: options.Group = None,
    keep: Annotated[float, Option(help=options.KEEP)] = 0.95,
    coverage: Annotated[float, Option(help=options.COVERAGE)] = 0.9,
    per_class: Annotated[bool, Option(help=options.PER_CLASS)] = True,
    max_error: Annotated[float, Option(help=options.MAX_ERROR)] = 0.05,
    cost: options.Cost = None,
    unknown: options.Unknown = None,
    calibrator: Annotated[
        Literal["none", "scalar", "adaptive"] | None, Option(help="The temperature. Default: the method's.")
    ] = None,
    score: Annotated[
        Literal["joined", "own", "top-probability"] | None,
        Option(help="The OOD score. Default: the method's."),
    ] = None,
    set_score: Annotated[
        Literal["lac", "aps", "raps"] | None, Option(help="The conformal score. Default: the method's.")
    ] = None,
    seed: Annotated[int, Option(help="Decides the splits and the training.")] = 0,
    device: options.Device = "auto",
    out: Annotated[Path | None, Option(help="A new folder for the run. Default: one under runs/.")] = None,
) -> None:
    """Train and calibrate a classifier on photos or a table."""
    result = voltakit.train(**locals())
    from voltakit.report.tables import describe_automatic, describe_catch, print_quality
    from voltakit.report.terminal import print_table

    if search := result.search:
        tried = [
            [each.backbone, each.precision, f"{each.ms:.2f}"]
            + (["", ""] if each.accuracy is None else [f"{each.accuracy:.1%}", f"{each.rows:,}"])
            + ["chosen" * (each == search.chosen)]
            for each in search.candidates
        ]
        height, width, _ = search.input_shape
        title = f"Within {search.budget_ms:g} ms on {search.provider}, for {height} x {width} pixels"
        print_table(["Backbone", "Precision", "ms", "Probe accuracy", "Rows", ""], tried, title)
    rows, tuning = result.rows, result.tuning
    if tuning:
        say(
            f"On {tuning.validation_rows:,} validation photos, a linear probe's accuracy went from "
            f"{tuning.frozen_accuracy:.1%} to {tuning.tuned_accuracy:.1%}. "
            + (
                "The tuned backbone is kept."
                if tuning.kept
                else "Its NLL did not fall, so the frozen backbone is kept."
            )
        )
    if result.folds and tuning and tuning.kept:
        say(f"Cross-fitted those photos in {result.folds} folds, so the guarantees are approximate.")
    elif result.folds:
        say(f"Cross-fitted {rows['fit']:,} rows in {result.folds} folds, so the guarantees are approximate.")
    else:
        say(f"Fitted on {rows['fit']:,} rows, tuned on {rows['tune']:,}, set thresholds on {rows['calibrate']:,}.")
    if result.test is None:
        say("The data is too small to spare any test rows. Pass --test to measure the model.")
    else:
        title = f"{result.method}, {len(result.classes)} classes, on {result.test.rows:,} test rows"
        if result.test.independent_rows < 0.9 * result.test.rows:
            title += f", worth {result.test.independent_rows:,.0f} independent ones"
        print_quality(title, result.test, result.test_classes, result.policy)
        if result.backbone and not tuning and result.test.accuracy < POOR_ACCURACY:
            say("A backbone that learns your photos may do much better. Try: --backbone fast --tune")
    print(describe_automatic(result.automatic))
    if result.catch:
        print(describe_catch(result.catch.examples, result.catch.caught, result.catch.caught_before))
    print(f"Saved the run to {result.run}")
    suggest("export", result.run, "--format", "onnx")
