"""Timing a file in a process of its own, where its first call and its memory are its own too."""

import io
import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from voltakit.errors import VoltakitError
from voltakit.evaluation.latency import Speed, time_calls
from voltakit.runtime.predictor import Predictor
from voltakit.targets.registry import open_model

WATCH_SECONDS = 0.01


def time_in_new_process(path: Path, provider: str, threads: int, batch: NDArray[Any], seconds: float) -> Speed:
    command = [sys.executable, "-P", "-m", __name__, str(path), provider, str(threads), str(seconds)]
    with TemporaryFile() as given, TemporaryFile() as answer, TemporaryFile() as log:
        np.save(given, batch)
        given.seek(0)
        peak = 0
        with subprocess.Popen(command, stdin=given, stdout=answer, stderr=log) as child:
            process = psutil.Process(child.pid)
            while child.poll() is None:
                with suppress(psutil.Error, subprocess.TimeoutExpired):
                    # In a Windows virtual environment the interpreter is a child of a launcher.
                    watched = [process, *(process.children() if sys.platform == "win32" else [])]
                    peak = max(peak, sum(each.memory_info().rss for each in watched))
                    child.wait(WATCH_SECONDS)
        answer.seek(0)
        log.seek(0)
        if child.returncode:
            cause = log.read().decode(errors="replace").strip().splitlines() or ["it was killed"]
            raise VoltakitError(f"Timing {path} at batch {len(batch)} failed: {cause[-1]}")
        timing = json.loads(answer.read().splitlines()[-1])
    throughput = len(batch) * 1000 / timing.pop("mean_ms")
    return Speed(len(batch), threads, **timing, throughput=throughput, peak_memory_mb=peak / 1e6)


def _time_this_process(path: str, provider: str, threads: str, seconds: str) -> None:
    batch = np.load(io.BytesIO(sys.stdin.buffer.read()))
    model = open_model(Path(path), provider, int(threads))
    timing = asdict(time_calls(lambda: model(batch), float(seconds)))
    if isinstance(model, Predictor) and provider == "cuda":
        timing["on_device_p50_ms"] = time_calls(model.bound(batch).run_on_device, float(seconds)).p50_ms
    print(json.dumps(timing))


if __name__ == "__main__":
    _time_this_process(*sys.argv[1:])
