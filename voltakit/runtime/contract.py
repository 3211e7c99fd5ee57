"""What each format version of an exported file holds, and how older stored JSON becomes today's."""

import base64
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from voltakit.errors import VoltakitError
from voltakit.runtime.fingerprints import Fingerprints

Record = TypeVar("Record")
Migration = Callable[[dict[str, Any]], None]  # changes stored JSON of the version before


@dataclass(frozen=True)
class Contract:
    """The names of a file's tensors. docs/embedding.md gives their types and meanings."""

    version: int
    photo_input: str
    table_input: str
    outputs: tuple[str, ...]
    readout: tuple[str, ...]  # what the head hands to the decision
    inner: tuple[str, ...]  # other tensors that keep their names
    constants: tuple[str, ...]
    migration: Migration | None = None


def _add_fingerprints(metadata: dict[str, Any]) -> None:
    """In format 1 only a wrapped file knew any rows: those of its distances, by the first four bytes of a digest."""
    if (rows := metadata["calibration"].pop("distance_rows", None)) is not None:
        metadata["fitted_on"] = {"weights": Fingerprints.of_photos(np.frombuffer(base64.b64decode(rows), "S4"), 4)}


_FIRST = Contract(
    version=1,
    photo_input="image",
    table_input="features",
    outputs=("probabilities", "label", "confidence", "ood_score", "is_unknown", "prediction_set"),
    readout=("logits", "cues", "signals", "excess"),
    inner=("features", "embedding", "set_scores"),
    constants=(
        *("temperature", "temperature_centre", "temperature_slopes"),
        *("score_centre", "score_weights", "unknown_threshold", "conformal_threshold"),
    ),
)
_SECOND = replace(
    _FIRST,
    version=2,
    outputs=(*_FIRST.outputs, "is_accepted"),
    constants=(*_FIRST.constants, "score_offsets", "class_costs", "accept_threshold"),
    migration=_add_fingerprints,
)
CONTRACTS = {1: _FIRST, 2: _SECOND}
CONTRACT = CONTRACTS[max(CONTRACTS)]  # what is written


def decode(text: str | bytes, kind: type[Record], migrations: Mapping[int, Migration | None], origin: object) -> Record:
    """Stored JSON of any version up to the last of `migrations`. Damage raises ValueError, KeyError or TypeError."""
    stored = json.loads(text)  # msgspec's own parser refuses the stray surrogates that file names can hold
    if (found := stored["format_version"]) > max(migrations):
        raise VoltakitError(
            f"{origin} has format version {found}, and this voltakit reads up to {max(migrations)}. Upgrade voltakit."
        )
    if found not in migrations:
        raise ValueError(f"there is no format version {found}")
    for version, migrate in migrations.items():
        if migrate is not None and version > found:
            migrate(stored)
    return msgspec.convert(stored, kind)
