"""Answer photos or table rows with a voltakit model: python classify.py MODEL INPUT..."""

import json
import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # only works before ONNX Runtime loads

import numpy as np
import onnxruntime as ort
from PIL import Image, ImageOps


class Classifier:
    def __init__(self, path: str) -> None:
        self.session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
        metadata = json.loads(self.session.get_modelmeta().custom_metadata_map["voltakit"])
        self.classes, self.columns = metadata["classes"], metadata["columns"]

    def classify_photo(self, path: str) -> dict[str, Any]:
        with Image.open(path) as photo:
            upright = ImageOps.exif_transpose(photo)
        if upright.mode.startswith("I;16"):  # Pillow's own conversion would clip it
            levels = np.asarray(upright)  # a camera often fills only 10, 12 or 14 of the bits
            bits = (
                next(bits for bits in (10, 12, 14, 16) if int(levels.max()) < 2**bits) if (levels % 257).any() else 16
            )
            upright = Image.fromarray((levels >> (bits - 8)).astype(np.uint8))
        on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
        return self._run({"image": np.asarray(on_white.convert("RGB"))[None]})

    def classify_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return self._run({"features": np.array([[encode(row, column) for column in self.columns]], np.float32)})

    def _run(self, feed: dict[str, np.ndarray]) -> dict[str, Any]:
        names = ["label", "confidence", "probabilities", "ood_score", "is_unknown", "prediction_set", "is_accepted"]
        out = {name: batch[0].tolist() for name, batch in zip(names, self.session.run(names, feed), strict=True)}
        return out | {
            "label": self.classes[out["label"]],
            "probabilities": dict(zip(self.classes, out["probabilities"], strict=True)),
            "ood_score": out["ood_score"] if math.isfinite(out["ood_score"]) else None,
            "prediction_set": list(compress(self.classes, out["prediction_set"])),
        }


def encode(row: dict[str, Any], column: dict[str, Any]) -> float:
    """A category is its place in the column's list. NaN stands for missing or unseen."""
    if column["name"] not in row:
        raise ValueError(f"a row lacks the column {column['name']!r}; give null for a missing value")
    cell, categories = row[column["name"]], column["categories"]
    if cell is None or cell == "":
        return math.nan
    if categories is None:
        return float(cell)
    # As `voltakit predict` does: without what cannot be seen, then exactly, or else as the one category in any case.
    text = unicodedata.normalize("NFC", cell if isinstance(cell, str) else json.dumps(cell))
    text = " ".join(re.sub("[\ufeff\u200b\u200e\u200f\x1a]", "", text).split())
    if text in categories:
        return categories.index(text)
    alike = [index for index, category in enumerate(categories) if loosely(category) == loosely(text)]
    return alike[0] if len(alike) == 1 else math.nan


def loosely(text: str) -> str:
    return text.casefold().removesuffix(".0")


def answers(model: Classifier, path: str) -> Iterator[dict[str, Any]]:
    if model.columns is None:
        yield {"input": path} | model.classify_photo(path)
    else:
        for number, row in enumerate(json.loads(Path(path).read_bytes()), 1):
            yield {"input": f"{path}:{number}"} | model.classify_row(row)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("Usage: python classify.py MODEL INPUT...")
    path = sys.argv[1]
    try:
        model = Classifier(path)
        for path in sys.argv[2:]:
            for answer in answers(model, path):
                print(json.dumps(answer))
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        sys.exit(f"Error: {path}: {error}")
