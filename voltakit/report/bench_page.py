"""The report of `bench`."""

import io
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from PIL import Image, ImageOps

from voltakit.data.dataset import Images
from voltakit.evaluation.by_class import ClassQuality
from voltakit.evaluation.metrics import wilson_interval
from voltakit.evaluation.names import measurement_names, short_names
from voltakit.evaluation.results import BenchResult, Measurement, Scored
from voltakit.report import plots
from voltakit.report.comparing_plots import Spread, plot_accuracy_against_latency
from voltakit.report.page import Marked, Panel, Section, Table, data_address, drawn, settings_section, write_page
from voltakit.report.shift_section import shift_sections
from voltakit.report.tables import (
    CHECK_HEADER,
    CLASS_HEADER,
    PAIRED_HEADER,
    check_rows,
    class_rows,
    describe_acceptance,
    describe_calibration,
    figure_rows,
    paired_rows,
)
from voltakit.report.verdict import judge
from voltakit.runtime.metadata import Metadata

EXAMPLES, THUMBNAIL_SIDE = 12, 224
NOTES = {
    "Reliability": "Dots in the grey band are as near the ideal as chance allows. Below it, confidence is too high.",
    "Familiar or not": "Input that scores past the line is called unknown. The less overlap, the better.",
    "Catches against false alarms": "The ROC curve over all thresholds. The dot is the threshold in the file.",
    "Risk and coverage": "How errors fall when the least confident answers are left to a person.",
    "Confusion": "Which classes are taken for which. Counts, shaded by their share of the true class.",
    "By class": "Weakest first. Coverage is how often the prediction set holds the true class.",
}


def write_bench_report(result: BenchResult, path: str | Path, *, examples: bool = False) -> None:
    """The page shows no input unless `examples` asks for the most confident mistakes."""
    named = dict(zip(measurement_names(result.measurements), result.measurements, strict=True))
    first, several = result.measurements[0], len(named) > 1
    verdicts = [judge(measurement, name if several else "") for name, measurement in named.items()]
    sections = [
        *_requirements(result),
        *_rows_used(named),
        *_charts(named),
        *shift_sections({name: measurement.shift for name, measurement in named.items()}),
        *_latency(named),
        *(_mistakes(named) if examples else ()),
        Section("All figures", tables=[Table(["", *named], figure_rows(list(named.values()))), *_class_tables(named)]),
        settings_section(result.machine, _settings(named)),
    ]
    title = f"{len(named)} models side by side" if several else short_names([first.model])[0]
    about = (
        [] if several else [first.metadata.method, first.metadata.precision, f"{len(first.metadata.classes):,} classes"]
    )
    data = dict.fromkeys(f"measured on {measurement.data}" for measurement in named.values() if measurement.data)
    write_page(path, title, [*about, *data, result.machine["cpu"]], verdicts, sections)


def _requirements(result: BenchResult) -> Iterator[Section]:
    if result.checks:
        title = f"Requirements: {sum(check.passed for check in result.checks)} of {len(result.checks)} met"
        rows: list[list[str | Marked]] = [
            [*cells, Marked(outcome, "good" if check.passed else "bad")]
            for check, (*cells, outcome) in zip(result.checks, check_rows(result), strict=True)
        ]
        yield Section(title, tables=[Table(CHECK_HEADER, rows, numeric=False)])


def _rows_used(named: Mapping[str, Measurement]) -> Iterator[Section]:
    if rows := paired_rows(named):
        note = "Each file against the first, on the rows that both were scored on."
        yield Section("Row by row", note, tables=[Table(PAIRED_HEADER, rows, numeric=False)])
    if notes := [[name, note] for name, measurement in named.items() for note in measurement.notes()]:
        yield Section("Which rows count", tables=[Table(["File", ""], notes, numeric=False)])


def _charts(named: Mapping[str, Measurement]) -> Iterator[Section]:
    """One file's charts fill a grid. With several files, each chart gets a row with the files side by side."""
    drawings = {name: _drawings(one.scored, one.metadata, one.classes) for name, one in named.items() if one.scored}
    columns = 2 if len(drawings) in (2, 4) else 3

    def panel(title: str, note: str, draw: Callable[[Axes], None] | None) -> Panel:
        if draw is None:
            return Panel(title, "Not measured. Pass unfamiliar input with --ood.", None)
        return Panel(title, note, drawn(lambda figure: draw(figure.subplots()), columns))

    if len(drawings) == 1:
        ((name, charts),) = drawings.items()
        panels = [panel(title, note, draw) for (title, note), draw in zip(NOTES.items(), charts, strict=True)]
        yield Section(name if len(named) > 1 else "", panels=panels, columns=columns)
        return
    for place, (title, note) in enumerate(NOTES.items()):
        if any(charts[place] for charts in drawings.values()):
            yield Section(title, note, [panel(name, "", charts[place]) for name, charts in drawings.items()], columns)


