"""Pieces of messages that all layers share."""

from collections.abc import Mapping, Sequence

CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
STRAY_CONTROLS = {code: text for code, text in CONTROL_CHARACTERS.items() if chr(code) not in "\t\r\n"}


def printable(text: object) -> str:
    """Escape what a terminal would take as a command."""
    return str(text).translate(CONTROL_CHARACTERS)


def listing(names: Sequence[str], most: int = 8) -> str:
    """Quote names on one line, with control characters escaped, and count those past the first `most`."""
    shown = ", ".join(repr(name if len(name) <= 60 else name[:57] + "...") for name in map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def class_counts(counts: Mapping[str, int], most: int = 40) -> str:
    shown = ", ".join(f"{listing([name])} ({count:,})" for name, count in list(counts.items())[:most])
    return shown if len(counts) <= most else f"{shown} and {len(counts) - most:,} more"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
