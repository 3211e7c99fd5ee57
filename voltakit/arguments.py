"""Conveniences of the public functions' arguments."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

Name = TypeVar("Name", bound=str | Path)


def as_list(names: Name | Sequence[Name]) -> list[Name]:
    """One name stands for a list of one, and not for its letters."""
    return [names] if isinstance(names, str | Path) else list(names)
