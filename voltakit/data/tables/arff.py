"""Weka's and OpenML's ARFF files as rows of text, under a row of names."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from voltakit.errors import VoltakitError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf"[,\t] *({_QUOTED}|[^,\t]*)")
_SPARSE_CELL = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]*)")


def arff_rows(blocks: Iterable[str], path: Path) -> Iterator[list[str]]:
    stripped = (line.strip() for block in blocks for line in block.split("\n"))
    lines = (line for line in stripped if line and not line.startswith("%"))
    names, zeros = [], []
    for line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            names.append(_unquoted(attribute[1]))
            zeros.append(_cells(attribute[2][1:].rstrip("}"))[0] if attribute[2].startswith("{") else "0")
    if not names:
        raise VoltakitError(f"{path} is not ARFF, as it has no @attribute lines. If it is CSV, rename it.")
    yield names
    for line in lines:
        yield _sparse_cells(line, zeros) if line.startswith("{") else _cells(line)


def _cells(line: str) -> list[str]:
    return [_unquoted(cell) for cell in _CELL.findall(f",{line}")]


def _sparse_cells(line: str, zeros: list[str]) -> list[str]:
    """A sparse row leaves out its zeros, and the zero of a nominal attribute is its first value."""
    given = {int(place): _unquoted(cell) for place, cell in _SPARSE_CELL.findall(line)}
    return [given.get(place, zero) for place, zero in enumerate(zeros)]


def _unquoted(cell: str) -> str:
    if cell.startswith(("'", '"')):
        return re.sub(r"\\(.)", r"\1", cell[1:-1])
    return "" if cell.strip() == "?" else cell.strip()
