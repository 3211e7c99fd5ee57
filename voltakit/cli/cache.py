from typing import Annotated

from typer import Option

import voltakit
from voltakit.report.terminal import print_table


def cache(
    clear: Annotated[bool, Option("--clear", help="Remove it all. Runs and exports stay.")] = False,
) -> None:
    """Show the size of the cache, or clear it."""
    usage = voltakit.cache(clear=clear)
    sizes = usage.bytes_by_section | {"total": sum(usage.bytes_by_section.values())}
    rows = [(name, f"{size / 1e6:,.1f} MB") for name, size in sizes.items()]
    print_table(None, rows, f"{'Removed from' if clear else 'Cache in'} {usage.folder}")