def _drawings(
    scored: Scored, metadata: Metadata, classes: Mapping[str, ClassQuality]
) -> list[Callable[[Axes], None] | None]:
    """In the order of NOTES."""
    outputs, labels, unfamiliar = scored.outputs, scored.labels, scored.unfamiliar
    correct, scores = outputs.label == labels, {name: other.ood_score for name, other in unfamiliar.items()}
    return [
        lambda axes: plots.plot_reliability(axes, outputs.confidence, correct),
        lambda axes: plots.plot_scores(axes, outputs.ood_score, scores, metadata.thresholds["unknown"]),
        (lambda axes: plots.plot_roc(axes, outputs, unfamiliar)) if unfamiliar else None,
        lambda axes: plots.plot_risk_coverage(axes, outputs.confidence, correct),
        lambda axes: plots.plot_confusion(axes, labels, outputs.label, metadata.classes),
        lambda axes: plots.plot_classes(axes, classes, metadata.calibration["coverage"]),
    ]


def _latency(named: Mapping[str, Measurement]) -> Iterator[Section]:
    def point(measurement: Measurement) -> tuple[Spread, Spread] | None:
        if (quality := measurement.quality) is None:
            return None
        speed, (low, high) = measurement.speeds[0], wilson_interval(quality.accuracy, quality.independent_rows)
        accuracy = Spread(quality.accuracy, abs(quality.accuracy - low), abs(high - quality.accuracy))
        return Spread(speed.p50_ms, 0, speed.p95_ms - speed.p50_ms), accuracy

    points = {name: point(measurement) for name, measurement in named.items()}
    if any(points.values()):
        note = "Up and to the left is better. Whiskers reach the 95% interval of accuracy and the p95 of latency."
        image = drawn(lambda figure: plot_accuracy_against_latency(figure.subplots(), points), 1, 2 + len(points) / 4)
        yield Section("Accuracy against latency", note, [Panel("", "", image)])


def _mistakes(named: Mapping[str, Measurement]) -> Iterator[Section]:
    for name, measurement in named.items():
        if (scored := measurement.scored) is None:
            continue
        outputs, inputs, classes = scored.outputs, scored.inputs, measurement.metadata.classes
        wrong = np.flatnonzero(outputs.label != scored.labels)
        panels, rows = [], []
        for row in wrong[np.argsort(-outputs.confidence[wrong], kind="stable")][:EXAMPLES].tolist():
            said = f"{classes[outputs.label[row]]}, {outputs.confidence[row]:.0%}"
            said += " (unknown)" if outputs.is_unknown[row] else ""
            truth, source = classes[scored.labels[row]], Path(inputs.name(row)).name
            if isinstance(inputs, Images):
                panels.append(Panel(said, f"Labelled {truth}", _thumbnail(inputs, row), source))
            else:
                rows.append([source, said, truth])
        yield Section(
            "Most confident mistakes" + (f" of {name}" if len(named) > 1 else ""),
            "Look here first for wrong labels." if len(wrong) else "It made none on this data.",
            panels,
            6,
            [Table(["Row", "Answer", "Label"], rows, numeric=False)] if rows else [],
        )


def _thumbnail(images: Images, row: int) -> str:
    """Made from pixels alone, so that no EXIF data, such as a place, travels with it."""
    saved = io.BytesIO()
    ImageOps.pad(Image.fromarray(images.read(row, THUMBNAIL_SIDE)), (THUMBNAIL_SIDE,) * 2, color="white").save(
        saved, "JPEG", quality=85
    )
    return data_address("image/jpeg", saved.getvalue())


def _class_tables(named: Mapping[str, Measurement]) -> Iterator[Table]:
    for name, measurement in named.items():
        if measurement.classes:
            yield Table(CLASS_HEADER, class_rows(measurement.classes), f"Every class, for {name}")


def _settings(named: Mapping[str, Measurement]) -> Table:
    def column(measurement: Measurement) -> dict[str, str]:
        metadata, backbone = measurement.metadata, measurement.metadata.backbone
        calibration = metadata.calibration
        return {
            "Format": f"{measurement.format}, {metadata.precision}",
            "Backbone": f"{backbone['name']}, {backbone['licence']}" if backbone else "none",
            "Temperature": f"{metadata.temperature:.4g}",
            "Unknown threshold": f"{metadata.thresholds['unknown']:.4g}, to keep {calibration['keep'] * 100:g}%",
            "Coverage aim": f"{calibration['coverage'] * 100:g}%" + " for each class" * calibration["per_class"],
            "Accepts": describe_acceptance(metadata),
            "Calibrated on": describe_calibration(calibration),
            "Timed calls": ", ".join(f"{speed.calls:,} at batch {speed.batch_size}" for speed in measurement.speeds),
        }

    columns = [column(measurement) for measurement in named.values()]
    rows = [[setting, *(values[setting] for values in columns)] for setting in columns[0]]
    return Table(["File", *named], rows, numeric=False)
