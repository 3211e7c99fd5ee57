"""Choosing and typing a table's input columns for training, and matching a table to a trained model's."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from voltakit.arrays import Floats, Ints
from voltakit.data.dataset import Column, Rows
from voltakit.data.labels import sorted_classes, warn_of_lookalikes
from voltakit.data.limits import MAX_CATEGORIES
from voltakit.data.tables.cells import MISSING, Survey, survey
from voltakit.data.tables.numerals import read_numbers, read_plain
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError
from voltakit.storage.spool import assemble
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|row ?(id|number)?|unnamed: \d+|__index_level_\d+__)"
    r"|.*[a-z](Id|ID)"
)
_MIN_IDENTIFIER_VALUES = 10  # fewer values than this may all differ, or count up, by chance


def infer_rows(sheet: Sheet, places: Sequence[int]) -> Rows:
    """Type the columns at `places`, and leave out those that a model cannot learn from."""
    reasons: dict[int, str] = {}
    plain: dict[int, Floats] = {}
    written: dict[int, Survey] = {}
    typed: dict[int, tuple[Column, Floats]] = {}
    for place in places:
        if not sheet.header[place]:
            if survey(sheet, place).cells:
                reasons[place] = "unnamed"
        elif _is_named_identifier(sheet, place):
            reasons[place] = "identifier"
        elif (values := read_plain(sheet, place)) is not None:
            plain[place] = values
        elif _holds_numbers(found := survey(sheet, place)):
            written[place] = found
        elif reason := _why_not_categories(found):
            reasons[place] = reason
        else:
            typed[place] = _infer_categories(sheet, place, found)
    for place, values in read_numbers(sheet, plain, written).items():
        typed[place] = Column(sheet.header[place]), values
    reasons |= {place: why for place, pair in typed.items() if (why := _why_useless(*pair, sheet.numbers))}

    kept = [typed[place] for place in places if place in typed and place not in reasons]
    if not kept:
        left_out = f" Left out: {_describe(sheet, reasons)}." if reasons else ""
        raise VoltakitError(
            f"{sheet.path} has no column to learn from.{left_out} Add columns of numbers or categories."
        )
    if reasons:
        logger.info("Left out of %s: %s.", sheet.path.name, _describe(sheet, reasons))
    for column, _ in kept:
        sheet.find(column.name)  # refuses a name used twice, which could not be matched at prediction
    return _rows(sheet, kept)


def match_rows(sheet: Sheet, columns: tuple[Column, ...]) -> Rows:
    """Read a trained model's columns, by name and typed as they were in training."""
    by_place = {place: column for column in columns if (place := sheet.find(column.name)) is not None}
    if len(by_place) < len(columns):
        absent = [column.name for column in columns if column not in by_place.values()]
        raise VoltakitError(
            f"{sheet.path} lacks {counted(len(absent), 'column')} that the model needs: {listing(absent)}. "
            f"{sheet.suggest(absent[0])} Rename or add what is missing; its cells may be empty."
        )
    quick = {place: read_plain(sheet, place) for place, column in by_place.items() if column.categories is None}
    numbers = read_numbers(
        sheet,
        plain={place: values for place, values in quick.items() if values is not None},
        written={place: survey(sheet, place) for place, values in quick.items() if values is None},
    )
    typed = [
        (column, numbers[place] if place in numbers else _match_categories(sheet, place, column))
        for place, column in by_place.items()
    ]
    return _rows(sheet, typed)


def _rows(sheet: Sheet, typed: list[tuple[Column, Floats]]) -> Rows:
    columns, values = zip(*typed, strict=True)
    table = assemble((len(sheet), len(columns)), np.float32, lambda rows: np.stack([v[rows] for v in values], 1))
    return Rows(table, columns, str(sheet.path), sheet.numbers)


def _is_named_identifier(sheet: Sheet, place: int) -> bool:
    """A `store_id` with a few values says something about a row; one with many only names it."""
    if not _IDENTIFIER_NAME.fullmatch(sheet.header[place]):
        return False
    found = survey(sheet, place)
    return found.distinct > min(found.cells / 2, MAX_CATEGORIES)


