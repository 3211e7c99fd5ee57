"""Make assets/report.png: the top of the report of a model trained on flowers, with Tiny ImageNet as OOD.

    python bench/report_picture.py DATA

DATA holds `flowers/` (train/ and test/ class folders) and `tiny-imagenet-200/`. Needs Chromium on the PATH.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

import voltakit

WIDTH, HEIGHT, SCALE = 1200, 785, 1.5
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--no-first-run"]


def screenshot(chromium: str, page: Path, picture: Path) -> None:
    command = [chromium, "--headless", *QUIET, "--hide-scrollbars", f"--user-data-dir={page.parent / 'profile'}"]
    command += [f"--window-size={WIDTH},{2 * HEIGHT}", f"--force-device-scale-factor={SCALE}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium does not start as root without it
    whole = page.with_suffix(".png")
    subprocess.run([*command, f"--screenshot={whole}", page.as_uri()], check=True, capture_output=True)
    with Image.open(whole) as image:
        top = image.convert("RGB").crop((0, 0, round(WIDTH * SCALE), round(HEIGHT * SCALE)))
    top.quantize(dither=Image.Dither.NONE).save(picture, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, help="an exported flowers model, instead of training one")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "assets" / "report.png")
    given = parser.parse_args()
    chromium = shutil.which("chromium") or parser.error("chromium is not on the PATH.")

    with tempfile.TemporaryDirectory() as folder:
        work, flowers = Path(folder), given.data / "flowers"
        model = given.model or voltakit.export(voltakit.train(flowers, out=work / "run").run).path
        voltakit.bench(model, data=flowers, ood=given.data / "tiny-imagenet-200", report=work / "report.html")
        screenshot(chromium, work / "report.html", given.out)
    print(f"{given.out}: {given.out.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
