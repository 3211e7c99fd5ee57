"""A run folder's record and rows, which need no torch to read. docs/architecture.md gives the format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from voltakit.arguments import user_path
from voltakit.arrays import Ints
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Column
from voltakit.data.digests import DIGEST_TYPE
from voltakit.data.reading import AS_SAVED, Reading
from voltakit.data.splits import Role, Split
from voltakit.errors import VoltakitError
from voltakit.model.specs import BackboneSpec, Shape
from voltakit.run.plan import Plan
from voltakit.runtime.contract import decode


def _keep_the_answers(record: dict[str, Any]) -> None:
    """Every backbone of format 1 saw the central square, and no threshold had a rank to spare."""
    record["policy"]["spare_ranks"] = 0
    if record["backbone"] is not None:
        record["backbone"]["crop"] = "centre"


MIGRATIONS = {1: None, 2: _keep_the_answers}
RUNS = Path("runs")
RECORD_FILE, ROWS_FILE, EXPORTS_FILE = "run.json", "rows.safetensors", "exports.txt"


@dataclass(frozen=True)
class Record:
    id: str
    created: str
    method: str
    seed: int
    classes: tuple[str, ...]
    policy: Policy
    sources: list[str]  # where the rows came from
    label_column: str | None
    columns: tuple[Column, ...] | None
    backbone: BackboneSpec | None
    shapes: list[Shape]  # of the shipped head, then of each fold's
    test: dict[str, float] | None
    reading: Reading = AS_SAVED
    precision: str = "fp32"  # the default at export
    format_version: int = max(MIGRATIONS)


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @classmethod
    def open(cls, folder: Path) -> Self:
        with reading_run(folder):
            return cls(folder, decode((folder / RECORD_FILE).read_bytes(), Record, MIGRATIONS, folder))

    @cached_property
    def plan(self) -> Plan:
        rows, record = self._rows, self.record
        with reading_run(self.folder):
            units = rows.get("units", np.arange(len(rows["labels"]), dtype=np.uint64))  # format 1 counted every row
            return Plan(
                record.classes, record.columns, rows["digests"].view(DIGEST_TYPE), rows["labels"], units, Split.of(rows)
            )

    @property
    def predictions(self) -> Ints:
        """The trained model's label for each test row; −1 for the others."""
        return self._rows["predictions"]

    @cached_property
    def _rows(self) -> dict[str, NDArray[Any]]:
        with reading_run(self.folder):
            return safetensors.load_file(self.folder / ROWS_FILE)

    def rows_from(self, source: int) -> Ints:
        """The rows that came from the training data (0), or from where the test rows are (−1)."""
        is_test = self.plan.split.roles == Role.TEST
        return np.flatnonzero(is_test == bool(source)) if len(self.record.sources) > 1 else np.arange(len(is_test))

    def exports(self) -> list[Path]:
        """The files exported from this run that are still there."""
        listing = self.folder / EXPORTS_FILE
        names = listing.read_text("utf-8").splitlines() if listing.exists() else []
        return [self.folder / name for name in dict.fromkeys(names) if (self.folder / name).is_file()]

    def note_export(self, path: Path) -> None:
        inside = path.resolve().parent == self.folder.resolve()  # by name alone, so that the run can move
        # A read-only run can still be exported to another folder.
        with suppress(OSError), (self.folder / EXPORTS_FILE).open("a", encoding="utf-8") as listing:
            print(path.name if inside else path.resolve(), file=listing)


def write_run(folder: Path, record: Record, plan: Plan, predictions: Ints) -> None:
    (folder / RECORD_FILE).write_text(json.dumps(asdict(record), indent=2), "utf-8")
    arrays = {
        "digests": plan.digests.view(np.uint8),
        "labels": plan.labels,
        "units": plan.units,
        "predictions": predictions,
    }
    (folder / ROWS_FILE).write_bytes(safetensors.save(arrays | vars(plan.split)))


@contextmanager
def reading_run(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:160]
        raise VoltakitError(f"The run {folder} is damaged ({cause}). Restore it, or train again.") from error


def runs_under(folder: Path) -> list[Run]:
    """The readable runs directly under a folder, newest first."""
    runs = []
    for record in folder.glob(f"*/{RECORD_FILE}"):
        with suppress(VoltakitError):
            runs.append(Run.open(record.parent))
    return sorted(runs, key=lambda run: run.record.created, reverse=True)


def find_run(path: str | Path | None) -> Run:
    """The run in a folder, or else the newest one under it; by default under `runs/`."""
    folder = RUNS if path is None else user_path(path)
    if (folder / RECORD_FILE).exists():
        return Run.open(folder)
    # A damaged newest run must be reported, not passed over for an older one.
    records = sorted(folder.glob(f"*/{RECORD_FILE}"), key=lambda record: record.stat().st_mtime_ns)
    if not records:
        raise VoltakitError(f"There is no run in {folder}. Make one with `voltakit train`, or name its folder.")
    Run.open(records[-1].parent)
    return runs_under(folder)[0]


def find_origin(model: Path, run_id: str | None) -> Run | None:
    """The run that a file was exported from, if it is beside the file or under `runs/`."""
    near = [*runs_under(model.resolve().parent.parent), *runs_under(model.parent), *runs_under(RUNS)]
    return next((run for run in near if run.record.id == run_id), None)
