"""Synthetic photos and tables, and a way to run the command line."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

RELEASED = Path(__file__).parent / "released" / "format-1"
BACKBONE = "test_resnet.r160_in1k@32"
COLOURS = {"blue": (60, 90, 170), "green": (70, 150, 90), "red": (170, 80, 70)}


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


def run_cli(*words, cwd=None, python_options=()):
    command = [sys.executable, *python_options, "-m", "voltakit", *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
