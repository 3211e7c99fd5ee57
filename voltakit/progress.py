"""Progress on stderr: a bar where it is a terminal, and otherwise a plain line now and then."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

LINE_SECONDS = 60


@contextmanager
def progress_bar(title: str, total: int | None = None, lines: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves the bar on by so many steps. Without a total, the bar only pulses.

    In a log, work gets a line a minute, and at least as many as `lines`.
    """
    if not sys.stderr.isatty() or total == 0:
        yield _in_lines(title, total, lines) if total else lambda steps: None
        return

    from rich import progress
    from rich.console import Console

    columns: list[progress.ProgressColumn] = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
    ]
    if total:
        columns += [
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
        ]
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps: bar.advance(task, steps)


def _in_lines(title: str, total: int, lines: int) -> Callable[[int], None]:
    start = said = time.monotonic()
    done = 0

    def advance(steps: int) -> None:
        nonlocal done, said
        now, before, done = time.monotonic(), done, done + steps
        if 0 < done < total and (now > said + LINE_SECONDS or lines * done // total > lines * before // total):
            said, (minutes, seconds) = now, divmod(round((now - start) * (total - done) / done), 60)
            logger.info("%s: %d%% done, about %d:%02d left.", title, 100 * done // total, minutes, seconds)

    return advance
