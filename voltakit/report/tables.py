"""The terminal tables of `train` and `bench`."""

from collections.abc import Iterator, Mapping, Sequence

from voltakit.calibration.policy import Policy
from voltakit.evaluation.by_class import ClassQuality
from voltakit.evaluation.metrics import Quality, wilson_interval
from voltakit.evaluation.names import measurement_names
from voltakit.evaluation.results import BenchResult, Measurement, ShiftPoint, by_severity
from voltakit.report.terminal import print_table
from voltakit.runtime.metadata import CalibrationFacts, Metadata
from voltakit.wording import counted, listing

CHECK_HEADER = ["Requirement", "File", "Measured", "Result"]
CLASS_HEADER = ["Class", "Inputs", "Precision", "Recall", "F1", "PR-AUC", "Coverage", "Unknown"]
MOST_CLASSES = 10
PAIRED_HEADER = ["File", "Against", "Rows", "Fixed", "Broken", "Difference in accuracy"]


def print_quality(title: str, quality: Quality, classes: Mapping[str, ClassQuality], policy: Policy) -> None:
    def share(value: float, of: float = 1) -> list[str]:
        low, high = wilson_interval(value, of * quality.independent_rows)
        return [f"{value:.1%}", f"{low:.1%} to {high:.1%}"]

    name, weakest = next(iter(classes.items()))
    floor = f"a perfect model: {quality.ece_floor:.3f}, up to {quality.ece_floor_p95:.3f}"
    rows = [
        ["Accuracy", *share(quality.accuracy), f"always the commonest class: {quality.majority:.1%}"],
        ["Weakest class", *share(weakest.recall, weakest.rows / quality.rows), f"the recall of {listing([name])}"],
        ["ECE", f"{quality.ece:.3f}", "", floor],
        ["NLL", f"{quality.nll:.3f}", "", ""],
        ["Coverage", *share(quality.coverage), f"at least {policy.coverage * 100:g}%"],
        ["Set size", f"{quality.set_size:.2f}", "", ""],
        ["False unknowns", *share(quality.false_unknown), f"at most {(1 - policy.keep) * 100:g}%"],
        ["Accepted", *share(quality.accepted), ""],
    ]
    if quality.accepted:
        rows.append(
            [
                "Wrong among them",
                *share(quality.accepted_error, quality.accepted),
                f"at most {policy.max_error * 100:g}%",
            ]
        )
    if policy.costs:
        rows.append(["Cost of a row", f"{quality.cost:.3f}", "", ""])
    print_table(["", "Measured", "95% interval", "Aim"], rows, title)


def describe_automatic(shares: Mapping[float, float]) -> str:
    """`shares` is what each error rate accepts."""
    rates, accepted = (
        ", ".join(words[:-1]) + f" and {words[-1]}"
        for words in ([f"{rate * 100:g}%" for rate in shares], [f"{share:.0%}" for share in shares.values()])
    )
    return f"At {rates} error (--max-error), {accepted} of the answers are automatic."


def describe_catch(examples: int, caught: float | None, caught_before: float) -> str:
    if caught is None:
        return "One example of the unknown is too few to tell how much of its kind is caught."
    low, high = wilson_interval(caught, examples)
    return (
        f"Of the {examples:,} examples of the unknown, {caught:.0%} are caught by scores fitted without them "
        f"(95% interval: {low:.0%} to {high:.0%}). With no examples it is {caught_before:.0%}."
    )


def describe_acceptance(metadata: Metadata) -> str:
    if metadata.max_error is None:
        return "nothing: the file has no such rule, which `voltakit calibrate` adds"
    threshold, aim = metadata.thresholds["accept"], f"at most {metadata.max_error * 100:g}% wrong"
    return (
        f"nothing: the rows cannot show {aim}" if threshold > 1 else f"from a confidence of {threshold:.1%}, for {aim}"
    )


def class_rows(classes: Mapping[str, ClassQuality]) -> list[list[str]]:
    return [
        [
            name,
            f"{one.rows:,}",
            *(f"{each:.1%}" for each in (one.precision, one.recall)),
            f"{one.f1:.3f}",
            f"{one.pr_auc:.3f}",
            f"{one.coverage:.1%}",
            f"{one.false_unknown:.1%}",
        ]
        for name, one in classes.items()
    ]


def print_bench(result: BenchResult) -> None:
    names, machine = measurement_names(result.measurements), result.machine
    title = f"{machine['cpu']}, {machine['cores']} cores, ONNX Runtime {machine['onnxruntime']}"
    print_table(["", *names], figure_rows(result.measurements), ", ".join([title, *machine.get("gpus", [])]))
    named = dict(zip(names, result.measurements, strict=True))
    for name, measurement in named.items():
        if classes := class_rows(measurement.classes):
            which = "Each class" if len(classes) <= MOST_CLASSES else f"The {MOST_CLASSES} weakest classes"
            print_table(CLASS_HEADER, classes[:MOST_CLASSES], which + f", for {name}" * (len(named) > 1))
    if rows := paired_rows(named):
        print_table(PAIRED_HEADER, rows)
    print_shift({name: measurement.shift for name, measurement in named.items()})
    if result.checks:
        print_table(CHECK_HEADER, check_rows(result))


def figure_rows(measurements: Sequence[Measurement]) -> list[list[str]]:
    """One column for each file and provider, after the figure's name."""
    columns = [dict(_cells(measurement)) for measurement in measurements]
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(column.get(name, "") for column in columns)] for name in names]


