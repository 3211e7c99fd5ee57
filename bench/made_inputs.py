"""Seeded inputs of any size."""

from pathlib import Path

import duckdb
import numpy as np
from PIL import Image


def camera_photo(path: Path, size: tuple[int, int]) -> Image.Image:
    """A photo enlarged, with a camera's grain so that its file has a real size."""
    grain = np.random.default_rng(0).integers(-5, 6, (size[1], size[0], 1), np.int16)
    pixels = np.asarray(Image.open(path).convert("RGB").resize(size)) + grain
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_table(path: Path, rows: int, labelled: bool = True) -> Path:
    rng = np.random.default_rng(rows)
    labels = rng.integers(0, 5, rows)
    columns = {f"x{n}": (rng.normal(size=rows) + (labels == n % 5)).round(4) for n in range(16)}
    connection = duckdb.connect()
    connection.register("made", columns | ({"label": labels} if labelled else {}))
    connection.table("made").write_csv(str(path))
    return path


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
    images = rng.integers(0, 128, (count, 32, 32, 3), np.uint8)
    images += (12 * labels).astype(np.uint8)[:, None, None, None]
    return images, labels


def write_images(path: Path, count: int) -> Path:
    np.savez(path, **dict(zip(("images", "labels"), small_images(count), strict=True)))
    return path
