"""Conveniences of the public functions' arguments."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any


def as_list(given: Any) -> list[Any]:
    """One name, array or table stands for a list of one, and not for its letters, rows or columns."""
    if isinstance(given, str | Path | dict) or hasattr(given, "shape") or not isinstance(given, Collection | Iterator):
        return (
            list(given)
            if getattr(getattr(given, "dtype", None), "kind", "") in ("U", "O") and given.ndim == 1
            else [given]
        )
    return list(given)


def user_path(path: str | Path) -> Path:
    """With `~` for the home folder, which no shell expands in a call from Python."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises for a file called ~name
