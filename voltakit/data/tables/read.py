"""A table file to a data set: its label, its groups, and inputs that are columns or image paths."""

import logging
from collections.abc import Sequence

import numpy as np

from voltakit.arrays import Names
from voltakit.data.dataset import Column, Dataset, Images, Rows
from voltakit.data.labels import as_whole, check_classes, refuse_continuous, unify_numbers
from voltakit.data.photos.listed import listed_photos
from voltakit.data.photos.one_hot import read_one_hot
from voltakit.data.reading import Reading
from voltakit.data.tables.cells import MISSING, is_numeric
from voltakit.data.tables.columns import match_rows
from voltakit.data.tables.delimited import EMPTY_LINE
from voltakit.data.tables.files import format_of, open_sheet
from voltakit.data.tables.inference import infer_rows
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_LABEL_NAMES = ("label", "class", "target", "y")
_FEW_CLASSES = 10
_GLIMPSED_ROWS = 100


def read_table(
    source: object,
    *,
    label: str | None,
    group: str | None,
    columns: tuple[Column, ...] | None,
    labelled: bool,
    reading: Reading,
) -> Dataset:
    """`source` is the `Path` of a file, a pandas, Polars or Arrow table, or a dict of columns."""
    with open_sheet(source, reading, columns, training=labelled and columns is None) as sheet:
        if not labelled:
            ignored = {sheet.find(name) for name in (label, group) if name is not None}
            guessed = _label_candidates(sheet, columns) if label is None else []
            return Dataset(
                str(sheet.path), _inputs(sheet, columns, reading, ignored | set(guessed if len(guessed) == 1 else []))
            )

        has_label = bool(_label_candidates(sheet, columns))
        if label is None and columns is None and (photos := read_one_hot(sheet, group, reading, has_label=has_label)):
            return photos
        label_place = _guess_label(sheet, columns, reading) if label is None else sheet.require(label, "--label")
        group_place = None if group is None else sheet.require(group, "--group")
        if group_place == label_place:
            raise VoltakitError(
                f"{group!r} is both the label and the group. Group by what rows share, such as a patient."
            )
        labels = _take_labels(sheet, label_place)
        groups = None if group_place is None else _groups(sheet, group_place)
        inputs = _inputs(sheet, columns, reading, {label_place, group_place})
        return Dataset(str(sheet.path), inputs, labels, groups, label_column=sheet.header[label_place])


def read_cells(source: object, names: Sequence[str], reading: Reading) -> dict[str, list[str]]:
    """The text of these columns as written, for the rows that `read_table` gives without labels."""
    with open_sheet(source, reading) as sheet:
        texts = {name: sheet.text(sheet.require(name, "--id")) for name in names}
        return {name: sheet.fetch(f"replace({text}, '{EMPTY_LINE}', '')").tolist() for name, text in texts.items()}


def _label_candidates(sheet: Sheet, columns: tuple[Column, ...] | None) -> list[int]:
    inputs = {sheet.find(column.name) for column in columns or ()}
    return [place for place, name in enumerate(sheet.header) if name.lower() in _LABEL_NAMES and place not in inputs]


def _guess_label(sheet: Sheet, columns: tuple[Column, ...] | None, reading: Reading) -> int:
    candidates = _label_candidates(sheet, columns)
    if not candidates and (not reading.header or format_of(sheet.path) == ".arff"):
        candidates = _outer_labels(sheet)
    if len(candidates) != 1:
        raise VoltakitError(
            f"Say which column of {sheet.path} holds the classes, with --label. "
            f"Its header has {listing(sheet.header, 30)}."
        )
    logger.info("Using column %r as the label.", sheet.header[candidates[0]])
    return candidates[0]


def _outer_labels(sheet: Sheet) -> list[int]:
    """By custom the classes come last, or else first. Both, where the cells do not tell."""
    first, last = 0, len(sheet.header) - 1
    classes = {place: len(sheet.factorise(place)[0]) for place in (first, last)}
    fitting = [place for place, count in classes.items() if 2 <= count <= max(2, min(len(sheet) / 5, 100))]
    is_text = not is_numeric([row[last] for row in sheet.glimpse(_GLIMPSED_ROWS)])
    return [last] if is_text or (last in fitting and classes[last] <= _FEW_CLASSES) else fitting


def _take_labels(sheet: Sheet, place: int) -> Names:
    """Each row's class. Rows without one leave the sheet, so that a footer cannot affect a column's type."""
    subject = f"Column {sheet.header[place]!r} of {sheet.path}"
    names, codes = sheet.factorise(place)
    names = unify_numbers(names)
    classes = sorted(set(names) - {""})
    if not classes:
        raise VoltakitError(f"{subject} is empty. Fill in the classes, or choose another column with --label.")
    if "" in names:
        unlabelled = np.flatnonzero(codes == names.index(""))
        logger.warning(
            "Left out %s of %s with no label, first row %d.",
            counted(len(unlabelled), "row"),
            sheet.path.name,
            sheet.numbers[unlabelled[0]],
        )
        sheet.drop(unlabelled)
        codes = np.delete(codes, unlabelled)
    refuse_continuous(classes, len(codes), subject)
    check_classes(classes, subject)
    if doubtful := [name for name in classes if name.lower() in MISSING]:
        logger.warning("Keeping %s as a class. If it means no label, empty those cells.", listing(doubtful))
    return np.array(names)[codes]


def _groups(sheet: Sheet, place: int) -> Names:
    names, codes = sheet.factorise(place)
    groups: Names = np.array(["" if name.lower() in MISSING else as_whole(name) for name in names])[codes]
    return groups


def _inputs(
    sheet: Sheet, columns: tuple[Column, ...] | None, reading: Reading, ignored: set[int | None]
) -> Images | Rows:
    if columns is not None:
        return match_rows(sheet, columns)
    unwanted = ignored | {sheet.require(name, "--ignore") for name in reading.ignore}
    used = {sheet.require(name, "--use") for name in reading.use}
    if clashing := [sheet.header[place] for place in sorted(used) if place in unwanted]:
        raise VoltakitError(f"--use names {listing(clashing)}, which is the label, the group or ignored. Drop one.")
    places = [place for place in range(len(sheet.header)) if place not in unwanted]
    photos = listed_photos(sheet, places, reading)
    return infer_rows(sheet, places, used) if photos is None else photos
