import base64
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up import comparison, measurement, shift_points, simulate
from sklearn import calibration, metrics

from voltakit import VoltakitError
from voltakit.evaluation.by_class import quality_by_class
from voltakit.evaluation.machine import describe_machine
from voltakit.evaluation.names import short_names
from voltakit.evaluation.results import BenchResult
from voltakit.report import plots
from voltakit.report.bench_page import write_bench_report
from voltakit.report.comparison_page import write_comparison_report
from voltakit.report.page import check_report_path
from voltakit.report.style import chart
from voltakit.report.verdict import judge

AWKWARD = ["<script>x()", r"$\frac$", "_a & \"b'", "{{ 6 * 7 }}", "猫"]

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class Page(HTMLParser):
    """The tags and text of a page, and the text of each of its charts."""

    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.texts, self.charts = path.read_text(encoding="utf-8"), set(), [], []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, _, content = dict(attributes)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            self.charts.append([text.strip() for text in ElementTree.fromstring(base64.b64decode(content)).itertext()])

    def handle_data(self, text):
        self.texts.append(text.strip())


def report(folder, *measurements, **options):
    write_bench_report(BenchResult(list(measurements), describe_machine()), folder / "report.html", **options)
    return Page(folder / "report.html")


def test_names_stay_text_and_the_page_needs_and_shows_no_other_place(tmp_path):
    one = measurement([*AWKWARD, "bell\a\udcff"], ood=[(name, 2) for name in AWKWARD[:3]], shift=shift_points(3))
    page = report(tmp_path, replace(one, model="/home/kim/<i>$x$.onnx"), examples=True)
    assert not page.tags & {"script", "link", "a", "i"}
    assert not re.search(r"https?:|url\(|@import|/home|kim\b", re.sub(r'"data:[^"]*"', "", page.source))
    assert set(AWKWARD) <= set(page.texts)
    assert "\a" not in page.source
    _, scores, roc, _, confusion, by_class, _, latency = page.charts
    assert set(AWKWARD) <= set(confusion) & set(by_class)
    assert set(AWKWARD[:3]) <= set(scores) & set(roc)
    assert "<i>$x$.onnx on cpu" in latency
    assert f"{one.quality.accuracy:.1%}" in page.texts
    assert any(text.startswith("Generated shift") for text in page.texts)


def test_files_of_two_and_a_thousand_classes_and_of_no_data_share_a_page(tmp_path):
    two = measurement(["no", "yes"], rows=1, model="/home/kim/a/model.onnx")
    many = measurement([f"the long name {n} of a class" for n in range(1000)], 2000, "/home/kim/b/model.onnx")
    bare = replace(two, model="bare.onnx", quality=None, scored=None, data=None, classes={})
    page = report(tmp_path, two, many, bare)
    assert {"a/model.onnx on cpu", "b/model.onnx on cpu", "bare.onnx on cpu", "Not measured"} <= set(page.texts)
    assert len(page.charts) == 2 * 5 + 1
    assert f"The 12 weakest of {len(set(many.scored.labels))} classes" in page.charts[9]
    assert len({text for text in page.charts[9] if "…" in text}) == 12
    assert len(page.source) < 1_000_000


@pytest.mark.parametrize(
    ("rows", "sharpen", "answer", "words"),
    [
        (5000, 1, "Yes", "holds"),
        (20_000, 1.2, "Nearly", "slightly too high"),
        (5000, 3, "No", "too high"),
        (5000, 0.4, "No", "too low"),
        (10, 1, "Can't tell", "too little data"),
    ],
)
def test_the_verdict_tells_calibration_from_chance(rows, sharpen, answer, words):
    verdict = judge(measurement(rows=rows, sharpen=sharpen))
    assert verdict.cards[1].answer == answer
    assert words in verdict.summary


def test_the_verdict_quotes_the_hardest_unfamiliar_set():
    one = measurement(ood=[("far", 9), ("near", 1)])
    assert f"catches {one.ood['near'].caught:.1%}" in judge(one).summary


def test_the_curves_match_scikit_learn():
    outputs, labels = simulate(5, 300)
    correct = outputs.label == labels
    with chart(4, 4) as figure:
        dots, cells = figure.subplots(2)
        plots.plot_reliability(dots, outputs.confidence, correct)
        plots.plot_confusion(cells, labels, outputs.label, "abcde")
        plots.plot_classes(classes := dots.figure.add_subplot(), quality_by_class(outputs, labels, "abcde"), 0.9)
    right, said = calibration.calibration_curve(correct, outputs.confidence, n_bins=15)
    np.testing.assert_allclose(dots.collections[0].get_offsets(), np.c_[said, right], atol=1e-6)
    shares = metrics.confusion_matrix(labels, outputs.label, normalize="true")
    np.testing.assert_allclose(cells.collections[0].get_array(), shares)
    np.testing.assert_allclose(classes.lines[0].get_xdata(), np.sort(shares.diagonal()))

    inside, outside = np.sort(outputs.ood_score.round(1)), np.sort(outputs.ood_score[:99].round(1) + 1)
    expected = metrics.roc_curve([0] * 300 + [1] * 99, np.r_[inside, outside], drop_intermediate=False)[:2]
    np.testing.assert_allclose(plots.roc_curve(inside, outside), expected, atol=1e-9)


@pytest.mark.parametrize("threshold", [0.5, np.finfo(np.float32).max])
@pytest.mark.parametrize("scores", [[0.5] * 9, [0, 1, np.nan, np.inf, 1e37], [np.nan]])
def test_the_histogram_counts_every_score(scores, threshold):
    with chart(4, 3) as figure:
        axes = figure.subplots()
        plots.plot_scores(axes, np.array(scores, np.float32), {}, threshold)
    assert axes.patches[0].get_data().values.sum() == pytest.approx(1)


def test_a_comparison_opens_with_its_verdict_and_marks_only_real_differences(tmp_path):
    result = comparison(["volta", "energy", "swag"], ood=AWKWARD[:1])
    write_comparison_report(result, tmp_path / "methods.html")
    page, nll = Page(tmp_path / "methods.html"), result.methods[1].figures["nll"]
    cell = f"{np.mean(nll):.3f} ± {np.std(nll, ddof=1):.3f}"
    assert page.texts.index(result.recommendation.text) < page.texts.index(cell)
    marked = [text for text in page.texts if text.startswith(("▲", "▽"))]
    assert marked == [f"{mark} +0.0200" for mark in "▲▽▽▽▲"]
    assert len(page.charts) == 2 + 3 + 1 + 1
    assert "script" not in page.tags


def test_a_comparison_may_be_one_method_with_one_seed(tmp_path):
    write_comparison_report(comparison(["volta"], seeds=1, timed=False, shifted=False), tmp_path / "one.html")
    page = Page(tmp_path / "one.html")
    assert len(page.charts) == 3
    assert not any("±" in text or "Paired" in text for text in page.texts)


@pytest.mark.parametrize("name", ["index.html", "index.html/report.html", "report.pdf"])
def test_a_report_never_takes_the_place_of_another_file(tmp_path, name):
    (tmp_path / "index.html").write_text("<p>mine")
    with pytest.raises(VoltakitError):
        check_report_path(tmp_path / name)


def test_short_names_differ_and_hide_shared_folders():
    paths = ["/home/kim/a/test", "/home/kim/b/test", "/home/kim/x/runs/m.onnx", "/home/kim/y/runs/m.onnx", "/home/z"]
    assert short_names(paths) == ["a/test", "b/test", "x/m.onnx", "y/m.onnx", "z"]
