"""Temperature, Mahalanobis scores and metrics, against the libraries that specialise in each."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import publish, race
from scipy import special, stats
from sklearn import metrics as sk

from voltakit.calibration.temperature import fit_temperature
from voltakit.evaluation import metrics
from voltakit.model.distance import ClassDistance
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.convert import to_onnx
from voltakit.wording import counted


def overconfident(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(rows)
    logits = 4 * rng.standard_normal((rows, classes), np.float32)
    return 2.5 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def row(work: str, times: dict[str, float]) -> list[str]:
    peer = min((name for name in times if name != "ours"), key=times.__getitem__)
    return [
        work,
        f"{times['ours'] * 1e3:.2f}",
        f"{times[peer] * 1e3:.2f} ({peer})",
        f"{times[peer] / times['ours']:.1f}×",
    ]


def temperature(rows: int, classes: int) -> list[str]:
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits
    from sklearn.calibration import _TemperatureScaling

    logits, labels = overconfident(rows, classes)
    tensors, calibrator = (
        (CategoricalLogits(torch.from_numpy(logits)), torch.from_numpy(labels)),
        get_calibrator("temp-scaling"),
    )

    def by_probmetrics() -> float:
        calibrator.fit_torch(*tensors)
        return calibrator.invtemp_

    fits = {
        "ours": lambda: 1 / fit_temperature(logits, labels).temperature,
        "probmetrics": by_probmetrics,
        "scikit-learn": lambda: _TemperatureScaling().fit(logits, labels).beta_,
    }
    nlls = [-special.log_softmax(float(fit()) * logits, 1)[np.arange(rows), labels].mean() for fit in fits.values()]
    assert nlls[0] < min(nlls) + 1e-5, nlls
    return row(f"Temperature, {rows:,} × {classes}", race(fits, rounds=3, calls=2, rest=0.1))


def mahalanobis(classes: int, size: int = 512) -> list[list[str]]:
    """The module that `train` and TorchScript run, and the graph that an ONNX file holds."""
    from pytorch_ood.detector import Mahalanobis

    torch.manual_seed(0)
    labels = torch.arange(20_000) % classes
    points = torch.randn(20_000, size) + torch.randn(classes, size)[labels]
    queries = points[:5000] + torch.randn(5000, size) * torch.rand(5000, 1)
    distance, detector = ClassDistance.fit([(points, labels)], classes), Mahalanobis(None).fit_features(points, labels)
    graph = to_onnx(distance, {"points": queries[:2]}, {"points": {0: "batch"}}, ["distance", "relative"])
    session = open_session(graph.SerializeToString())
    ways = {"torch": lambda x: distance(x)[0], "ONNX": lambda x: session.run(None, {"points": x.numpy()})[0]}
    rows = []
    for name, score in ways.items():
        assert stats.spearmanr(score(queries), detector.predict_features(queries)).statistic > 0.999
        for batch, calls in ((queries[:1], 20), (queries, 3)):
            entrants = {"ours": partial(score, batch), "pytorch-ood": partial(detector.predict_features, batch)}
            title = f"Mahalanobis in {name}, {classes} classes, {counted(len(batch), 'row')}"
            rows.append(row(title, race(entrants, rounds=3, calls=calls, rest=0.1)))
    return rows


def all_metrics(rows: int = 1_000_000, classes: int = 10) -> list[str]:
    from torchmetrics.functional import classification

    logits, labels = overconfident(rows, classes)
    shares = special.softmax(logits / 2, 1)
    inside = Outputs(shares, shares.argmax(1), shares.max(1), -logits.max(1), shares.max(1) < 0.4, shares > 0.1)
    outside = Outputs(**vars(inside.take(slice(rows // 5))) | {"ood_score": inside.ood_score[: rows // 5] + 5})

    def ours() -> list[float]:
        quality, found = metrics.quality(inside, labels), metrics.detection(inside, outside)
        return [
            quality.accuracy,
            quality.ece,
            quality.nll,
            quality.brier,
            quality.aurc,
            found.auroc,
            found.aupr,
            found.fpr95,
        ]

    def theirs() -> list[float]:
        p, y = torch.from_numpy(shares), torch.from_numpy(labels)
        truth, scores = np.repeat([0, 1], [rows, len(outside)]), np.concatenate([inside.ood_score, outside.ood_score])
        false, true, _ = sk.roc_curve(1 - truth, -scores)
        errors = (inside.label != labels)[np.argsort(-inside.confidence)]
        return [
            classification.multiclass_accuracy(p, y, classes, average="micro", validate_args=False),
            classification.multiclass_calibration_error(p, y, classes, validate_args=False),
            torch.nn.functional.nll_loss(p.log(), y),
            sk.brier_score_loss(labels, shares),
            (errors.cumsum() / np.arange(1, rows + 1)).mean(),
            sk.auc(false, true),
            sk.average_precision_score(truth, scores),
            false[np.searchsorted(true, 0.95)],
        ]

    np.testing.assert_allclose(ours(), [float(figure) for figure in theirs()], atol=2e-3)
    return row(f"All metrics, {rows:,} rows", race({"ours": ours, "torchmetrics, scikit-learn": theirs}, rounds=3))


def numerics(data: Path, work: Path) -> None:
    rows = [temperature(10_000, 10), temperature(50_000, 200), *mahalanobis(10), *mahalanobis(200), all_metrics()]
    publish("performance.md", "numerics", ["Work", "voltakit ms", "Fastest peer ms", "Gain"], rows)
