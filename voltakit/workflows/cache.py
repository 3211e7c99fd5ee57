"""`cache`: the size of what is cached, and clearing it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from voltakit.storage.cache import CACHE_SECTIONS, cache_folder


@dataclass(frozen=True)
class CacheUsage:
    folder: Path
    bytes_by_section: dict[str, int]  # before any clearing
    cleared: bool


def cache(*, clear: bool = False) -> CacheUsage:
    """Only voltakit's own subfolders are counted or removed, whatever else VOLTAKIT_CACHE holds."""
    sections = {name: cache_folder(name) for name in CACHE_SECTIONS}
    sizes = {
        name: sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        for name, folder in sections.items()
    }
    if clear:
        for folder in filter(Path.exists, sections.values()):
            shutil.rmtree(folder)
    return CacheUsage(cache_folder(), sizes, clear)
