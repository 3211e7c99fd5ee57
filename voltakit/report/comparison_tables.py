"""The terminal tables of `compare`."""

from voltakit.evaluation.comparison import Comparison, MethodResult
from voltakit.evaluation.results import SIGNIFICANCE
from voltakit.report.tables import print_shift
from voltakit.report.terminal import print_table
from voltakit.wording import printable


def print_comparison(comparison: Comparison) -> None:
    def section(title: str, figures: dict[str, str]) -> None:
        rows = ([method.name, *(_cell(method, figure) for figure in figures)] for method in comparison.methods)
        print_table(["", *figures.values()], rows, title)

    seeds = f"mean ± deviation over {comparison.seeds} seed{'s' * (comparison.seeds > 1)}"
    section(
        f"{comparison.data}, {comparison.test_rows:,} test rows: {seeds}",
        {"accuracy": "Accuracy", "nll": "NLL", "brier": "Brier", "aurc": "Risk-coverage area"},
    )
    section("ECE", {"ece_raw": "Raw", "ece_scaled": "One temperature", "ece": "As shipped", "ece_floor": "Noise floor"})
    section("Decisions", {"coverage": "Coverage", "set_size": "Set size", "false_unknown": "False unknowns"})
    titles = {"accepted": "Accepted", "accepted_error": "Wrong among them", "balanced_accuracy": "Balanced accuracy"}
    section("Acting on the answers", titles | {"cost": "Cost of a row"})
    for name in comparison.ood:
        titles = {"auroc": "AUROC", "aupr": "AUPR", "fpr95": "FPR95 (ID positive)", "caught": "Caught"}
        section(f"Against {name}", {f"{figure}:{name}": title for figure, title in titles.items()})
    if comparison.methods[0].shift:
        print_shift({method.name: method.shift for method in comparison.methods})
    costs = [
        [method.name, f"{cost.size_mb:.1f}", *(f"{ms:.2f}" for ms in (cost.p50_ms, cost.p95_ms, cost.p99_ms))]
        for method in comparison.methods
        if (cost := method.cost)
    ]
    if costs:
        print_table(["", "MB", "p50 ms", "p95 ms", "p99 ms"], costs, "The ONNX file, at batch 1 on the CPU")
    print(f"* differs from {comparison.methods[0].name}: p < {SIGNIFICANCE}, paired, with Holm's correction.")
    print(printable(comparison.recommendation.text))


def _cell(method: MethodResult, figure: str) -> str:
    differs = figure in method.tests and method.tests[figure].p < SIGNIFICANCE
    return f"{method.mean(figure):.3f} ±{method.deviation(figure):.3f}{'*' * differs}"
