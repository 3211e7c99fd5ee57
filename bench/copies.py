"""Do the printed figures hold when each photo comes with altered copies? Checked on photos that have none."""

import io
from pathlib import Path

import numpy as np
from common import plain_outputs, publish, run_parts
from PIL import Image, ImageEnhance, ImageOps

import voltakit
from voltakit.data.labels import class_numbers
from voltakit.evaluation.metrics import quality, wilson_interval

PHOTOS_A_CLASS, COPIES, SEEDS = 30, 2, 3


def altered(image: Image.Image, rng: np.random.Generator) -> bytes:
    """Cropped, rescaled, brightened and recompressed, and half the time mirrored."""
    width, height = (round(side * rng.uniform(0.75, 1)) for side in image.size)
    left, top = rng.integers(image.width - width + 1), rng.integers(image.height - height + 1)
    image = ImageOps.scale(image.crop((left, top, left + width, top + height)), rng.uniform(0.6, 1.2))
    image = ImageEnhance.Brightness(ImageOps.mirror(image) if rng.random() < 0.5 else image).enhance(
        rng.uniform(0.8, 1.2)
    )
    image.save(saved := io.BytesIO(), "JPEG", quality=int(rng.integers(50, 95)))
    return saved.getvalue()


def write_with_copies(source: Path, target: Path, rng: np.random.Generator) -> Path:
    for folder in sorted(source.iterdir()):
        (target / folder.name).mkdir(parents=True)
        for path in rng.choice(sorted(folder.iterdir()), PHOTOS_A_CLASS, replace=False):
            for content in [path.read_bytes(), *(altered(Image.open(path), rng) for _ in range(COPIES))]:
                (target / folder.name / f"{rng.bytes(8).hex()}.jpg").write_bytes(content)
    return target


def copies(data: Path, work: Path) -> None:
    rows = []
    for backbone in ("balanced", "fast"):
        for seed in range(SEEDS):
            folder = write_with_copies(
                data / "flowers" / "train", work / f"{backbone}-{seed}", np.random.default_rng(seed)
            )
            trained = voltakit.train(folder, backbone=backbone, seed=seed, out=work / f"run-{backbone}-{seed}")
            outputs, names = plain_outputs(voltakit.export(trained.run).path, data / "flowers" / "test")
            fresh = quality(outputs, class_numbers(names, trained.classes))
            low, high = wilson_interval(trained.test.accuracy, trained.test.independent_rows)
            printed = f"{trained.test.accuracy:.1%} ({low:.1%} to {high:.1%})"
            shares = (f"{share:.1%}" for share in (fresh.accuracy, fresh.coverage, fresh.false_unknown))
            rows.append([f"`{backbone}`", seed, printed, *shares])
    header = ["Backbone", "Seed", "Printed accuracy", "Accuracy on new photos", "Coverage", "False unknowns"]
    publish("accuracy.md", "copies", header, rows)


if __name__ == "__main__":
    run_parts(__doc__, {"copies": copies})
