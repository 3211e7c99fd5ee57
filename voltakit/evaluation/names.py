"""Names for files and data that tell them apart without showing where they are kept."""

import os
from collections.abc import Sequence
from pathlib import Path

from voltakit.evaluation.results import Measurement


def short_names(paths: Sequence[str | Path]) -> list[str]:
    """Each path's last part. Where those are alike, the nearest folder that differs goes before it."""
    wholes = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100 - a link keeps its own name

    def name(parts: tuple[str, ...]) -> str:
        shown, rivals = [parts[-1]], {other for other in wholes if other != parts and other[-1] == parts[-1]}
        for depth in range(2, len(parts) + 1):
            alike = {other for other in rivals if other[-depth:] == parts[-depth:]}
            if alike != rivals:
                shown.insert(0, parts[-depth])
            rivals = alike
        return Path(*shown).as_posix()

    return [name(parts) for parts in wholes]


def source_names(sources: Sequence[object]) -> list[str]:
    """Data that is in memory has no name, and goes by its place."""
    return short_names(
        [each if isinstance(each, str | Path) else f"data {place}" for place, each in enumerate(sources, 1)]
    )


def measurement_names(measurements: Sequence[Measurement]) -> list[str]:
    files = short_names([measurement.model for measurement in measurements])
    return [f"{file} on {measurement.provider}" for file, measurement in zip(files, measurements, strict=True)]
