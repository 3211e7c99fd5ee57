"""Charts that set files or methods against each other. A series keeps its colour and marker in all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from voltakit.evaluation.results import ShiftPoint, by_severity
from voltakit.report.style import BAND, DASHED, as_percent, plain, series_style

SHIFT_TITLES = {"accuracy": "Accuracy", "ece": "ECE", "coverage": "Coverage", "false_unknown": "Called unknown"}


@dataclass(frozen=True)
class Spread:
    """A value, and how far its whiskers reach below and above it."""

    value: float
    below: float = 0
    above: float = 0


def plot_accuracy_against(axes: Axes, title: str, points: Mapping[str, tuple[Spread, Spread] | None]) -> None:
    """Each point is another figure, which `title` names, and an accuracy. None only holds a series' place."""
    key: dict[str, Artist] = {}
    for place, (name, point) in enumerate(points.items()):
        if point is not None:
            (x, y), style = point, series_style(place)
            whiskers = [[y.below], [y.above]], [[x.below], [x.above]]
            axes.errorbar(x.value, y.value, *whiskers, fmt="none", ecolor=style["color"], elinewidth=1, alpha=0.45)
            (key[name],) = axes.plot(x.value, y.value, **style, markersize=8, mec="white", linestyle="", clip_on=False)
    axes.set(xlabel=title, ylabel="Accuracy")
    axes.margins(0.1)
    _show_shares(axes)
    axes.legend(key.values(), map(plain, key), loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0)


def plot_accuracy_against_latency(axes: Axes, points: Mapping[str, tuple[Spread, Spread] | None]) -> None:
    plot_accuracy_against(axes, "Median latency, ms", points)
    times = [point[0].value for point in points.values() if point is not None]
    if max(times) > 10 * min(times):
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    else:
        axes.set_xlim(0, max(axes.get_xlim()[1], 1.15 * max(times)))


def plot_shift(figure: Figure, curves: Mapping[str, Sequence[ShiftPoint]]) -> None:
    """Four charts in a row, of the means over the kinds. A lone series has each kind behind it, in grey."""
    key: dict[str, Artist] = {}
    charts = figure.subplots(1, len(SHIFT_TITLES), gridspec_kw={"wspace": 0.07})
    for axes, (figure_name, title) in zip(charts, SHIFT_TITLES.items(), strict=True):
        for place, (name, points) in enumerate(curves.items()):
            if points:
                key[name] = _curve(axes, points, figure_name, **series_style(place))
            if len(curves) == 1:
                for kind in dict.fromkeys(point.kind for point in points):
                    alone = [point for point in points if point.kind == kind]
                    key["each kind"] = _curve(axes, alone, figure_name, color=BAND, linewidth=1)
            if place == 0 and points and figure_name == "ece":
                key["noise floor"] = _curve(axes, points, "ece_floor", **DASHED)
        axes.set(title=title, xlabel="Severity", xticks=range(1, 6))
        if figure_name != "ece":
            _show_shares(axes)
    figure.legend(key.values(), map(plain, key), loc="outside lower center", ncols=min(len(key), 7))


def _show_shares(axes: Axes) -> None:
    """Percentages up the side, where a margin never reaches a tick such as 102%."""
    low, high = axes.get_ylim()
    margin = (min(high, 1) - max(low, 0)) / 20
    axes.set_ylim(max(low, -margin), min(high, 1 + margin))
    as_percent(axes, "y")


def _curve(axes: Axes, points: Sequence[ShiftPoint], figure_name: str, **style: Any) -> Artist:
    means = by_severity(points)
    return axes.plot(list(means), [mean[figure_name] for mean in means.values()], **style)[0]
