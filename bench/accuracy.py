"""Accuracy, calibration and OOD detection of exported files, scored by plain ONNX Runtime."""

from functools import partial
from pathlib import Path

import numpy as np
from common import CIFAR_OOD, first_rows, plain_outputs, publish, run_parts
from sklearn.metrics import roc_auc_score

import voltakit
from voltakit.data.labels import class_numbers
from voltakit.evaluation.metrics import quality

FIGURES = ("accuracy", "ece", "ece_floor", "false_unknown", "coverage")
# For each preset: its seeds, the precisions of the first, and how many training images are used.
CIFAR_PLAN = {
    "paper": (3, ("fp32", "int8"), 50_000),
    "balanced": (1, ("fp32", "int8"), 50_000),
    "fast": (1, ("fp32", "int8"), 50_000),
    "accurate": (1, ("fp32",), 10_000),
}


def auroc(inside: np.ndarray, outside: np.ndarray) -> float:
    return float(roc_auc_score([0] * len(inside) + [1] * len(outside), np.concatenate([inside, outside])))


def score(run: Path, precision: str, test: Path, ood: list[Path]) -> tuple[list[float], list[tuple[float, float]]]:
    """The figures on the test set, and the AUROC and share caught for each OOD set."""
    exported = voltakit.export(run, precision=precision, max_drop=1)
    outputs, names = plain_outputs(exported.path, test)
    measured = quality(outputs, class_numbers(names, exported.metadata.classes))
    others = [plain_outputs(exported.path, source, labelled=False)[0] for source in ood]
    found = [(auroc(outputs.ood_score, other.ood_score), float(other.is_unknown.mean())) for other in others]
    return [getattr(measured, name) for name in FIGURES], found


def cifar(data: Path, work: Path, preset: str) -> None:
    seeds, precisions, images = CIFAR_PLAN[preset]
    train, test = first_rows(data / "cifar10-train.npz", images, work / "train.npz"), data / "cifar10-test.npz"
    ood = [data / f"{name}.npz" for name in CIFAR_OOD]
    if preset == "accurate":  # the slowest, so on fewer images
        test, ood = first_rows(test, 5000, work / test.name), [first_rows(ood[0], 2500, work / ood[0].name)]
    rows = []
    for seed in range(seeds):
        run = voltakit.train(
            train,
            test=None if preset == "accurate" else test,
            backbone=preset,
            seed=seed,
            out=work / f"{preset}-{seed}",
        ).run
        for precision in precisions if seed == 0 else precisions[:1]:
            figures, found = score(run, precision, test, [] if rows else ood)
            rows.append([preset, precision, seed, *figures, *([area for area, _ in found] or [""] * len(ood))])
    publish("accuracy.md", preset, ["CIFAR-10", "precision", "seed", *FIGURES, *(source.stem for source in ood)], rows)


def flowers(data: Path, work: Path) -> None:
    source, tiny, rows = data / "flowers", [data / "tiny-imagenet-200"], []
    for preset, precision, seeds in [("balanced", "fp32", 3), ("balanced", "int8", 1)] + [
        (preset, precision, 1) for preset in ("paper", "fast") for precision in ("fp32", "int8")
    ]:
        for seed in range(seeds):
            run = work / f"flowers-{preset}-{seed}"
            if not run.exists():
                voltakit.train(source, backbone=preset, seed=seed, out=run)
            figures, found = score(run, precision, source, tiny if seeds > 1 else [])
            rows.append([preset, precision, seed, *figures, *(found[0] if found else ("", ""))])
    publish("accuracy.md", "flowers", ["flowers", "precision", "seed", *FIGURES, "Tiny ImageNet AUROC", "caught"], rows)


if __name__ == "__main__":
    presets = {preset: partial(cifar, preset=preset) for preset in CIFAR_PLAN}
    run_parts(__doc__, presets | {"flowers": flowers})
