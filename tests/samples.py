"""Synthetic photos and tables, and a way to run the command line."""

import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

RELEASED = Path(__file__).parent / "released" / "format-1"
BACKBONE = "test_resnet.r160_in1k@32"
COLOURS = {"blue": (60, 90, 170), "green": (70, 150, 90), "red": (170, 80, 70)}


# The test backbone's random weights have far to go, and nothing to lose.
BOLD_RATES = {"matrix_rate": 0.03, "other_rate": 0.005}


def photo(colour, rng):
    """A noisy, shaded patch of about that colour, of a random size."""
    height, width = rng.integers(36, 72, 2)
    shade = np.linspace(-20, 20, width)[None, :, None] * rng.normal()
    pixels = np.array(colour) + rng.normal(0, 22, 3) + shade + rng.normal(0, 12, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def write_photos(folder, per_class, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            Image.fromarray(photo(colour, rng)).save(folder / name / f"{seed}-{number}.png")
    return folder


def write_noise(folder, count, seed=0):
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        blocks = 255 * rng.integers(0, 2, (8, 8, 3), np.uint8)
        Image.fromarray(blocks).resize((48, 48), Image.Resampling.NEAREST).save(folder / f"{number}.png")
    return folder


def write_stripes(path, count, seed=0):
    """Faint stripes on a coloured ground, whose direction is the class. A frozen random backbone hardly sees them."""
    rng, (down, across) = np.random.default_rng(seed), np.mgrid[:32, :32]
    labels = rng.integers(0, 3, count)
    waves = np.stack([down, across, (down + across) * 0.7])[labels] * rng.uniform(0.7, 1.2, (count, 1, 1))
    stripes = 22 * np.sin(waves + rng.uniform(0, 7, (count, 1, 1)))[..., None]
    pixels = rng.uniform(88, 168, (count, 1, 1, 3)) + stripes + rng.normal(0, 12, (count, 32, 32, 3))
    np.savez(path, images=pixels.clip(0, 255).astype(np.uint8), labels=labels)
    return path


def write_table(path, rows, seed=0):
    """Three overlapping classes, with a skewed column, a category and missing cells."""
    rng = np.random.default_rng(seed)
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["height", "mass", "soil", "width", "kind"])
        for kind in rng.integers(0, 3, rows):
            width = "" if rng.random() < 0.1 else round(rng.normal(kind % 2 * 2), 3)
            soil = ["clay", "loam", "sand"][kind if rng.random() < 0.5 else rng.integers(3)]
            mass = round(np.exp(rng.normal(kind)), 3)
            writer.writerow([round(rng.normal(10 + 2 * kind), 3), mass, soil, width, ["fern", "moss", "reed"][kind]])
    return path


def torchrun(script, folder, *words):
    """Run that source in two processes, which meet on the loopback interface."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (folder / "script.py").write_text(script)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, *launch, folder / "script.py", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def run_cli(*words, cwd=None, python_options=()):
    command = [sys.executable, *python_options, "-m", "voltakit", *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
