"""Charts of one model's outputs. Each draws on the Axes that it is given."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.lines import Line2D

from voltakit.arrays import Bools, Floats, Ints
from voltakit.evaluation.by_class import ClassQuality
from voltakit.evaluation.metrics import ECE_BINS, bin_of, calibrated_hits, risk_by_coverage, sort_scores
from voltakit.report.style import BAND, BLUE, COLOURS, DASHED, INK, ORANGE, as_percent, key_above, plain
from voltakit.runtime.outputs import Outputs

MOST_CLASSES = 12  # that one chart can name legibly
CURVE_POINTS = 400
SCORE_BINS = 40


def plot_reliability(axes: Axes, confidence: Floats, correct: Bools, raw_confidence: Floats | None = None) -> None:
    """Accuracy in each ECE bin, over the range that a perfectly calibrated model stays in 19 times in 20."""
    counts = np.bincount(bin_of(confidence, ECE_BINS), minlength=ECE_BINS)
    used = np.flatnonzero(counts)
    low, high = np.quantile(calibrated_hits(confidence)[0][:, used] / counts[used], [0.025, 0.975], axis=0)
    band = axes.bar((used + 0.5) / ECE_BINS, high - low, 0.9 / ECE_BINS, low, color=BAND, alpha=0.6)
    (ideal,) = axes.plot([0, 1], [0, 1], **DASHED)
    key: dict[str, Artist] = {"measured": _dots(axes, confidence, correct, BLUE, 4)}
    if raw_confidence is not None:
        key["raw"] = _dots(axes, raw_confidence, correct, ORANGE, 3)
    key |= {"ideal": ideal, "noise band": band[0]}
    title = f"Confidence (the largest dot is {counts.max() / counts.sum():.0%} of inputs)"
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel=title, ylabel="Right")
    as_percent(axes, "x", "y")
    key_above(axes, list(key.values()), list(key))


def _dots(axes: Axes, confidence: Floats, correct: Bools, colour: str, layer: int) -> Artist:
    """Sized by their rows and not joined, as a line would give a bin of three rows the weight of the rest."""
    _, place, rows = np.unique(bin_of(confidence, ECE_BINS), return_inverse=True, return_counts=True)
    said, right = np.bincount(place, confidence) / rows, np.bincount(place, correct) / rows
    sizes = 6 + 190 * (rows / rows.sum()) ** 0.6
    axes.scatter(said, right, sizes, colour, edgecolors="white", linewidths=0.6, clip_on=False, zorder=layer)
    return Line2D([], [], color=colour, marker="o", linestyle="")


def plot_scores(axes: Axes, familiar: Floats, unfamiliar: Mapping[str, Floats], threshold: float) -> None:
    sets = [sort_scores(scores) for scores in (familiar, *unfamiliar.values())]
    # The range leaves out far outliers, which would squeeze the rest into one bar; the end bars count them.
    ends = [end for scores in sets for end in np.quantile(scores, [0.002, 0.98], method="nearest")]
    low, high = np.sort([end for end in (*ends, threshold) if abs(end) < 1e30] or [0.0])[[0, -1]]
    if low <= threshold <= high:
        high = max(high, threshold + 0.35 * (threshold - low))  # room for the line's label
    margin = 0.05 * (high - low) or 1
    edges = np.linspace(low - margin, high + margin, SCORE_BINS + 1)
    handles = []
    for place, scores in enumerate(sets):
        shares = np.histogram(scores.astype(float).clip(edges[0], edges[-1]), edges)[0] / len(scores)
        colour = COLOURS[place % len(COLOURS)]
        handles.append(axes.stairs(shares, edges, fill=True, fc=(colour, 0.25), ec=colour, linewidth=1.1))
    axes.margins(y=0.14)
    if low <= threshold <= high:
        axes.axvline(threshold, color=INK, linewidth=1)
        axes.annotate("unknown →", (threshold, 1), (4, -2), ("data", "axes fraction"), "offset points", va="top")
    axes.set(xlim=edges[[0, -1]], xlabel="OOD score", ylabel="Share of the set")
    as_percent(axes, "y")
    key_above(axes, handles, ["familiar", *unfamiliar])


def plot_roc(axes: Axes, familiar: Outputs, unfamiliar: Mapping[str, Outputs]) -> None:
    inside, handles = sort_scores(familiar.ood_score), []
    axes.plot([0, 1], [0, 1], **DASHED)
    for place, outputs in enumerate(unfamiliar.values(), 1):
        colour = COLOURS[place % len(COLOURS)]
        handles += axes.plot(*roc_curve(inside, sort_scores(outputs.ood_score)), color=colour, clip_on=False, zorder=3)
        shipped = familiar.is_unknown.mean(), outputs.is_unknown.mean()
        axes.plot(*shipped, "o", color=colour, markersize=8, markeredgecolor="white", clip_on=False, zorder=4)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Familiar input called unknown", ylabel="Unfamiliar input caught")
    as_percent(axes, "x", "y")
    key_above(axes, handles, list(unfamiliar))


def roc_curve(inside: Floats, outside: Floats) -> tuple[Floats, Floats]:
    """The shares of two ascending sets of scores at or above each of some falling thresholds."""
    cuts = np.unique(np.concatenate([scores[_thinned(len(scores))] for scores in (inside, outside)]))[::-1]
    false, true = (np.append(0, 1 - np.searchsorted(scores, cuts) / len(scores)) for scores in (inside, outside))
    return false, true


def plot_risk_coverage(axes: Axes, confidence: Floats, correct: Bools) -> None:
    risks, shown = risk_by_coverage(confidence, correct), _thinned(len(correct))
    answered = (shown + 1) / len(correct)
    axes.fill_between(answered, risks[shown], color=BLUE, alpha=0.12, linewidth=0)
    axes.plot(answered, risks[shown], color=BLUE)
    # One early mistake is a spike to 100%, which would flatten the rest.
    top = max(0.01, 1.15 * risks[len(risks) // 20 :].max())
    axes.set(xlim=(0, 1), ylim=(0, top), xlabel="Answered, most confident first", ylabel="Wrong among those")
    as_percent(axes, "x", "y")


def _thinned(count: int) -> Ints:
    return np.unique(np.linspace(0, count - 1, CURVE_POINTS).round().astype(int))


def plot_confusion(axes: Axes, labels: Ints, answers: Ints, classes: Sequence[str]) -> None:
    """With many classes, only those of the commonest mix-ups."""
    pairs = Counter(zip(labels.tolist(), answers.tolist(), strict=True))
    mixed = [number for pair, _ in pairs.most_common() if pair[0] != pair[1] for number in pair]
    shown = sorted(list(dict.fromkeys([*mixed, *range(len(classes))]))[:MOST_CLASSES])
    counts = np.array([[pairs[truth, answer] for answer in shown] for truth in shown])
    shares = counts / np.bincount(labels, minlength=len(classes))[shown, None].clip(min=1)
    blues = LinearSegmentedColormap.from_list("blues", ["#f6f8fb", BLUE])
    axes.pcolormesh(shares, cmap=blues, norm=PowerNorm(0.6, 0, 1), edgecolors="white", linewidth=1)
    size = min(9, 270 / (len(shown) * len(str(counts.max()))) * 0.8)
    for row, column in np.argwhere(counts):
        ink = "white" if shares[row, column] > 0.55 else INK
        axes.text(column + 0.5, row + 0.5, str(counts[row, column]), ha="center", va="center", color=ink, size=size)
    middles, names = np.arange(len(shown)) + 0.5, _class_names(classes, shown)
    crowded = max(map(len, names)) * len(names) > 32
    axes.set_xticks(middles, names, rotation=40 * crowded, ha="right" if crowded else "center", rotation_mode="anchor")
    axes.set_yticks(middles, names)
    of_many = f" (the {len(shown)} most mixed-up of {len(classes):,})" if len(shown) < len(classes) else ""
    axes.set(xlabel=f"Answer{of_many}", ylabel="True class", ylim=(len(shown), 0))
    axes.spines[:].set_visible(False)
    axes.grid(False)


def _class_names(classes: Sequence[str], numbers: Sequence[int]) -> list[str]:
    """Short enough for an axis, and numbered where cutting made two alike."""
    names = [plain(classes[number], 15) for number in numbers]
    if len(set(names)) == len(names):
        return names
    return [f"{number}: {plain(classes[number], 11)}" for number in numbers]


def plot_classes(axes: Axes, classes: Mapping[str, ClassQuality], aim: float) -> None:
    places = np.arange(min(len(classes), MOST_CLASSES))
    accuracy, coverage = np.array([[one.recall, one.coverage] for one in classes.values()])[:MOST_CLASSES].T
    axes.hlines(places, accuracy, coverage, BAND, linewidth=3)
    handles = [
        *axes.plot(accuracy, places, "o", color=BLUE, markersize=5.5, zorder=4),
        *axes.plot(coverage, places, "o", color=ORANGE, markerfacecolor="white", markersize=10, markeredgewidth=1.4),
        axes.axvline(aim, **DASHED),
    ]
    axes.set_yticks(places, _class_names(list(classes), places.tolist()))
    least = min(accuracy.min(), aim - 0.05)
    axes.set(ylim=(len(places) - 0.5, -0.5), xlim=(least - 0.06 * (1 - least), 1 + 0.06 * (1 - least)))
    if len(classes) > MOST_CLASSES:
        axes.set_xlabel(f"The {len(places)} weakest of {len(classes):,} classes")
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    as_percent(axes, "x")
    key_above(axes, handles, ["recall", "coverage", "aim"])
