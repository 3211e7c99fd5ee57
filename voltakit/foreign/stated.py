"""What an ONNX file says of itself in its metadata: Ultralytics' entries, and ONNX's own for images and licences."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import onnx

from voltakit.errors import VoltakitError

NOMINAL_RANGES = {"nominalrange_0_255": "0 to 255", "normalized_0_1": "0 to 1", "normalized_1_1": "-1 to 1"}
BLUE_FIRST = {"rgb8": False, "bgr8": True}


@dataclass(frozen=True)
class Stated:
    """None, or nothing, where the file does not say."""

    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    licence: str = "unknown"
    size: tuple[int, int] | None = None
    pixel_range: str | None = None
    bgr: bool | None = None
    crop: float | None = None

    @classmethod
    def by(cls, model: onnx.ModelProto) -> Self:
        entries = {entry.key.lower(): entry.value.strip() for entry in model.metadata_props}

        def first(*keys: str) -> str:
            return next((entries[key] for key in keys if entries.get(key)), "")

        is_ultralytics = "ultralytics" in (first("author") + first("description")).lower()
        if is_ultralytics and (task := first("task") or "classify") != "classify":
            raise VoltakitError(f"This Ultralytics model's task is {task!r}. Give one whose task is 'classify'.")
        return cls(
            classes=_names(first("names", "class_names", "classes", "labels", "id2label")),
            columns=_names(first("feature_names")),
            licence=first("license", "licence", "model_license") or "unknown",
            size=_size(first("imgsz")),
            pixel_range=NOMINAL_RANGES.get(
                first("image.nominalpixelrange").lower(), "0 to 1" if is_ultralytics else None
            ),
            bgr=BLUE_FIRST.get(first("image.bitmappixelformat").lower(), False if is_ultralytics else None),
            crop=1.0 if is_ultralytics else None,
        )


def names_in_order(stored: Any) -> list[str]:
    """From a list, or from a mapping between names and their numbers in either direction."""
    if isinstance(stored, dict):
        is_by_name = all(isinstance(place, int) for place in stored.values())
        numbered = {str(place): name for place, name in (each[::-1] if is_by_name else each for each in stored.items())}
        if absent := [place for place in range(len(stored)) if str(place) not in numbered]:
            raise ValueError(f"no name has the number {absent[0]}")
        stored = [numbered[str(place)] for place in range(len(stored))]
    if not isinstance(stored, list | tuple):
        raise TypeError("it is neither a list nor a mapping")
    return [str(name) for name in stored]


def _parsed(text: str) -> Any:
    """Ultralytics writes Python's spelling, and most others JSON."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(text)
    return [name.strip() for name in text.split(",")] if "," in text else None


def _names(text: str) -> tuple[str, ...]:
    with suppress(ValueError, TypeError):
        return tuple(names_in_order(_parsed(text)))
    return ()


def _size(text: str) -> tuple[int, int] | None:
    match _parsed(text):
        case int(side) | [int(side)]:
            return side, side
        case [int(height), int(width)]:
            return height, width
    return None
