"""Conveniences of the public functions' arguments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

Name = TypeVar("Name", bound=str | Path)


def as_list(names: Name | Sequence[Name]) -> list[Name]:
    """One name stands for a list of one, and not for its letters."""
    return [names] if isinstance(names, str | Path) else list(names)


def user_path(path: str | Path) -> Path:
    """With `~` for the home folder, which no shell expands in a call from Python."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises for a file called ~name
