"""The copy of a table that DuckDB reads. It takes a path as a pattern, so it never sees the user's own."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voltakit.errors import VoltakitError
from voltakit.storage.writing import NO_ROOM

ROOM_CURE = "Free some space there, or set TMPDIR to a folder on another disk."


def temporary_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError as error:  # Python tries a write in each usual place
        raise VoltakitError(f"The temporary folder is full or read-only. {ROOM_CURE}") from error


@contextmanager
def scratch_file(table: Path) -> Iterator[Path]:
    """An empty file. On Linux it is in no folder, so even a process that is killed leaves nothing behind."""
    try:
        if sys.platform == "linux":
            with tempfile.TemporaryFile() as unnamed:
                yield Path(f"/proc/self/fd/{unnamed.fileno()}")
        else:
            with tempfile.TemporaryDirectory(prefix="voltakit-") as folder:
                yield Path(folder) / "table"
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise VoltakitError(
            f"There is no space in {temporary_folder()} for a working copy of {table.name} ({error.strerror}). "
            f"{ROOM_CURE}"
        ) from error
