"""The names of a model's classes, in the order of its outputs, and whether its answers bear them out."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voltakit.arguments import user_path
from voltakit.arrays import Ints
from voltakit.data.dataset import Dataset
from voltakit.data.labels import sorted_classes
from voltakit.data.suffixes import ZIP_SUFFIX, suffix_of
from voltakit.errors import VoltakitError
from voltakit.foreign.stated import names_in_order
from voltakit.wording import first_line, listing

logger = logging.getLogger(__name__)

LEAST_KAPPA = 0.1  # of the way from chance to always right
MISTAKEN_ROWS, MISTAKEN_SHARE = 5, 0.8


def name_classes(
    given: str | Path | Sequence[str] | None, dataset: Dataset, count: int, stated: Sequence[str] = ()
) -> tuple[str, ...]:
    """As they are given, or else as the model's file states them, or else the data's in sorted order."""
    assert dataset.labels is not None
    found = sorted_classes(dataset.labels)
    if given is not None:
        names = _read(given) if isinstance(given, str | Path) else [str(name) for name in given]
    elif len(stated) == count and (names := _as_the_data_spells(stated, found)):
        logger.info("Taking the classes that the model names: %s.", listing(names))
    else:
        # torchvision, Keras and scikit-learn number names by plain string order, in which cat10 comes before cat2.
        are_words = dataset.columns and not all(re.fullmatch(r"-?[\d.]+", name) for name in found)
        are_folders = Path(dataset.source).is_dir() or suffix_of(dataset.source) == ZIP_SUFFIX
        names = sorted(found) if are_words or are_folders else list(found)
        if len(names) == count:
            logger.info("Taking the classes in sorted order, unless --classes says otherwise: %s.", listing(names))
    if len(names) != count:
        raise VoltakitError(
            f"The model has {count:,} classes, and {'the data has' if given is None else '--classes names'} "
            f"{len(names):,}. Pass all the model's, in its order, as --classes FILE or --classes a,b,c."
        )
    repeated = {name for name, times in Counter(names).items() if times > 1}
    if repeated:  # ImageNet has two cranes
        logger.warning("Added the output's number to names that stand twice: %s.", listing(sorted(repeated)))
    return tuple(f"{name} ({place})" if name in repeated else name for place, name in enumerate(names))


def near_chance(answers: Ints, labels: Ints) -> str | None:
    """Says so if the answers do little better than they would shuffled among the rows (Cohen's kappa)."""
    size, rows = int(max(answers.max(), labels.max())) + 1, len(labels)
    asked, given = np.bincount(labels, minlength=size) / rows, np.bincount(answers, minlength=size) / rows
    accuracy, chance = (answers == labels).mean(), asked @ given
    noise = np.sqrt(np.maximum(0, chance + chance**2 - (asked * given) @ (asked + given)) / rows)
    if accuracy - chance > max(LEAST_KAPPA * (1 - chance), 2 * noise):
        return None
    return f"The model is right on {accuracy:.1%} of the rows, near chance ({chance:.1%})"


def warn_of_mix_ups(answers: Ints, labels: Ints, classes: Sequence[str]) -> None:
    """A few classes out of order leave the accuracy well above chance."""
    pairs, counts = np.unique(np.column_stack([labels, answers])[answers != labels], axis=0, return_counts=True)
    mistaken = pairs[(counts >= MISTAKEN_ROWS) & (counts >= MISTAKEN_SHARE * np.bincount(labels)[pairs[:, 0]])]
    swapped = mistaken[np.isin(mistaken[:, 1], mistaken[:, 0])]  # a class that is merely hard is mistaken one way
    if mix_ups := [f"{classes[truth]} as {classes[answer]}" for truth, answer in swapped]:
        logger.warning("The model nearly always reads %s. Check the order of --classes.", listing(mix_ups))


def _as_the_data_spells(stated: Sequence[str], found: Sequence[str]) -> list[str]:
    """Nothing where the model only counts its classes from 0, and the data calls them something else."""
    spellings = {name.casefold().removesuffix(".0"): name for name in found if name not in stated}
    names = [name if name in found else spellings.get(name.casefold(), name) for name in stated]
    only_counts = list(stated) == [str(place) for place in range(len(stated))]
    return [] if only_counts and len(found) == len(names) and set(found) != set(names) else names


def check_answers(answers: Ints, labels: Ints, classes: Sequence[str], suspects: str) -> None:
    """`suspects` are what the user should check if the model does no better than chance."""
    warn_of_mix_ups(answers, labels, classes)
    if poor := near_chance(answers, labels):
        raise VoltakitError(f"{poor}, so no file was written. Check {suspects} and the order of --classes.")
    if (present := len(np.unique(labels))) < len(classes):
        logger.warning(
            "The data holds %d of the model's %d classes. The promises hold for input like it, "
            "and the other classes may be called unknown.",
            *(present, len(classes)),
        )


def _read(given: str | Path) -> list[str]:
    """A comma list, a file with a name on each line, a JSON list or mapping, or a Hugging Face config."""
    if isinstance(given, str) and "," in given and not os.path.isfile(given):  # noqa: PTH113 - any length
        return [name.strip() for name in given.split(",")]
    try:
        text = user_path(given).read_text("utf-8-sig")
        if Path(given).suffix.lower() != ".json":
            return [line.strip() for line in text.splitlines() if line.strip()]
        stored = json.loads(text)
        inner = (stored[key] for key in ("id2label", "label2id") if isinstance(stored, dict) and key in stored)
        return names_in_order(next(inner, stored))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise VoltakitError(
            f"Cannot read class names from {given} ({first_line(error)}). Give a text file with one on each line, "
            "a JSON list or mapping, a Hugging Face config.json, or names with commas between."
        ) from error
