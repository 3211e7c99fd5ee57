"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Data = Annotated[
    str,
    Argument(help="Class folders, a table, an .npz file, cifar10, cifar100, svhn, or the sample: digits."),
]
Test = Annotated[str | None, Option(help="Test data. Default: DATA's test part, or else 15% of its rows.")]
Label = Annotated[str | None, Option(help="The column of a table that holds the class.")]
Group = Annotated[str | None, Option(help="A column whose equal values stay on one side of every split.")]
Ignore = Annotated[list[str] | None, Option(help="A column that is not to be an input. May be repeated.")]
Use = Annotated[list[str] | None, Option(help="A column to learn from that would be left out. May be repeated.")]
Images = Annotated[str | None, Option(help="The folder of the photos that a table names.")]
Encoding = Annotated[str | None, Option(help="Of a text table, such as cp1251. Default: detected.")]
Header = Annotated[bool, Option(" /--no-header", help="The table's first row is data.", show_default=False)]
BACKBONE = "paper, fast, balanced, accurate, large or a timm name; NAME@160 sets the size."
Backbone = Annotated[str, Option(help=BACKBONE)]
Weights = Annotated[Path | None, Option(help="A local file of the backbone's weights, for work offline.")]
Crop = Annotated[Literal["none", "centre"], Option(help="What the model sees: the whole frame, or its central square.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Ood = Annotated[list[str] | None, Option(help="Unfamiliar input, which needs no labels. May be repeated.")]
Shift = Annotated[
    str | None, Option(help="Also measure under shift: `generated`, or the folder of the official CIFAR-10-C.")
]
ShiftRows = Annotated[int, Option(help="How many rows each kind and severity of shift is measured on.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

KEEP = "The share of familiar input that is not called unknown."
COVERAGE = "How often the prediction set holds the true class."
PER_CLASS = "Make the coverage hold for each class, and spare rare ones false unknowns."
MAX_ERROR = "The most that may be wrong among the answers that are accepted without review."
Unknown = Annotated[
    list[str] | None, Option(metavar="DATA", help="Examples of what must be called unknown. May be repeated.")
]
Cost = Annotated[
    list[str] | None,
    Option(metavar="CLASS=WEIGHT", help="What missing that class costs, where the others cost 1. May be repeated."),
]
PROVIDER = "cpu, cuda or any installed provider."
