"""Where the cache lives, and keeping bytes in it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from voltakit.errors import VoltakitError
from voltakit.storage.writing import staged

CACHE_SECTIONS = ("features", "graphs", "digests", "datasets", "unpacked", "comparisons", "tuning")
CHECKSUM_BYTES = 32


def cache_folder(section: str | None = None) -> Path:
    root = Path(os.environ.get("VOLTAKIT_CACHE") or user_cache_path("voltakit")).expanduser()
    # The prefix keeps clearing the cache away from a user's own `datasets` in the same place.
    return root if section is None else root / f"voltakit-{section}"


@contextmanager
def explaining_cache_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VoltakitError(
            f"Cannot write to the cache in {cache_folder()}: {error.strerror}. "
            "Free some space there, or set VOLTAKIT_CACHE to a writable folder."
        ) from error


def write_to_cache(target: Path, content: bytes) -> None:
    with explaining_cache_errors(), staged(target) as draft:
        draft.write_bytes(content)


def remember(target: Path, content: bytes) -> None:
    write_to_cache(target, hashlib.sha256(content).digest() + content)


def remembered(target: Path) -> bytes | None:
    """What `remember` kept there, unless it is gone or damaged."""
    with suppress(OSError), target.open("rb") as stream:
        checksum, content = stream.read(CHECKSUM_BYTES), stream.read()
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None
