"""Data sets that are asked for by name: the built-in sample, and those that torchvision downloads."""

import logging
from dataclasses import replace

import numpy as np

from voltakit.arrays import Names, Pixels
from voltakit.data.dataset import Dataset
from voltakit.data.photos.images import ImageArray
from voltakit.errors import VoltakitError
from voltakit.storage.cache import cache_folder
from voltakit.wording import first_line

logger = logging.getLogger(__name__)

SAMPLE = "digits"
NAMES = (SAMPLE, "cifar10", "cifar100", "svhn")
_FIRST_UNFAMILIAR_DIGIT = 7


def read_named(name: str, *, labelled: bool) -> Dataset:
    dataset = _digits() if name == SAMPLE else _downloaded(name)
    return dataset if labelled else replace(dataset, labels=None)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)[..., None]
    whole = Dataset(SAMPLE, ImageArray(pixels, SAMPLE), digits.target.astype("U1"))
    is_familiar = digits.target < _FIRST_UNFAMILIAR_DIGIT
    return replace(whole.take(np.flatnonzero(is_familiar)), unfamiliar=whole.take(np.flatnonzero(~is_familiar)))


def _downloaded(name: str) -> Dataset:
    from filelock import FileLock

    folder = cache_folder("datasets") / name
    logger.info("Loading %s, which is downloaded once into %s.", name, folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            pixels, labels = zip(*(_download_part(name, str(folder), part) for part in ("train", "test")), strict=True)
    except (OSError, RuntimeError, EOFError) as error:
        raise VoltakitError(
            f"Could not download {name} into {folder} ({first_line(error)}). "
            "Check the network and the disk, or give the path of a local copy as class folders or .npz."
        ) from error
    parts = np.repeat(["train", "test"], [len(part) for part in labels])
    return Dataset(name, ImageArray(np.concatenate(pixels), name), np.concatenate(labels), parts=parts)


def _download_part(name: str, folder: str, part: str) -> tuple[Pixels, Names]:
    from torchvision import datasets

    if name == "svhn":
        svhn = datasets.SVHN(folder, split=part, download=True)
        return svhn.data.transpose(0, 2, 3, 1), svhn.labels.astype("U1")
    cifar = getattr(datasets, name.upper())(folder, train=part == "train", download=True)
    return cifar.data, np.array(cifar.classes)[cifar.targets]
