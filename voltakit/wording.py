"""Pieces of messages that all layers share."""

from collections.abc import Sequence


def listing(names: Sequence[str], most: int = 8) -> str:
    """Quote names on one line, with control characters escaped, and count those past the first `most`."""
    shown = ", ".join(repr(name if len(name) <= 60 else name[:57] + "...") for name in map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
