"""Printing to a terminal, where the user's own text stays text."""

from collections.abc import Iterable, Sequence

from voltakit.wording import printable


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD if header else None, show_header=bool(header), show_edge=False, pad_edge=False)
    for name in header or ["", ""]:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(highlight=False)
    if not console.is_terminal:  # a file has no width to wrap at
        console.width = 1000
    if title:
        console.print(Text(printable(title), style="bold"), soft_wrap=True)
    console.print(table)
    console.print()
