"""Where the cache lives, and writing files so that a reader never sees half of one."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from voltakit.errors import VoltakitError

CACHE_SECTIONS = ("features", "graphs", "digests", "datasets", "comparisons")


def cache_folder(section: str | None = None) -> Path:
    root = Path(os.environ.get("VOLTAKIT_CACHE") or user_cache_path("voltakit")).expanduser()
    # The prefix keeps clearing the cache away from a user's own `datasets` in the same place.
    return root if section is None else root / f"voltakit-{section}"


def check_not_an_input(target: str | Path | None, inputs: Iterable[str | Path | None]) -> None:
    if (
        target
        and Path(target).exists()
        and any(path and Path(path).exists() and Path(target).samefile(path) for path in inputs)
    ):
        raise VoltakitError(f"Writing {target} would replace an input. Choose another name.")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder at, which becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
        draft = Path(folder) / target.name
        yield draft
        # Without this, a power cut could keep the new name and lose the bytes.
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        draft.replace(target)
