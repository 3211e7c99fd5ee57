"""Whole processes: start-up, `predict`, and training at scale."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import peers
from common import cold_cache, publish, race, run_command
from PIL import Image

import voltakit

VOLTAKIT = ("-m", "voltakit")


def write_table(path: Path, rows: int, labelled: bool = True) -> Path:
    rng = np.random.default_rng(rows)
    labels = rng.integers(0, 5, rows)
    columns = {f"x{n}": (rng.normal(size=rows) + (labels == n % 5)).round(4) for n in range(16)}
    connection = duckdb.connect()
    connection.register("made", columns | ({"label": labels} if labelled else {}))
    connection.table("made").write_csv(str(path))
    return path


def predict(data: Path, work: Path) -> None:
    photos = voltakit.export(voltakit.train(data / "flowers", backbone="fast", out=work / "photos").run).path
    table = voltakit.export(voltakit.train(write_table(work / "train.csv", 12_000), out=work / "table").run).path
    imports, one = ("-c", "import onnxruntime, PIL.Image"), min((data / "flowers").rglob("*.jpg"))
    pairs = {"`--help`, against importing onnxruntime and Pillow": ((*VOLTAKIT, "--help"), imports, 9)}
    pairs["`predict` on one photo, against the same"] = (*VOLTAKIT, "predict", photos, one), imports, 9
    for name, model, source, small, rounds in [
        ("1,000 photos", photos, data / "flowers", data / "flowers" / "test" / "daisy", 3),
        (
            "1,000,000 rows",
            table,
            write_table(work / "rows.csv", 10**6, False),
            write_table(work / "few.csv", 999, False),
            1,
        ),
    ]:
        ours, theirs = (*VOLTAKIT, "predict", "--json", model), (peers.__file__, "predict", model)
        printed = (subprocess.check_output([sys.executable, *words, small]).splitlines() for words in (ours, theirs))
        answers = [{row["input"]: row["label"] for row in map(json.loads, lines)} for lines in printed]
        assert sorted(answers[0].values()) == sorted(answers[1].values())
        pairs[f"`predict --json` on {name}, against the obvious script"] = (*ours, source), (*theirs, source), rounds

    rows = []
    for name, (ours, theirs, rounds) in pairs.items():
        times = race({"ours": partial(run_command, *ours), "peer": partial(run_command, *theirs)}, rounds)
        rows.append([name, f"{times['ours']:.2f}", f"{times['peer']:.2f}", f"{times['ours'] / times['peer']:.2f}×"])
    publish("performance.md", "commands", ["Whole process", "voltakit s", "Peer s", "Of the peer's time"], rows)


def write_features(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(0)
    labels, means = rng.integers(0, 1000, rows), 0.3 * rng.standard_normal((1000, 512), np.float32)
    features = rng.standard_normal((rows, 512), np.float32)
    features += means[labels]
    np.savez(path, features=features, labels=labels)
    return path


def small_images(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, count)
    return rng.integers(0, 128, (count, 32, 32, 3), np.uint8) + (12 * labels).astype(np.uint8)[
        :, None, None, None
    ], labels


def write_images(path: Path, count: int) -> Path:
    np.savez(path, **dict(zip(("images", "labels"), small_images(count), strict=True)))
    return path


def scale(data: Path, work: Path) -> None:
    rows = []
    for name, write, file, size in [
        ("rows of 16 columns, CSV", write_table, "made.csv", 5_000_000),
        ("rows of 512 features, 1,000 classes", write_features, "made.npz", 1_000_000),
        ("images of 32 × 32, cold, `fast@64`", write_images, "made.npz", 500_000),
    ]:
        for count in (size // 10, size):
            with cold_cache():
                words = ("train", write(work / file, count), "--backbone", "fast@64")
                taken, peak = run_command(*VOLTAKIT, *words, cwd=work)
            rows.append([f"{count:,} {name}", f"{taken:.0f}", f"{peak:.1f}"])
    publish("performance.md", "scale", ["`train` on", "Seconds", "Peak GB"], rows)


def rerun(data: Path, work: Path, files: int = 100_000) -> None:
    for number, (pixels, label) in enumerate(zip(*small_images(files), strict=True)):
        (work / "files" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(work / "files" / str(label) / f"{number}.bmp")
    until_training = (
        "import sys, voltakit.workflows.train as t; t.choose_trainers = lambda *_: sys.exit();"
        "t.train('files', backbone='fast@64')"
    )
    with cold_cache():
        times = [f"{run_command('-c', until_training, cwd=work)[0]:.0f}" for _ in range(2)]
    publish(
        "performance.md", "rerun", ["Seconds until training starts", "Cold", "Warm"], [[f"{files:,} files", *times]]
    )
