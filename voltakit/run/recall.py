"""Finding a run's rows again, by content, in the data that it was trained on."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voltakit.arrays import Digests, Ints
from voltakit.data.dataset import Dataset, Images, Rows
from voltakit.data.load import load_dataset
from voltakit.errors import VoltakitError
from voltakit.run.folder import Run

logger = logging.getLogger(__name__)

LEAST_FOUND_SHARE = 0.8


def locate(wanted: Digests, among: Digests) -> Ints:
    """Where each wanted digest is among the others, or −1."""
    order = np.argsort(among)
    places = order[np.searchsorted(among, wanted, sorter=order).clip(max=len(among) - 1)]
    return np.where(among[places] == wanted, places, -1)


class Recall:
    """The sources of a run, opened once. `moved` stands in for its training data."""

    def __init__(self, run: Run, moved: str | Path | None = None) -> None:
        self.record = run.record
        self.digests = run.rows().digests
        self.sources: Sequence[str | Path] = [moved or run.record.sources[0], *run.record.sources[1:]]
        self.opened: dict[int, tuple[Dataset, Digests]] = {}

    def source(self, index: int) -> tuple[Dataset, Digests]:
        if index not in self.opened:
            label, columns = self.record.label_column, self.record.columns
            try:
                dataset = load_dataset(self.sources[index], label=label, columns=columns, labelled=False)
            except VoltakitError as error:
                cause = str(error).split(". ")[0].rstrip(".")
                raise VoltakitError(f"This run's data is needed, but {cause}. If it moved, pass --data.") from error
            self.opened[index] = dataset, dataset.inputs.digests()
        return self.opened[index]

    def find(self, rows: Ints, source: int) -> tuple[Ints, Images | Rows]:
        """Those of the run's rows that are still in a source (0 for training data, −1 for test), and their inputs."""
        dataset, digests = self.source(source % len(self.sources))
        places = locate(self.digests[rows], digests)
        found = places >= 0
        if found.mean() < LEAST_FOUND_SHARE:
            raise VoltakitError(
                f"Only {found.sum()} of the {len(rows)} rows needed from {dataset.source} are still there "
                "unchanged. Pass the original data with --data, or train again."
            )
        if not found.all():
            logger.warning("Going on without %d rows that have changed or left %s.", (~found).sum(), dataset.source)
        return rows[found], dataset.inputs.take(places[found])
