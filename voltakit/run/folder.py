"""A run folder's record and rows, which need no torch to read. docs/architecture.md gives the format."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from voltakit.arrays import Bools, Digests, Ints
from voltakit.calibration.fitting import Policy
from voltakit.data.dataset import Column
from voltakit.data.digests import DIGEST_BYTES
from voltakit.data.splits import Role, Split
from voltakit.errors import VoltakitError
from voltakit.runtime.metadata import check_version, columns_from_json

RUN_FORMAT = 1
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
    backbone: dict[str, Any] | None
    shapes: list[dict[str, Any]]  # of the shipped head, then of each fold's
    test: dict[str, float] | None
    precision: str = "fp32"  # the default at export
    format_version: int = RUN_FORMAT


@dataclass(frozen=True)
class RunRows:
    """Every row that the run was given: its content's hash, its class and what it was used for."""

    digests: Digests
    labels: Ints
    split: Split
    predictions: Ints  # the trained model's label for each test row; −1 for the others

    def were_used(self, digests: Digests, roles: Sequence[Role]) -> Bools:
        """Which of these inputs had one of those roles.

        In a table that repeats by nature, the only kind with copies on two sides, every row is a new observation.
        """
        used = self.split.roles != Role.UNUSED
        contents = np.unique(self.digests[used], return_inverse=True)[1]
        sides = self.split.roles[used].astype(np.int64) * 16 + self.split.folds[used] + 1
        if len(np.unique(contents * 128 + sides)) > contents.max() + 1:
            return np.zeros(len(digests), bool)
        return np.isin(digests, self.digests[np.isin(self.split.roles, roles)])


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @classmethod
    def open(cls, folder: Path) -> Self:
        with reading_run(folder):
            stored = json.loads((folder / RECORD_FILE).read_bytes())
            check_version(stored["format_version"], RUN_FORMAT, folder)
            stored["classes"], stored["policy"] = tuple(stored["classes"]), Policy(**stored["policy"])
            stored["columns"] = columns_from_json(stored["columns"])
            return cls(folder, Record(**stored))

    def rows(self) -> RunRows:
        with reading_run(self.folder):
            stored = safetensors.load_file(self.folder / ROWS_FILE)
            digests = stored["digests"].view(f"S{DIGEST_BYTES}")
            return RunRows(digests, stored["labels"], Split(stored["roles"], stored["folds"]), stored["predictions"])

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


def write_run(folder: Path, record: Record, rows: RunRows) -> None:
    (folder / RECORD_FILE).write_text(json.dumps(asdict(record), indent=2), "utf-8")
    arrays = {"digests": rows.digests.view(np.uint8), "labels": rows.labels, "predictions": rows.predictions}
    (folder / ROWS_FILE).write_bytes(safetensors.save(arrays | asdict(rows.split)))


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
    folder = RUNS if path is None else Path(path)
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
