"""What the scripts here share: the data folder, plain ONNX Runtime, and Markdown tables."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import psutil

from voltakit.data.load import load_dataset
from voltakit.runtime.contract import CONTRACT
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.threads import usable_cores
from voltakit.storage.cache import cache_folder

ROOT = Path(__file__).parent.parent
VOLTAKIT = ("-m", "voltakit")
SLOWING_VARIABLES = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")  # containers often set them
CIFAR_OOD = ("cifar100-test", "svhn-test", "noise")


def parse_arguments(description: str, parts: Iterable[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", nargs="?", type=Path, help="laid out as in docs/performance.md; default: download")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts), help="the parts to run")
    arguments = parser.parse_args()
    arguments.data = arguments.data or download_official_sets()
    return arguments


def download_official_sets() -> Path:
    """CIFAR-10, CIFAR-100, SVHN and noise. The other sets have to be put there by hand."""
    folder = cache_folder("datasets") / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("cifar10-train", "cifar10-test", "cifar100-test", "svhn-test"):
        if not (folder / f"{name}.npz").exists():
            source, part = name.split("-")
            dataset = load_dataset(source)
            dataset = dataset.take(np.flatnonzero(dataset.parts == part))
            classes, labels = np.unique(dataset.labels, return_inverse=True)
            images = np.stack([dataset.inputs.read(index) for index in range(len(dataset))])
            np.savez(folder / f"{name}.npz", images=images, labels=labels, classes=classes)
    np.savez(folder / "noise.npz", images=np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), np.uint8))
    return folder


def first_rows(source: Path, rows: int, target: Path) -> Path:
    stored = np.load(source)
    np.savez(target, **{name: stored[name] if name == "classes" else stored[name][:rows] for name in stored})
    return target


def plain_session(model: Path | str, threads: int):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def plain_outputs(model: Path, source: Path, labelled: bool = True) -> tuple[Outputs, np.ndarray | None]:
    """A file's outputs on a data set, from ONNX Runtime alone, and the set's class names where it has them."""
    dataset, session = load_dataset(source, labelled=labelled).for_testing(), plain_session(model, 1)

    def answer(start: int) -> Outputs:
        pictures = [dataset.inputs.read(index) for index in range(start, min(start + step, len(dataset)))]
        return Outputs(*session.run(CONTRACT.outputs, {"image": np.stack(pictures)}))

    step = 4 if source.suffix == ".npz" else 1
    with ThreadPoolExecutor(usable_cores()) as pool:
        return Outputs.join(list(pool.map(answer, range(0, len(dataset), step)))), dataset.labels


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(entrants: dict[str, Callable[[], object]], rounds: int, calls: int = 1, rest: float = 0.0) -> dict[str, float]:
    """Median seconds for a call of each. They take turns, so that a slow spell of the machine hits all alike.

    `rest` lets one entrant's spinning threads fall asleep before the next starts.
    """
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, work in entrants.items():
            time.sleep(rest)
            times[name] += [seconds(work) for _ in range(calls)]
    return {name: float(np.median(values)) for name, values in times.items()}


def publish(page: str, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, and put it in the place of the one marked `name` on that page of the docs."""
    cells = ([f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows)
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *cells])
    print(table, flush=True)
    path, mark = ROOT / "docs" / page, f"<!-- table: {name} -->\n"
    before, _, after = path.read_text("utf-8").partition(mark)
    path.write_text(before + mark + table + re.sub(r"\A(\|.*\n)*", "", after), "utf-8")


def run_command(*words: object, cwd: Path | None = None) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a whole Python process."""
    command = [sys.executable, *map(str, words)]
    environment = {name: value for name, value in os.environ.items() if name not in SLOWING_VARIABLES}
    start, peak = time.perf_counter(), 0
    with TemporaryFile() as log:
        child = psutil.Popen(command, cwd=cwd, env=environment, stdout=subprocess.DEVNULL, stderr=log)
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.003 if time.perf_counter() - start < 1 else 0.02)
        log.seek(0)
        if child.returncode:
            raise RuntimeError(log.read().decode())
    return time.perf_counter() - start, peak / 1e9


@contextmanager
def cold_cache() -> Iterator[None]:
    # Not `patch.dict`: it empties the whole environment, which the runtimes' threads may be reading.
    usual = str(cache_folder())
    with TemporaryDirectory() as folder:
        os.environ["VOLTAKIT_CACHE"] = folder
        try:
            yield
        finally:
            os.environ["VOLTAKIT_CACHE"] = usual


def run_parts(description: str, parts: dict[str, Callable[[Path, Path], None]]) -> None:
    """Call each part that was asked for with the data folder and a scratch folder."""
    arguments = parse_arguments(description, parts)
    for name in arguments.only:
        with TemporaryDirectory() as work:
            parts[name](arguments.data.resolve(), Path(work))
