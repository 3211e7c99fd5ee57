"""The part of a report that shows figures under shift."""

from collections.abc import Iterator, Mapping, Sequence

from voltakit.evaluation.results import ShiftPoint, by_severity
from voltakit.report.comparing_plots import plot_shift
from voltakit.report.page import Panel, Section, Table, drawn
from voltakit.report.tables import describe_shift


def shift_sections(curves: Mapping[str, Sequence[ShiftPoint]]) -> Iterator[Section]:
    """One section, or none where no shift was measured."""
    if any(curves.values()):
        note = f"{describe_shift(curves)}. Coverage is promised for familiar input only, so it may fall here."
        panel = Panel("", "", drawn(lambda figure: plot_shift(figure, curves), 1, 3 + len(curves) // 8 * 0.3))
        yield Section("Under shift", note, [panel], tables=[_by_kind(curves)])


def _by_kind(curves: Mapping[str, Sequence[ShiftPoint]]) -> Table:
    rows = []
    for name, points in curves.items():
        for kind in dict.fromkeys(point.kind for point in points):
            means = by_severity(point for point in points if point.kind == kind)
            title = kind.replace("_", " ") + (f", {name}" if len(curves) > 1 else "")
            rows.append([title, *(f"{mean['accuracy']:.1%}" for mean in means.values())])
    return Table(["Kind", *(f"Severity {step}" for step in range(1, 6))], sorted(rows), "Accuracy under each kind")
