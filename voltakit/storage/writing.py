"""Writing files so that a reader never sees half of one."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from voltakit.errors import VoltakitError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_replaceable(target: Path, is_ours: Callable[[Path], bool]) -> None:
    """Before long work: `target` can be written, and is new, empty, or a file that voltakit wrote."""
    check_writable(target.absolute().parent)
    if target.is_dir():
        raise VoltakitError(f"{target} is a folder. Name a file.")
    if target.exists() and target.stat().st_size and not is_ours(target):
        raise VoltakitError(
            f"{target} exists, and voltakit did not write it or it was edited since. Choose another name."
        )


def check_writable(folder: Path) -> None:
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise VoltakitError(f"Nothing can be written into {nearest}. Choose a folder that can be written to.")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder at, which becomes `target` if the block succeeds."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
            draft = Path(folder) / target.name
            yield draft
            # Without this, a power cut could keep the new name and lose the bytes.
            for file in draft.iterdir() if draft.is_dir() else [draft]:
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            draft.replace(target)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise VoltakitError(
            f"There is no room to write {target} ({error.strerror}). "
            "Free some space (`voltakit cache --clear` may help) or write elsewhere."
        ) from error


@contextmanager
def staged_folder(target: Path, last: str) -> Iterator[Path]:
    """As `staged`, for a folder. One that exists, such as a mount point, gets its files with `last` at the end."""
    inside = target.is_dir()
    with staged(target / ".finished" if inside else target) as draft:
        draft.mkdir()
        yield draft
    if inside:
        if (target / last).exists():
            raise VoltakitError(f"{target} was filled meanwhile. The new files are in {target / '.finished'}.")
        for file in sorted((target / ".finished").iterdir(), key=lambda file: file.name == last):
            file.replace(target / file.name)
        (target / ".finished").rmdir()