def _holds_numbers(found: Survey) -> bool:
    """Whether any words are strays among numbers, unlike the "5more" of the categories 2, 3, 4, 5more."""
    words, distinct_words = found.cells - found.numbers, found.distinct - found.distinct_numbers
    are_words_rare = words < found.numbers and words <= max(2, found.cells / 50)
    return not words or are_words_rare or found.distinct_numbers > max(10, 5 * distinct_words)


def _why_not_categories(found: Survey) -> str | None:
    if found.dates > found.cells / 2:
        return "date or time"
    is_varied = found.distinct > max(2 * _MIN_IDENTIFIER_VALUES, min(found.cells / 2, 10 * MAX_CATEGORIES))
    never_repeats = found.distinct == found.cells >= _MIN_IDENTIFIER_VALUES
    is_prose = found.sentences > found.cells / 2 and found.distinct > 100
    return "identifier or free text" if is_varied or never_repeats or is_prose else None


def _why_useless(column: Column, values: Floats, numbers: Ints) -> str | None:
    if np.isnan(values).all():
        return "empty"
    if len(values) > 1 and (values == values[0]).all():
        return "constant"
    offset = values[0] - numbers[0]
    counts_rows = offset in (0, -1) and len(values) >= _MIN_IDENTIFIER_VALUES and (values - numbers == offset).all()
    return "row number" if counts_rows and column.categories is None else None


def _infer_categories(sheet: Sheet, place: int, found: Survey) -> tuple[Column, Floats]:
    name = sheet.header[place]
    spellings, codes = sheet.factorise(place)
    counts = dict(zip(spellings, np.bincount(codes).tolist(), strict=True))
    present = [spelling for spelling in spellings if spelling.lower() not in MISSING]
    if len(present) > MAX_CATEGORIES:
        logger.warning(
            "Column %r has %s categories. The commonest %s are kept and the rest count as missing.",
            name,
            f"{len(present):,}",
            f"{MAX_CATEGORIES:,}",
        )
        present = sorted(present, key=lambda spelling: (-counts[spelling], spelling))[:MAX_CATEGORIES]
    categories = sorted_classes(present)
    warn_of_lookalikes(categories, f"Column {name!r}")
    if found.numbers > found.cells / 2:
        logger.warning(
            "Column %r mixes numbers with words like %s, so each value is a category. "
            "To read it as numbers, correct or empty the words.",
            name,
            listing(categories[-1:]),
        )
    return Column(name, categories), _indices(spellings, categories)[codes]


def _match_categories(sheet: Sheet, place: int, column: Column) -> Floats:
    spellings, codes = sheet.factorise(place)
    indices = _indices(spellings, column.categories or ())
    unseen = sorted(
        spelling
        for spelling, index in zip(spellings, indices, strict=True)
        if np.isnan(index) and spelling.lower() not in MISSING
    )
    if unseen:
        logger.warning(
            "Column %r has values not seen in training, which count as missing: %s.",
            column.name,
            listing(unseen, 5),
        )
    return indices[codes]


def _indices(spellings: list[str], categories: tuple[str, ...]) -> Floats:
    """Each spelling's place among the categories. TRUE may stand for true, and 2.0 for 2."""
    exact = {category: index for index, category in enumerate(categories)}
    loose: dict[str, float] = {}
    for category, index in exact.items():
        loose[_loosely(category)] = np.nan if _loosely(category) in loose else index
    found = [exact.get(spelling, loose.get(_loosely(spelling), np.nan)) for spelling in spellings]
    return np.array(found, dtype=np.float32)


def _loosely(spelling: str) -> str:
    return spelling.casefold().removesuffix(".0")


def _describe(sheet: Sheet, reasons: dict[int, str]) -> str:
    names = defaultdict(list)
    for place, reason in sorted(reasons.items()):
        names[reason].append(sheet.header[place] or f"column {place + 1}")
    return "; ".join(f"{listing(group)} ({reason})" for reason, group in names.items())
