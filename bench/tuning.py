"""What `train --tune` and the `large` preset give, scored from the exported file, beside plain fine-tunes with timm."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import auroc
from common import (
    VOLTAKIT,
    cold_cache,
    first_rows,
    plain_outputs,
    plain_session,
    publish,
    race,
    run_command,
    run_parts,
)
from PIL import Image

import voltakit
from voltakit.data.labels import class_numbers
from voltakit.evaluation.metrics import quality
from voltakit.model.backbones import PRESETS

PAGE = "tuning.md"
HEADER = ["Accuracy", "ECE", "ECE of a perfect model, up to", "Coverage", "False unknowns"]
PEER_RATES = (3e-4, 1e-3, 3e-3)
PEER_NETWORKS = {"MobileNetV4": PRESETS["fast"].name, "ResNet-18": PRESETS["paper"].name}
SHORTER_EPOCHS = {"svhn": (5,), "flowers": (10,)}
LARGE_ROWS = {"cifar10-train": 1500, "cifar10-test": 1000, "cifar100-test": 400}


def svhn_folders(data: Path, work: Path) -> tuple[Path, Path]:
    stored = np.load(data / "svhn-test.npz")
    for row, (pixels, label) in enumerate(zip(stored["images"][:3000], stored["labels"], strict=False)):
        (folder := work / "svhn" / ("train" if row < 2000 else "test") / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{row}.png")
    return work / "svhn" / "train", work / "svhn" / "test"


def open_set(name: str, data: Path, work: Path) -> tuple[Path, Path, list[Path]]:
    """Its training and test photos, and the unfamiliar ones."""
    if name == "cifar":
        others = [data / "svhn-test.npz", data / "flowers", data / "cifar100-test.npz"]
        return data / "cifar10-train.npz", data / "cifar10-test.npz", others
    parts = svhn_folders(data, work) if name == "svhn" else (data / name / "train", data / name / "test")
    return *parts, [
        data / "tiny-imagenet-200",
        first_rows(data / "cifar100-test.npz", 1000, work / "cifar100-test.npz"),
    ]


def trained(train: Path, test: Path, run: Path, *options: object) -> tuple[Path, float]:
    """The exported file, and the seconds that `train` took."""
    seconds, _ = run_command(*VOLTAKIT, "train", train, "--test", test, "--out", run, *options)
    return voltakit.export(run).path, seconds


def scores(model: Path, test: Path, others: list[Path]) -> list[float]:
    outputs, names = plain_outputs(model, test)
    found = quality(outputs, class_numbers(names, voltakit.Predictor(model).metadata.classes))
    areas = [auroc(outputs.ood_score, plain_outputs(model, other, labelled=False)[0].ood_score) for other in others]
    return [found.accuracy, found.ece, found.ece_floor_p95, found.coverage, found.false_unknown, *areas]


def against_frozen(data: Path, work: Path, name: str, seeds: int = 1) -> None:
    (train, test, others), rows = open_set(name, data, work), []
    for seed in range(seeds):
        files = {
            kind: trained(train, test, work / f"{kind}-{seed}", "--backbone", "fast", "--seed", seed, *options)
            for kind, options in (("frozen", []), ("tuned", ["--tune"]))
        }
        photo = {"image": np.random.default_rng(0).integers(0, 256, (1, 375, 500, 3), np.uint8)}
        calls = {kind: partial(plain_session(file[0], 1).run, None, photo) for kind, file in files.items()}
        latency = race(calls, rounds=20, calls=20)
        for kind, (model, _) in files.items():
            rows.append(
                [kind + f", seed {seed}" * (seeds > 1), *scores(model, test, others), f"{1000 * latency[kind]:.2f}"]
            )
    areas = [f"AUROC against {other.stem.removesuffix('-test').removesuffix('-200')}" for other in others]
    publish(PAGE, name, ["`fast`", *HEADER, *areas, "ms"], sorted(rows))


def against_timm(data: Path, work: Path, name: str, side: int) -> None:
    (train, test, _), result, rows = open_set(name, data, work), work / "result.json", []
    for title, network in PEER_NETWORKS.items():
        tries = []
        for rate in PEER_RATES:
            run_command(Path(__file__).with_name("peer_tuning.py"), network, side, rate, train, test, result)
            tries.append(json.loads(result.read_text()) | {"rate": rate})
        best, total = max(tries, key=lambda each: each["accuracy"]), sum(each["seconds"] for each in tries)
        rows.append(
            [f"timm, {title}, rate {best['rate']:g}", best["accuracy"], f"{best['seconds']:.0f}", f"{total:.0f}"]
        )
    for number, options in enumerate([*(["--epochs", epochs] for epochs in SHORTER_EPOCHS[name]), []]):
        with cold_cache():
            model, seconds = trained(train, test, work / f"run-{number}", "--backbone", "fast", "--tune", *options)
        rows.append(
            [f"`{' '.join(map(str, ['fast --tune', *options]))}`", scores(model, test, [])[0], f"{seconds:.0f}", ""]
        )
    publish(PAGE, f"{name}-timm", [name, "Accuracy", "Seconds", "With the other two rates"], rows)


def large(data: Path, work: Path) -> None:
    train, test, other = (
        first_rows(data / f"{name}.npz", rows, work / f"{name}.npz") for name, rows in LARGE_ROWS.items()
    )
    model = voltakit.export(voltakit.train(train, backbone="large", out=work / "large").run).path
    publish(
        "accuracy.md",
        "large",
        ["CIFAR-10", *HEADER, "AUROC against CIFAR-100"],
        [["large", *scores(model, test, [other])]],
    )


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "svhn": partial(against_frozen, name="svhn"),
            "flowers": partial(against_frozen, name="flowers", seeds=3),
            "cifar": partial(against_frozen, name="cifar"),
            "svhn-timm": partial(against_timm, name="svhn", side=96),
            "flowers-timm": partial(against_timm, name="flowers", side=160),
            "large": large,
        },
    )
