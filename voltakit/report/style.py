"""The look that all charts share, and text that a chart shows as it is written."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from voltakit.wording import printable

INK, MUTED, FAINT, BAND = "#1b2430", "#5c6775", "#e8ebef", "#d5dde8"
BLUE, ORANGE = "#2360c4", "#d9620f"
COLOURS = (BLUE, ORANGE, "#12886b", "#9a4bbf", "#c2375c", "#8a7414", "#4b5868")
MARKERS = ("o", "s", "^", "D", "v", "P")
DASHED: dict[str, Any] = {"color": MUTED, "linewidth": 0.9, "linestyle": (0, (4, 3))}

_SETTINGS: dict[Any, Any] = {
    "font.sans-serif": ["Inter", "Segoe UI", "Helvetica Neue", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": BAND,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "lines.linewidth": 1.7,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.1,
    "legend.handletextpad": 0.5,
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "voltakit",
}


@contextmanager
def chart(width: float, height: float) -> Iterator[Figure]:
    """A figure of so many inches, whatever the user's matplotlibrc says. Draw and save it inside the block."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure((width, height), layout="constrained")


def plain(text: str, most: int = 28) -> str:
    """The user's text, cut in the middle to fit, and with no dollar sign left to start a formula."""
    text = printable(text).encode(errors="backslashreplace").decode()
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return text.replace("$", r"\$")


def series_style(place: int) -> dict[str, Any]:
    """Colours and markers cycle at different lengths, so that 42 series all differ. The first lies on top."""
    colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
    return {"color": colour, "marker": marker, "zorder": 4 - place / 1000}


def as_percent(axes: Axes, *which: Literal["x", "y"]) -> None:
    for name in which:
        axis = axes.xaxis if name == "x" else axes.yaxis
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(share * 100, 4) + 0:g}%"))


def key_above(axes: Axes, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """A legend that never hides data."""
    columns = len(names) if sum(len(name) + 6 for name in names) <= 56 else 2
    labels = [plain(name, 22) for name in names]
    axes.legend(
        handles, labels, loc="lower left", bbox_to_anchor=(0, 1.035), ncols=columns, borderaxespad=0, borderpad=0
    )
