"""Time and memory at ten times the usual size."""

from pathlib import Path

from common import VOLTAKIT, cold_cache, publish, run_command
from made_inputs import small_images, write_features, write_images, write_table
from PIL import Image

from voltakit.run.folder import find_run

BACKBONE = "fast@64"
FILES = 100_000


def scale(data: Path, work: Path) -> None:
    rows = []
    for name, write, file, size in [
        ("rows of 16 columns, CSV", write_table, "made.csv", 5_000_000),
        ("rows of 512 features, 1,000 classes", write_features, "made.npz", 1_000_000),
        (f"images of 32 × 32, `{BACKBONE}`", write_images, "made.npz", 500_000),
    ]:
        for count in (size // 10, size):
            commands = [("train", write(work / file, count), "--backbone", BACKBONE), ("export",)]
            with cold_cache():
                costs = [run_command(*VOLTAKIT, *words, cwd=work) for words in commands]
            cells = [cell for taken, peak in costs for cell in (f"{taken:.0f}", f"{peak:.1f}")]
            rows.append([f"{count:,} {name}", *cells, find_run(work / "runs").record.test["accuracy"]])
    publish("performance.md", "scale", ["Data", "`train` s", "Peak GB", "`export` s", "Peak GB", "Accuracy"], rows)


def rerun(data: Path, work: Path) -> None:
    for number, (pixels, label) in enumerate(zip(*small_images(FILES), strict=True)):
        (work / "files" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(work / "files" / str(label) / f"{number}.bmp")
    until_first_step = (
        "import sys, voltakit; from voltakit.training.loop import Trainer;"
        f"Trainer.descend = lambda *_: sys.exit(); voltakit.train('files', backbone='{BACKBONE}')"
    )
    with cold_cache():
        times = [f"{run_command('-c', until_first_step, cwd=work)[0]:.1f}" for _ in range(2)]
    header = ["Seconds to the first training step", "Cold", "Warm"]
    publish("performance.md", "rerun", header, [[f"{FILES:,} files", *times]])
