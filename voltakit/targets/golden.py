"""A made-up input, and what a saved file answers to it. No training data goes into either."""

import io
import json
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from voltakit.arrays import Floats, Pixels
from voltakit.data.dataset import Column
from voltakit.runtime.json_lines import json_formatter
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.predictor import Model

EXPECTED = "golden-expected.jsonl"
PICTURE_SIZE = (240, 320)  # not square, so that swapped sides show
TABLE_ROWS = 4
PICTURES_TRIED, NUDGES = 8, 6


def input_name(is_table: bool) -> str:
    return "golden-input.json" if is_table else "golden-input.png"


def golden_files(model: Model) -> dict[str, bytes]:
    columns, fixed_shape = model.metadata.columns, model.metadata.fixed_shape
    file = input_name(columns is not None)
    if columns is None:
        pixels = _steady_picture(model, *(fixed_shape[1:3] if fixed_shape else PICTURE_SIZE))
        Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")  # lossless: every decoder gives these pixels
        content, outputs, names = stream.getvalue(), model(pixels[None]), [file]
    else:
        values = _table(columns)
        rows = [{column.name: _cell(column, row[place]) for place, column in enumerate(columns)} for row in values]
        # The first row again, spelled as people do, shows whether an app matches categories as `predict` does.
        rows.append({column.name: _respelled(column, rows[0][column.name]) for column in columns})
        values = np.vstack([values, values[:1]])
        content, outputs = (json.dumps(rows, indent=2) + "\n").encode(), model(values)
        names = [f"{file}:{number + 1}" for number in range(len(rows))]
    return {file: content, EXPECTED: json_formatter(model.metadata.classes)(names, outputs).encode()}


def _steady_picture(model: Model, height: int, width: int) -> Pixels:
    """One whose decisions survive a little noise, as runtimes round differently, above all at int8."""
    rng = np.random.default_rng(0)
    for _ in range(PICTURES_TRIED):
        picture = _picture(rng, height, width)
        nudged = [picture + rng.integers(0, 4, picture.shape, np.uint8) for _ in range(NUDGES)]
        outputs = Outputs.join([model(pixels[None]) for pixels in (picture, *nudged)])
        if all(
            (rows == rows[0]).all()
            for rows in (outputs.label, outputs.is_unknown, outputs.prediction_set, outputs.is_accepted)
        ):
            break
    return picture


def _picture(rng: np.random.Generator, height: int, width: int) -> Pixels:
    """Blotches of colour over a ramp: flipping it, or swapping its channels, changes the answer."""
    blotches = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
    smooth = np.asarray(blotches.resize((width, height), Image.Resampling.BICUBIC))
    ramp = np.linspace((230, 150, 30), (90, 110, 100), height)[:, None]
    return np.asarray((smooth + ramp) / 2, np.uint8)


def _table(columns: Sequence[Column]) -> Floats:
    """Each row has more missing cells than the last, so that some lie in range whatever the table's scale."""
    rng = np.random.default_rng(0)
    cells = [
        rng.integers(0, len(column.categories), TABLE_ROWS) if column.categories else rng.integers(1, 9, TABLE_ROWS) / 4
        for column in columns
    ]
    values = np.stack(cells, axis=1).astype(np.float32)
    for row, filled in enumerate(np.linspace(len(columns), 0, TABLE_ROWS).round().astype(int)):
        values[row, rng.permutation(len(columns))[filled:]] = np.nan
    return values


def _respelled(column: Column, cell: str | float | None) -> str | float | None:
    if not isinstance(cell, str) or column.categories is None:
        return cell
    alike = [
        name for name in column.categories if name.casefold().removesuffix(".0") == cell.casefold().removesuffix(".0")
    ]
    return f" {cell.swapcase() if len(alike) == 1 and cell.isascii() else cell} "


def _cell(column: Column, value: float) -> str | float | None:
    if math.isnan(value):
        return None
    return column.categories[int(value)] if column.categories else float(value)