def paired_rows(named: Mapping[str, Measurement]) -> list[list[str]]:
    names = {(measurement.model, measurement.provider): name for name, measurement in named.items()}
    return [
        [
            name,
            names[pair.model, pair.provider],
            *(f"{count:,}" for count in (pair.rows, pair.fixed, pair.broken)),
            pair.finding(),
        ]
        for name, measurement in named.items()
        if (pair := measurement.paired)
    ]


def describe_calibration(facts: CalibrationFacts) -> str:
    """Who gave the outputs that the constants were fitted on, and how strong that leaves the promises."""
    maker = {
        "the file": "its own outputs for ",
        "fold heads": "the outputs of fold heads, standing in for its own, for ",
    }
    units = f" in {facts['units']:,} groups" if facts.get("units", facts["rows"]) < facts["rows"] else ""
    rows = f"{facts['rows']:,} held-out rows{units}; the guarantees are {facts['guarantee']}"
    return maker.get(facts.get("outputs_of", ""), "") + rows


def check_rows(result: BenchResult) -> list[list[str]]:
    places = [(measurement.model, measurement.provider) for measurement in result.measurements]
    names = dict(zip(places, measurement_names(result.measurements), strict=True))
    return [
        [check.requirement, names[check.model, check.provider], check.finding(), "met" if check.passed else "FAILED"]
        for check in result.checks
    ]


def print_shift(curves: Mapping[str, Sequence[ShiftPoint]]) -> None:
    """The means over the kinds, by severity, for each named file or method. Nothing if there are no points."""
    rows = [
        [
            name if severity == 1 else "",
            severity,
            f"{mean['accuracy']:.1%}",
            f"{mean['ece']:.3f} ({mean['ece_floor']:.3f})",
            f"{mean['coverage']:.1%}",
            f"{mean['false_unknown']:.1%}",
        ]
        for name, points in curves.items()
        for severity, mean in by_severity(points).items()
    ]
    if rows:
        header = ["", "Severity", "Accuracy", "ECE (noise floor)", "Coverage", "Unknown"]
        print_table(header, rows, describe_shift(curves))


def describe_shift(curves: Mapping[str, Sequence[ShiftPoint]]) -> str:
    points = [point for points in curves.values() for point in points]
    source = "Generated shift (not an official benchmark)" if points[0].generated else "Official CIFAR-10-C"
    kinds, rows = len({point.kind for point in points}), min(point.quality.rows for point in points)
    return f"{source}: the mean of {counted(kinds, 'kind')}, each on {counted(rows, 'row')}"


def _cells(measurement: Measurement) -> Iterator[tuple[str, str]]:
    yield "Model", f"{measurement.metadata.method}, {measurement.metadata.precision}"
    if quality := measurement.quality:
        yield "Data", f"{measurement.data} ({quality.rows:,})"
        for reason, count in measurement.left_out.items():
            yield f"Left out: {reason}", f"{count:,}"
        if measurement.flattered:
            yield "Held out", "no: it was fitted on these rows"
        yield "Accuracy", f"{quality.accuracy:.2%}"
        yield "Always the commonest class", f"{quality.majority:.2%}"
        yield "Balanced accuracy", f"{quality.balanced_accuracy:.2%}"
        for name, weakest in list(measurement.classes.items())[:1]:
            yield "Weakest class, its recall", f"{listing([name])}, {weakest.recall:.1%}"
        if measurement.agreement is not None:
            yield "Agrees with the trained model", f"{measurement.agreement:.2%}"
        yield "ECE (noise floor)", f"{quality.ece:.4f} ({quality.ece_floor:.4f})"
        yield "NLL, Brier", f"{quality.nll:.4f}, {quality.brier:.4f}"
        yield "Coverage, set size", f"{quality.coverage:.1%}, {quality.set_size:.2f}"
        yield "False unknowns", f"{quality.false_unknown:.1%}"
        if measurement.metadata.max_error is not None:
            wrong = f"{quality.accepted_error:.2%}" if quality.accepted else "none"
            yield "Accepted, wrong among them", f"{quality.accepted:.1%}, {wrong}"
        if measurement.metadata.costs:
            yield "Cost of a row, of all", f"{quality.cost:.4f}, {quality.cost * quality.rows:,.0f}"
        yield "Area under risk-coverage", f"{quality.aurc:.4f}"
    for name, found in measurement.ood.items():
        yield f"{name}: caught", f"{found.caught:.1%} of {found.rows:,}"
        yield f"{name}: AUROC, AUPR", f"{found.auroc:.3f}, {found.aupr:.3f}"
        yield f"{name}: FPR95 (ID positive)", f"{found.fpr95:.3f}"
    yield "Timed input", " x ".join(map(str, measurement.input_shape))
    for speed in measurement.speeds:
        setting = f"Batch {speed.batch_size}, {speed.threads} thread{'s' * (speed.threads > 1)}"
        yield f"{setting}: p50, p95, p99", f"{speed.p50_ms:.2f}, {speed.p95_ms:.2f}, {speed.p99_ms:.2f} ms"
        if speed.on_device_p50_ms is not None:
            yield f"{setting}: p50 without host copies", f"{speed.on_device_p50_ms:.2f} ms"
        yield f"{setting}: throughput", f"{speed.throughput:,.0f} a second"
    yield "First call", f"{measurement.speeds[0].first_call_ms:.1f} ms"
    yield f"Peak memory at batch {measurement.speeds[0].batch_size}", f"{measurement.speeds[0].peak_memory_mb:.0f} MB"
    yield "File size", f"{measurement.size_mb:.1f} MB"
