"""The parts that a report is made of, and writing them as one HTML file that needs nothing else."""

import base64
import io
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from voltakit.arguments import user_path
from voltakit.errors import VoltakitError
from voltakit.report.style import chart
from voltakit.storage.writing import check_replaceable, staged
from voltakit.wording import STRAY_CONTROLS

logger = logging.getLogger(__name__)

SIGNATURE = '<meta name="generator" content="voltakit">'
ROW_INCHES = 11.7  # a chart that fills its row at this width has text of the page's size
MACHINE_TITLES = {"cpu": "CPU", "gpus": "GPUs", "onnxruntime": "ONNX Runtime", "voltakit": "voltakit"}

Tone = Literal["plain", "good", "doubtful", "bad", "absent"]


@dataclass(frozen=True)
class Card:
    question: str
    answer: str
    detail: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Verdict:
    summary: str
    cards: Sequence[Card]
    title: str = ""


@dataclass(frozen=True)
class Panel:
    title: str
    note: str
    image: str | None  # a data address; None where there was nothing to draw, and the note says why
    source: str = ""  # the name of the input that the image shows


@dataclass(frozen=True)
class Marked:
    """A cell that stands out."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Marked]]
    folded_as: str = ""  # the line that a long table hides behind
    numeric: bool = True


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    panels: Sequence[Panel] = ()
    columns: int = 1
    tables: Sequence[Table] = ()


def data_address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def drawn(draw: Callable[[Figure], object], columns: int, height: float = 3.1) -> str:
    """A chart for a row of so many, as an SVG image. A browser runs nothing in an image."""
    saved = io.BytesIO()
    with chart(ROW_INCHES / columns - 0.15 * (columns > 1), height) as figure:
        draw(figure)
        figure.savefig(saved, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return data_address("image/svg+xml", saved.getvalue())


def settings_section(machine: Mapping[str, Any], *tables: Table) -> Section:
    def text(value: object) -> str:
        parts = [f"{key}={item}" for key, item in value.items()] if isinstance(value, dict) else value
        return ", ".join(parts) if isinstance(parts, list) else str(parts)

    rows = [[MACHINE_TITLES.get(name, name.replace("_", " ").capitalize()), text(machine[name])] for name in machine]
    return Section("Hardware and settings", tables=[*tables, Table(["Machine", ""], rows, numeric=False)])


def check_report_path(path: str | Path) -> Path:
    """Call this before long work. A report replaces an earlier report, and nothing else."""
    path = user_path(path)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise VoltakitError(f"A report is one file whose name ends in .html, unlike {path}.")
    check_replaceable(path, _is_report)
    return path


def _is_report(path: Path) -> bool:
    with path.open("rb") as stream:
        return SIGNATURE.encode() in stream.read(500).partition(b"<title")[0]


def write_page(
    path: str | Path, title: str, facts: Iterable[str], verdicts: Sequence[Verdict], sections: Iterable[Section]
) -> None:
    loader = PackageLoader("voltakit.report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = templates.get_template("page.html").render(
        signature=SIGNATURE, title=title, facts=[*facts, date.today()], verdicts=verdicts, sections=sections
    )
    with staged(check_report_path(path)) as draft:
        draft.write_text(page.translate(STRAY_CONTROLS), encoding="utf-8", errors="backslashreplace")
    logger.info("Wrote the report %s.", path)
