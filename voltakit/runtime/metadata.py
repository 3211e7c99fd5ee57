"""What an exported file says about itself."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from voltakit.data.dataset import Column
from voltakit.errors import VoltakitError

FORMAT_VERSION = 1
SIGNATURE = b'"format_version": '  # stands in a file of either format, as plain bytes
ONNX_KEY = "voltakit"
TORCHSCRIPT_FILE = "voltakit.json"


@dataclass(frozen=True)
class Metadata:
    classes: tuple[str, ...]
    method: str
    precision: str
    temperature: float
    thresholds: dict[str, Any]  # `unknown`, and `conformal` for each class
    calibration: dict[str, Any]  # what was asked for, and the rows that it was fitted on
    run_id: str | None = None  # lets `bench` find the test rows, with no path in the file
    backbone: dict[str, Any] | None = None  # name and licence
    preprocessing: dict[str, Any] | None = None
    columns: tuple[Column, ...] | None = None  # for tables
    label_column: str | None = None
    figures: dict[str, Any] = field(default_factory=dict)  # measured at export
    format_version: int = FORMAT_VERSION

    @classmethod
    def blank(cls, columns: tuple[Column, ...] | None = None) -> Self:
        """For a file that is only timed."""
        return cls((), "", "fp32", 1.0, {}, {}, columns=columns)

    @property
    def input_name(self) -> str:
        return "image" if self.columns is None else "features"

    @property
    def fixed_shape(self) -> list[int] | None:
        """[N, H, W, 3], for a file that takes no other."""
        return (self.preprocessing or {}).get("fixed_shape")

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes | None, origin: object) -> Self:
        if not text:
            raise VoltakitError(f"{origin} is not a voltakit model. Make one with `voltakit export`.")
        try:
            stored = json.loads(text)
            check_version(stored["format_version"], FORMAT_VERSION, origin)
            stored["classes"] = tuple(stored["classes"])
            stored["columns"] = columns_from_json(stored["columns"])
            return cls(**{entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored})
        except (ValueError, KeyError, TypeError) as error:
            raise VoltakitError(f"The metadata of {origin} is damaged. Export it again.") from error


def check_version(found: int, known: int, origin: object) -> None:
    if found > known:
        raise VoltakitError(
            f"{origin} has format version {found}, and this voltakit reads up to {known}. Upgrade voltakit."
        )


def columns_from_json(stored: list[dict[str, Any]] | None) -> tuple[Column, ...] | None:
    if stored is None:
        return None
    return tuple(
        Column(column["name"], None if column["categories"] is None else tuple(column["categories"]))
        for column in stored
    )
