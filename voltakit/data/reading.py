"""What a user may say about how their data is read, where voltakit would otherwise guess."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voltakit.arguments import as_list, user_path


@dataclass(frozen=True)
class Reading:
    ignore: tuple[str, ...] = ()  # columns that are never inputs
    use: tuple[str, ...] = ()  # columns that are inputs, whatever they look like
    images: str | None = None  # the folder of the photos that a table names
    encoding: str | None = None
    header: bool = True

    @classmethod
    def of(
        cls,
        images: str | Path | None,
        encoding: str | None,
        header: bool,
        ignore: str | Sequence[str] | None = None,
        use: str | Sequence[str] | None = None,
    ) -> Self:
        folder = None if images is None else os.path.abspath(user_path(images))  # noqa: PTH100 - a link keeps its name
        ignored, used = (() if names is None else tuple(as_list(names)) for names in (ignore, use))
        return cls(ignored, used, folder, encoding, header)


AS_SAVED = Reading()
