"""Checks that install packages and compile. Their files are named check_*, so only `make test-kits` runs them."""

import sys
from functools import cache

import numpy as np
import pytest
from installed import HOSTILE_CLASS, MODEL_NAME, REPOSITORY, run
from PIL import ExifTags, Image
from samples import COLOURS, photo, write_photos

import voltakit
from voltakit.targets.kits import KITS


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def site(tmp_path_factory, wheel):
    """The installed wheel. It borrows this environment's dependencies."""
    folder = tmp_path_factory.mktemp("site")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, wheel)
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = write_photos(tmp_path_factory.mktemp("photos"), per_class=40)
    (folder / "green").rename(folder / HOSTILE_CLASS)
    return folder


@pytest.fixture(scope="session")
def export_kit(tmp_path_factory, site, photo_run, table_run):
    @cache
    def export(name, options, table):
        format, folder = KITS[name].format, tmp_path_factory.mktemp(name)
        model = folder / (MODEL_NAME + (".onnx" if format == "onnx" else ".pt"))
        arguments = [(table_run if table else photo_run).run, "--format", format, "--kit", name, "--out", model]
        run(site / "bin/voltakit", "export", *arguments, *options, cwd=folder, PYTHONPATH=site)
        return model

    return lambda name, *options, table=False: export(name, options, table)


@pytest.fixture(scope="session")
def awkward_photos(tmp_path_factory):
    """Files that a careless decoder gets wrong."""
    folder, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    pixels = np.vstack([photo(colour, rng)[:20, :36] for colour in COLOURS.values()])
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(pixels).save(folder / f"turned-{orientation}.jpg", exif=exif, quality=95, subsampling=0)
    alpha = np.where(np.arange(36) < 18, 0, np.full((60, 1), 255)).astype(np.uint8)
    Image.fromarray(np.dstack([pixels, alpha])).save(folder / "transparent.png")
    Image.fromarray(pixels).convert("P").save(folder / "palette.png")
    Image.fromarray(pixels[..., 0]).save(folder / "grey.png")
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save(folder / "grey-16.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def predictions():
    return lambda model, inputs: [vars(answer) for answer in voltakit.predict(model, inputs)]
