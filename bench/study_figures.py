"""The paper's three figures, and reliability diagrams, from a comparison of ours."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from common import ROOT
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

from voltakit.evaluation.comparison import Comparison
from voltakit.report.comparison_page import plot_accuracy_against_ece
from voltakit.report.plots import plot_reliability
from voltakit.report.style import BLUE, INK, MUTED, chart, series_style


@contextmanager
def saved(name: str, width: float, height: float) -> Iterator[Figure]:
    with chart(width, height) as figure:
        yield figure
        figure.savefig(ROOT / "assets" / f"{name}.png", dpi=120)


def density(figure: Figure, comparison: Comparison) -> None:
    panels = {"ece_raw": "Raw", "ece_scaled": "With one temperature"}
    for axes, (name, title) in zip(figure.subplots(1, 2, sharex=True, sharey=True), panels.items(), strict=True):
        eces, accuracies = (np.ravel([m.figures[key] for m in comparison.methods]) for key in (name, "accuracy"))
        across, up = np.meshgrid(
            np.geomspace(0.004, 0.5, 120), np.linspace(accuracies.min() - 0.006, accuracies.max() + 0.006, 120)
        )
        heights = gaussian_kde([np.log(eces), accuracies])([np.log(across).ravel(), up.ravel()]).reshape(up.shape)
        axes.contourf(across, up, heights, np.linspace(0.05, 1, 8) * heights.max(), cmap="Blues", alpha=0.6)
        axes.scatter(eces, accuracies, 9, INK, label="each method and seed")
        volta = comparison.methods[0].figures
        axes.scatter(volta[name], volta["accuracy"], 45, "none", edgecolors="#d9620f", label="VOLTA")
        axes.set(xscale="log", xlabel="ECE", ylabel="Accuracy", title=title)
    axes.legend()


def parallel_coordinates(figure: Figure, comparison: Comparison) -> None:
    titles = {"accuracy": "Accuracy", "ece_raw": "ECE raw", "ece": "ECE as shipped", "nll": "NLL"}
    titles |= {f"auroc:{name}": f"AUROC {name.split('-')[0].removesuffix('.npz')}" for name in comparison.ood}
    values = np.array([[method.mean(name) for name in titles] for method in comparison.methods])
    rises = np.array([name.startswith(("accuracy", "auroc")) for name in titles])
    worst, best = np.where(rises, values.min(0), values.max(0)), np.where(rises, values.max(0), values.min(0))
    axes = figure.subplots()
    for place, (method, heights) in enumerate(zip(comparison.methods, (values - worst) / (best - worst), strict=True)):
        style = series_style(place) | (
            {"linewidth": 0.9, "alpha": 0.75} if place else {"linewidth": 2.6, "color": BLUE}
        )
        axes.plot(heights, label=method.name, **style)
    for place, ends in enumerate(zip(worst, best, strict=True)):
        for height, value in zip((-0.07, 1.05), ends, strict=True):
            axes.text(place, height, f"{value:.3f}", ha="center", color=MUTED)
    axes.set(
        xticks=range(len(titles)),
        xticklabels=titles.values(),
        yticks=[0, 1],
        yticklabels=["worst", "best"],
        ylim=(-0.12, 1.12),
    )
    figure.legend(loc="outside right center")


def draw_all(comparison: Comparison) -> None:
    with saved("accuracy-ece", 8, 4.4) as figure:
        plot_accuracy_against_ece(figure.subplots(), comparison, "ece_scaled")
    with saved("density", 9, 3.8) as figure:
        density(figure, comparison)
    with saved("parallel-coordinates", 10, 4.4) as figure:
        parallel_coordinates(figure, comparison)
    with saved("reliability", 11, 3.8) as figure:
        shown = [method for method in comparison.methods if method.name in ("volta", "temperature", "ensemble")]
        for axes, method in zip(figure.subplots(1, len(shown)), shown, strict=True):
            plot_reliability(axes, method.confidence, method.correct, method.raw_confidence)
            axes.set_xlabel(f"Confidence: {method.name}")
