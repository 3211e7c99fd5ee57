"""The names of a model's classes, in the order of its outputs."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from voltakit.data.dataset import Dataset
from voltakit.data.labels import sorted_classes
from voltakit.data.wording import first_line, listing
from voltakit.errors import VoltakitError

logger = logging.getLogger(__name__)


def name_classes(given: str | Path | Sequence[str] | None, dataset: Dataset, count: int) -> tuple[str, ...]:
    assert dataset.labels is not None
    if given is None:
        found = sorted_classes(dataset.labels)
        # torchvision and Keras number folders by plain string order, in which 10 comes before 2.
        names = sorted(found) if Path(dataset.source).is_dir() else list(found)
    else:
        names = _read(given) if isinstance(given, str | Path) else [str(name) for name in given]
    if len(names) != count:
        raise VoltakitError(
            f"The model has {count:,} classes, and {'the data has' if given is None else '--classes names'} "
            f"{len(names):,}. Pass all the model's, in its order, as --classes FILE or --classes a,b,c."
        )
    if given is None:
        logger.info("Taking the classes in sorted order, unless --classes says otherwise: %s.", listing(names))
    repeated = {name for name, times in Counter(names).items() if times > 1}
    if repeated:  # ImageNet has two cranes
        logger.warning("Added the output's number to names that stand twice: %s.", listing(sorted(repeated)))
    return tuple(f"{name} ({place})" if name in repeated else name for place, name in enumerate(names))


def _read(given: str | Path) -> list[str]:
    """A comma list, a file with a name on each line, a JSON list, or a Hugging Face config."""
    if isinstance(given, str) and "," in given:
        return [name.strip() for name in given.split(",")]
    try:
        text = Path(given).expanduser().read_text("utf-8-sig")
        if Path(given).suffix.lower() != ".json":
            return [line.strip() for line in text.splitlines() if line.strip()]
        stored = json.loads(text)
        if isinstance(stored, dict):
            numbered = stored.get("id2label", stored)
            stored = [numbered[str(place)] for place in range(len(numbered))]
        return [str(name) for name in stored]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise VoltakitError(
            f"Cannot read class names from {given} ({first_line(error)}). Give a text file with one on each line, "
            "a JSON list, a Hugging Face config.json, or names with commas between."
        ) from error
