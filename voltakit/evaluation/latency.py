"""How fast a model answers."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

WARM_UP_SECONDS = 0.2
FEWEST_CALLS, MOST_CALLS = 5, 5000


@dataclass(frozen=True)
class Timing:
    calls: int
    first_call_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    mean_ms: float


@dataclass(frozen=True)
class Speed:
    batch_size: int
    threads: int
    calls: int
    first_call_ms: float
    p50_ms: float  # of a whole batch, from an array in memory to outputs in memory
    p95_ms: float
    p99_ms: float
    throughput: float  # inputs a second
    peak_memory_mb: float  # of the whole process, Python included; not the GPU's
    on_device_p50_ms: float | None = None  # on CUDA: with no copy from or to the host


def time_calls(call: Callable[[], object], seconds: float) -> Timing:
    """Time the first call apart, warm up, then time single calls for about so many seconds."""

    def timed() -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1000

    first = timed()
    warm_at = time.perf_counter() + min(WARM_UP_SECONDS, seconds)
    while time.perf_counter() < warm_at:
        call()
    times: list[float] = []
    done_at = time.perf_counter() + seconds
    while len(times) < FEWEST_CALLS or (time.perf_counter() < done_at and len(times) < MOST_CALLS):
        times.append(timed())
    p50, p95, p99 = np.percentile(times, [50, 95, 99]).tolist()
    return Timing(len(times), first, p50, p95, p99, float(np.mean(times)))
