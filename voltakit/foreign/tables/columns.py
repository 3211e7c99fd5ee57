"""Which of a table's columns someone else's model takes, and in what order. The reader's guesses have no say in it."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from voltakit.arguments import user_path
from voltakit.data.dataset import Column, Dataset, Rows
from voltakit.data.load import Source, load_dataset
from voltakit.data.reading import Reading
from voltakit.data.suffixes import TABLE_SUFFIXES, ZIP_SUFFIX, suffix_of
from voltakit.errors import VoltakitError
from voltakit.foreign.job import open_rows
from voltakit.foreign.tables.inputs import TableInput
from voltakit.storage.spool import pieces
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

MOST_TRIES = 3
TRUTH_VALUES = ("false", "true")  # 0 and 1, as NumPy has them
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")


def open_table(
    data: Source,
    inputs: Sequence[TableInput],
    stated: Sequence[str],
    label: str | None,
    group: str | None,
    reading: Reading,
) -> Dataset | None:
    """The data in the model's own columns, or None if it is photos. `stated` are column names from its metadata."""
    guessed = _as_for_training(data, label, group, reading)
    if guessed.columns is None:
        return None
    header = _header(data, reading)
    if header is None and (reading.use or reading.ignore):
        raise VoltakitError("An array has no names for --use or --ignore. Give just the model's columns, in its order.")
    header = header or [column.name for column in guessed.columns]
    barred = {_plain(name) for name in (guessed.label_column or "", *reading.ignore)}
    names = _choose(inputs, stated, [name for name in header if name and _plain(name) not in barred], group, reading)
    logger.info("Giving the model these columns, in this order: %s.", listing(names, 30))

    takers = [each for each in inputs for _ in range(each.width or len(names))]
    read_as = {column.name: column for column in guessed.columns}
    mark = next((column.decimal for column in guessed.columns if column.decimal), None)
    columns = tuple(
        _typed(read_as.get(name), Column(name, decimal=mark), each) for name, each in zip(names, takers, strict=True)
    )
    dataset = open_rows(data, label, group, columns, reading)
    table = dataset.inputs
    assert isinstance(table, Rows)
    are_empty = np.all([np.isnan(table.values[rows]).all(0) for rows in pieces(table.values)], axis=0)
    if empty := [name for name, is_empty in zip(names, are_empty, strict=True) if is_empty]:
        raise VoltakitError(
            f"No cell of {listing(empty)} holds a value that the model takes. Give the table as the model was fed it, "
            "or choose other columns with --ignore or --use."
        )
    return dataset


def _as_for_training(data: Source, label: str | None, group: str | None, reading: Reading) -> Dataset:
    """This tells the label's column and how numbers are written. One column that can be learned from is enough."""
    with _quietly():  # its notes are of what training would leave out
        for name in reading.use[:MOST_TRIES]:
            with suppress(VoltakitError):
                return load_dataset(data, label=label, group=group, reading=replace(reading, use=(name,)))
        return load_dataset(data, label=label, group=group, reading=replace(reading, use=()))


def _choose(
    inputs: Sequence[TableInput], stated: Sequence[str], offered: list[str], group: str | None, reading: Reading
) -> list[str]:
    width, asked = sum(each.width or 0 for each in inputs), _find(reading.use, offered)
    if len(asked) == (width or len(asked)) > 0:
        return asked
    if len(inputs) == width > 1:
        return _find([each.name for each in inputs], offered)
    if stated and len(stated) == (width or len(stated)):
        return _find(stated, offered)
    names = [name for name in offered if name in asked or _plain(name) != _plain(group or "")]
    if len(names) != (width or len(names)):
        cure = (
            "Leave the others out with --ignore, or name"
            if len(names) > width
            else "Give the table as it was fed, and name"
        )
        raise VoltakitError(
            f"The model takes {counted(width, 'column')} and does not name them. The table offers {len(names):,}: "
            f"{listing(names, 30)}. {cure} the model's, in its order, with --use."
        )
    return names


def _find(wanted: Sequence[str], offered: Sequence[str]) -> list[str]:
    """As the table spells them."""
    alike = {name: [each for each in offered if _plain(each) == _plain(name)] for name in wanted}
    found = {name: [name] if name in spellings else spellings for name, spellings in alike.items()}
    if absent := [name for name, spellings in found.items() if len(spellings) != 1]:
        raise VoltakitError(
            f"The table has no single column for the model's {listing(absent)}; it offers {listing(offered, 30)}. "
            "Rename its columns, or name all the model's, in its order, with --use."
        )
    return [found[name][0] for name in wanted]


def _plain(name: str) -> str:
    """skl2onnx turns whatever cannot stand in an identifier into underscores."""
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold() or name


def _typed(guess: Column | None, plain: Column, taker: TableInput) -> Column:
    """`guess` is how training would read the column, if at all, and `plain` reads it as bare numbers."""
    if taker.categories is not None:
        return Column(plain.name, taker.categories)
    if guess is None:
        return plain
    if guess.unit == "%":
        raise VoltakitError(
            f"Column {guess.name!r} holds percentages, and the model may take 12% as 12 or as 0.12. "
            "Give the column as the model was fed it, or leave it out with --ignore."
        )
    if guess.categories is None:
        return guess
    if {word.lower() for word in guess.categories} <= set(TRUTH_VALUES):
        return Column(guess.name, TRUTH_VALUES)
    if words := [word for word in guess.categories if not NUMBER.fullmatch(word)]:
        raise VoltakitError(
            f"Column {guess.name!r} holds words such as {listing(words[:2])}, and the model takes numbers without "
            "saying which stands for which. Give the column as the model was fed it, or leave it out with --ignore."
        )
    return plain


def _header(data: Source, reading: Reading) -> list[str] | None:
    """None for arrays, whose columns are read by their place and never left out."""
    source: object = data[0] if isinstance(data, tuple) else data
    if isinstance(source, str | os.PathLike):
        source = user_path(os.fspath(source))
    if isinstance(source, Path) and suffix_of(source.name) == ZIP_SUFFIX:
        raise VoltakitError(
            f"{source} hides its table's header, by which the model's columns are chosen. Unpack it first."
        )
    if isinstance(source, np.ndarray | list | tuple) or (
        isinstance(source, Path) and suffix_of(source.name) not in TABLE_SUFFIXES
    ):
        return None
    from voltakit.data.tables.files import open_sheet  # here, so that photos never wait for DuckDB to load

    with _quietly(), open_sheet(source, reading) as sheet:
        return sheet.header


@contextmanager
def _quietly() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
