"""The report of `compare`."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from matplotlib.axes import Axes

from voltakit.evaluation.comparison import Comparison, MethodResult, PairedTest
from voltakit.evaluation.results import SIGNIFICANCE
from voltakit.report.comparing_plots import Spread, plot_accuracy_against, plot_accuracy_against_latency
from voltakit.report.page import Card, Marked, Panel, Section, Table, Verdict, drawn, settings_section, write_page
from voltakit.report.plots import plot_reliability
from voltakit.report.shift_section import shift_sections
from voltakit.report.verdict import detection_card, milliseconds
from voltakit.wording import counted

TITLES = {
    "accuracy": "Accuracy",
    "nll": "NLL",
    "ece": "ECE",
    "ece_raw": "ECE, raw",
    "ece_scaled": "ECE, scaled",
    "brier": "Brier",
    "coverage": "Coverage",
    "set_size": "Set size",
    "false_unknown": "False unknowns",
    "accepted": "Accepted",
    "accepted_error": "Wrong among them",
    "balanced_accuracy": "Balanced accuracy",
    "cost": "Cost of a row",
    "aurc": "Risk-coverage area",
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr95": "FPR95 (ID positive)",
    "caught": "Caught",
}
MAIN_FIGURES = ("accuracy", "nll", "ece", "ece_raw", "ece_scaled")
OTHER_FIGURES = (
    "brier",
    "coverage",
    "set_size",
    "false_unknown",
    "aurc",
    "accepted",
    "accepted_error",
    "balanced_accuracy",
    "cost",
)
OOD_FIGURES = ("auroc", "aupr", "fpr95", "caught")
BEST_OF = {  # the other figures have an aim, or trade against one
    **dict.fromkeys(("accuracy", "auroc", "aupr", "caught"), max),
    **dict.fromkeys(("nll", "ece", "ece_raw", "ece_scaled", "brier", "aurc", "fpr95"), min),
}


def write_comparison_report(comparison: Comparison, path: str | Path) -> None:
    """Call `voltakit.report.page.check_report_path` before the comparison runs, to fail early."""
    facts = [f"{len(comparison.classes):,} classes", counted(comparison.test_rows, "test row")]
    facts += [counted(comparison.seeds, "seed"), comparison.machine["cpu"]]
    settings = [
        ["Backbone", comparison.backbone or "none"],
        ["Unfamiliar input", ", ".join(comparison.ood) or "none"],
        ["Reference method", comparison.methods[0].name],
    ]
    sections = [
        _methods(comparison),
        *_tests(comparison),
        _accuracy_against_ece(comparison),
        _reliability(comparison),
        *_latency(comparison),
        *shift_sections({method.name: method.shift for method in comparison.methods}),
        settings_section(comparison.machine, Table(["Comparison", ""], settings, numeric=False)),
    ]
    title = f"{counted(len(comparison.methods), 'method')} on {comparison.data}"
    write_page(path, title, facts, [_verdict(comparison)], sections)


def plot_accuracy_against_ece(axes: Axes, comparison: Comparison, figure: str = "ece") -> None:
    """`figure` may also be `ece_raw` or `ece_scaled`."""
    points = {method.name: (_spread(method, figure), _spread(method, "accuracy")) for method in comparison.methods}
    plot_accuracy_against(axes, _title(figure), points)
    # One range for the shipped and the scaled chart, so that they can be read side by side.
    shared = (method.mean(name) + method.deviation(name) for method in comparison.methods for name in ("ece", figure))
    axes.set_xlim(0, 1.08 * max(shared) or 1)


def _spread(method: MethodResult, figure: str) -> Spread:
    return Spread(method.mean(figure), method.deviation(figure), method.deviation(figure))


def _title(figure: str) -> str:
    name, _, ood = figure.partition(":")
    return f"{TITLES[name]}, {ood}" if ood else TITLES[name]


def _verdict(comparison: Comparison) -> Verdict:
    advice = comparison.recommendation
    chosen = next(method for method in comparison.methods if method.name == advice.method)
    how = f"Chosen on validation rows. Train it with {shlex.join(advice.train_options)}"

    def span(figure: str, style: str) -> str:
        means = [method.mean(figure) for method in comparison.methods]
        return f"The methods range from {min(means):{style}} to {max(means):{style}}."

    floor = f"ECE, where chance alone gives {chosen.mean('ece_floor'):.3f}."
    cards = [
        Card("Which method?", chosen.name, how, "good"),
        Card("How often is it right?", f"{chosen.mean('accuracy'):.1%}", span("accuracy", ".1%")),
        Card("How far off is its confidence?", f"{chosen.mean('ece'):.3f}", f"{floor} {span('ece', '.3f')}"),
        detection_card({name: chosen.mean(f"caught:{name}") for name in comparison.ood}, chosen.mean("false_unknown")),
    ]
    return Verdict(advice.text, cards)


def _methods(comparison: Comparison) -> Section:
    def cell(method: MethodResult, figure: str) -> str | Marked:
        text = f"{method.mean(figure):.3f}" + f" ± {method.deviation(figure):.3f}" * (comparison.seeds > 1)
        pick = BEST_OF.get(figure.partition(":")[0])
        best = pick and pick(round(other.mean(figure), 3) for other in comparison.methods)
        return Marked(text) if round(method.mean(figure), 3) == best else text

    def table(figures: list[str], folded_as: str = "") -> Table:
        rows = [[method.name, *(cell(method, figure) for figure in figures)] for method in comparison.methods]
        return Table(["Method", *map(_title, figures)], rows, folded_as)

    tables = [
        table([*MAIN_FIGURES, *(f"auroc:{name}" for name in comparison.ood)]),
        table(list(OTHER_FIGURES), "Prediction sets and other figures"),
        *(table([f"{figure}:{name}" for figure in OOD_FIGURES], f"Detection of {name}") for name in comparison.ood),
    ]
    note = "Mean ± deviation over the seeds" if comparison.seeds > 1 else "One seed"
    note += ", on the test rows, with the best in bold. "
    note += "ECE is given as the method ships, raw, and scaled by one temperature."
    return Section("The methods", note, tables=tables)


def _tests(comparison: Comparison) -> Iterator[Section]:
    reference, *others = comparison.methods
    if not others:
        return

    def brief(figure: str, test: PairedTest) -> str | Marked:
        text = f"{test.difference:+.4f}"
        if test.p >= SIGNIFICANCE:
            return text
        better = BEST_OF[figure.partition(":")[0]](test.difference, 0) == test.difference
        return Marked(f"▲ {text}", "good") if better else Marked(f"▽ {text}", "bad")

    figures = list(others[0].tests)
    rows = [[method.name, *(brief(figure, method.tests[figure]) for figure in figures)] for method in others]
    whole = [
        [
            f"{method.name}: {_title(figure)}",
            f"{test.difference:+.4f}",
            f"{test.low:+.4f} to {test.high:+.4f}",
            f"{test.p:.2g}",
            "" if test.p_seeds is None else f"{test.p_seeds:.2g}",
        ]
        for method in others
        for figure, test in method.tests.items()
    ]
    yield Section(
        f"Paired tests against {reference.name}",
        f"Each method minus {reference.name}, on the same rows and seeds. ▲ is better and ▽ worse, at p below "
        f"{SIGNIFICANCE} after Holm's correction. An unmarked difference may be noise.",
        tables=[
            Table(["Method", *map(_title, figures)], rows),
            Table(["Test", "Difference", "95% interval", "p", "p, seeds alone"], whole, "Intervals and p-values"),
        ],
    )


def _accuracy_against_ece(comparison: Comparison) -> Section:
    def panel(title: str, name: str) -> Panel:
        image = drawn(lambda figure: plot_accuracy_against_ece(figure.subplots(), comparison, name), 2, 3.6)
        return Panel(title, "", image)

    panels = [panel("As each method ships", "ece"), panel("Each scaled by one temperature", "ece_scaled")]
    return Section("Accuracy against ECE", "Up and to the left is better. Whiskers are one deviation.", panels, 2)


def _reliability(comparison: Comparison) -> Section:
    def panel(method: MethodResult) -> Panel:
        raw = None if (method.raw_confidence == method.confidence).all() else method.raw_confidence
        image = drawn(
            lambda figure: plot_reliability(figure.subplots(), method.confidence, method.correct, raw), 3, 2.7
        )
        return Panel(method.name, "", image)

    note = "With the first seed. Dots in the grey band are as near the ideal as chance allows."
    return Section("Reliability", note, [panel(method) for method in comparison.methods], 3)


def _latency(comparison: Comparison) -> Iterator[Section]:
    costs = {method.name: method.cost for method in comparison.methods if method.cost}
    if not costs:
        return
    latencies = {name: Spread(cost.p50_ms, 0, cost.p95_ms - cost.p50_ms) for name, cost in costs.items()}
    points = {
        method.name: (latencies[method.name], _spread(method, "accuracy")) if method.cost else None
        for method in comparison.methods
    }
    rows = [
        [name, *map(milliseconds, (cost.p50_ms, cost.p95_ms)), f"{cost.throughput:,.0f}", f"{cost.size_mb:.1f} MB"]
        for name, cost in costs.items()
    ]
    yield Section(
        "Accuracy against latency",
        "Each ONNX file, at batch 1 on the CPU. Whiskers reach one deviation of accuracy and the p95 of latency.",
        [Panel("", "", drawn(lambda figure: plot_accuracy_against_latency(figure.subplots(), points), 1, 3.6))],
        tables=[Table(["Method", "Median", "p95", "Inputs a second", "File"], rows, "Speed and size")],
    )
