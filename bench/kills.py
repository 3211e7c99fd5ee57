"""Kill `train`, `export` and `compare` at random moments, and check after each kill all that is on disk. Unix only."""

import hashlib
import os
import signal
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
from common import cold_cache, first_rows, run_parts

import voltakit
from voltakit.features import extraction
from voltakit.run.folder import Run
from voltakit.storage.cache import cache_folder
from voltakit.training.classifiers import load_classifier
from voltakit.workflows.compare import compare
from voltakit.workflows.export import export
from voltakit.workflows.train import train

KILLS = {"train": 20, "export": 15, "compare": 15}


def in_child(work, kill_after: float | None = None, kill_at_write: int | None = None) -> bool:
    """Run `work` in a forked process, which spares it the imports. Whether it was killed.

    Writes are brief, so a clock alone would seldom hit one: `kill_at_write` strikes inside that write.
    """
    if (child := os.fork()) == 0:
        writes, sync = iter(range(10**6)), os.fsync
        os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(writes) == kill_at_write else sync(file)
        try:
            work()
            os._exit(0)
        except BaseException as error:
            print(repr(error), flush=True)
            os._exit(1)
    start = time.monotonic()
    while not (status := os.waitpid(child, os.WNOHANG))[0]:
        if kill_after is not None and time.monotonic() - start > kill_after:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.005)
    assert os.waitstatus_to_exitcode(status[1]) in (0, -signal.SIGKILL)
    return os.waitstatus_to_exitcode(status[1]) != 0


def visible(folder: Path, pattern: str) -> list[Path]:
    return [path for path in folder.rglob(pattern) if path.is_file() and ".partial-" not in str(path)]


def check_all(work: Path) -> None:
    for folder in work.glob("runs/[!.]*"):
        load_classifier(Run.open(folder))
    for model in visible(work, "model.onnx"):
        assert np.isfinite(voltakit.Predictor(model)(np.zeros((1, 8, 8, 3), np.uint8)).probabilities).all()
    stored = []
    for shard in visible(cache_folder("features"), "*.h5"):
        with h5py.File(shard) as file:
            assert len(file["features"][:]) == len(file["digests"])
            stored += [(shard.parent, digest) for digest in file["digests"][:].tolist()]
    assert len(stored) == len(set(stored)), "an image was extracted twice"


def kills(data: Path, work: Path) -> None:
    os.chdir(work)
    photos, options = first_rows(data / "cifar10-train.npz", 2600, work / "photos.npz"), {"backbone": "fast@64"}
    commands = {
        "train": lambda: train(photos, **options),
        "export": export,
        "compare": lambda: compare(data / "tables" / "penguins.csv", label="species", seeds=1, methods="energy"),
    }
    rng, hashes, done = np.random.default_rng(0), {}, Counter()
    with cold_cache(), patch.object(extraction, "SHARD_SECONDS", 0.05):
        for name, command in commands.items():
            while done[name] < KILLS[name]:
                at_write = int(rng.integers(4)) if done[name] % 3 == 2 and rng.random() < 0.7 else None
                done[name] += in_child(command, None if at_write is not None else rng.uniform(0.1, 5), at_write)
                assert not in_child(lambda: check_all(work))
                for path in [*visible(work, "*.safetensors"), *visible(work, "run.json"), *hashes]:
                    digest = hashlib.sha256(path.read_bytes()).digest()
                    assert hashes.setdefault(path, digest) == digest, f"{path} changed"
            assert not in_child(command)
            print(f"{name}: killed {done[name]} times, then finished; nothing damaged or extracted twice", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, {"kills": kills})
