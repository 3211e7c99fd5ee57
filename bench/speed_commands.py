"""Whole processes: start-up and `predict`."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import peers
from common import VOLTAKIT, publish, race, run_command
from made_inputs import camera_photo, write_table

import voltakit


def write_photos(source: Path, folder: Path) -> Path:
    folder.mkdir()
    for number, path in enumerate(sorted(source.rglob("*.jpg"))):
        camera_photo(path, (1600, 1200)).save(folder / f"{number}.jpg", quality=90)
    return folder


def check_same_answers(ours: tuple, theirs: tuple) -> None:
    printed = (subprocess.check_output([sys.executable, *words]).splitlines() for words in (ours, theirs))
    for found, wanted in zip(*(map(json.loads, lines) for lines in printed), strict=True):
        assert found["input"] == wanted["input"]
        assert all(abs(share - wanted["probabilities"][name]) < 1e-4 for name, share in found["probabilities"].items())


def predict(data: Path, work: Path) -> None:
    photos = voltakit.export(voltakit.train(data / "flowers", backbone="fast", out=work / "photos").run).path
    table = voltakit.export(voltakit.train(write_table(work / "train.csv", 12_000), out=work / "table").run).path
    imports, one = ("-c", "import onnxruntime, PIL.Image"), min((data / "flowers").rglob("*.jpg"))
    pairs = {"`--help`, against importing onnxruntime and Pillow": ((*VOLTAKIT, "--help"), imports, 9)}
    pairs["`predict` on one photo, against the same"] = (*VOLTAKIT, "predict", photos, one), imports, 9
    for name, model, source, rounds in [
        ("1,000 photos of about 320 × 240", photos, data / "flowers", 7),
        ("1,000 photos of 1600 × 1200", photos, write_photos(data / "flowers", work / "large"), 3),
        ("1,000 rows", table, write_table(work / "few.csv", 1000, False), 7),
        ("1,000,000 rows", table, write_table(work / "rows.csv", 10**6, False), 3),
    ]:
        ours, theirs = (*VOLTAKIT, "predict", "--json", model, source), (peers.__file__, "predict", model, source)
        check_same_answers(ours, theirs)
        pairs[f"`predict --json` on {name}"] = ours, theirs, rounds

    rows = []
    for name, (ours, theirs, rounds) in pairs.items():
        times = race({"ours": partial(run_command, *ours), "peer": partial(run_command, *theirs)}, rounds)
        rows.append([name, f"{times['ours']:.2f}", f"{times['peer']:.2f}", f"{times['peer'] / times['ours']:.2f}×"])
    publish("performance.md", "commands", ["Whole process", "voltakit s", "Peer s", "Gain"], rows)
