"""Do coverage and the false-unknown rate keep their promises? Many fresh samples, each through the whole training."""

from pathlib import Path

import numpy as np
from common import publish, run_parts

import voltakit

# Enough for a standard error of about 0.7 points of coverage or less, which tells 88% from 90%.
REPEATS = {50: 100, 200: 24, 2000: 8, 10_000: 6, 50_000: 3}
FRESH_ROWS = 5000


def write_sample(path: Path, rows: int, size: int, rng: np.random.Generator) -> Path:
    """Five classes that overlap so much that the top label alone is far from the coverage."""
    means = np.random.default_rng(size).normal(size=(5, size)) * 1.5 / size**0.5
    labels = rng.integers(0, 5, rows)
    np.savez(path, features=(means[labels] + rng.standard_t(8, (rows, size))).astype(np.float32), labels=labels)
    return path


def guarantees(data: Path, work: Path) -> None:
    table = []
    for size, kind in ((8, "8 columns"), (128, "128 features")):
        for rows, repeats in REPEATS.items():
            results = []
            for seed in range(repeats):
                rng = np.random.default_rng([rows, seed])
                train, test = (write_sample(work / f"{n}.npz", n, size, rng) for n in (rows, FRESH_ROWS))
                results.append(voltakit.train(train, test=test, seed=seed, out=work / f"{size}-{rows}-{seed}"))
            figures = np.array([[result.test.coverage, result.test.false_unknown] for result in results])
            cells = (
                f"{mean:.1%} ± {error:.1%}"
                for mean, error in zip(figures.mean(0), figures.std(0, ddof=1) / repeats**0.5, strict=True)
            )
            table.append([kind, f"{rows:,}", repeats, "cross-fitted" if results[0].folds else "held out", *cells])
            print(table[-1], flush=True)
    publish(
        "accuracy.md", "guarantees", ["Input", "Rows", "Samples", "Calibration", "Coverage", "False unknowns"], table
    )


if __name__ == "__main__":
    run_parts(__doc__, {"guarantees": guarantees})
