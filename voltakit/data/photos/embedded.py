"""Parquet files that hold the photos themselves, as Hugging Face publishes them."""

import glob
import hashlib
import json
import logging
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import NamedTuple, Self, final

import duckdb
import numpy as np

from voltakit.arrays import Digests, Ints, Names, Pixels
from voltakit.data.dataset import Dataset, Images
from voltakit.data.digests import DIGEST_BYTES, DIGEST_TYPE
from voltakit.data.from_arrays import with_labels
from voltakit.data.parts import PHOTO_WORDS
from voltakit.data.photos.decode import decode_image
from voltakit.data.reading import Reading
from voltakit.errors import VoltakitError
from voltakit.storage.cache import cache_folder, explaining_cache_errors
from voltakit.wording import first_line, listing

logger = logging.getLogger(__name__)

_PHOTO_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|BM....\0\0|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(avif|hei|mif)|P[4-6]\s", re.DOTALL
)
_LABEL_NAMES = ("label", "labels", "class", "target", "y")
_ROWS_AT_ONCE = 16


class _Entry(NamedTuple):
    name: str
    start: int
    size: int
    digest: bytes


@final
class PackedImages(Images):
    """Image files end to end in a nameless file in the cache folder, since Parquet cannot be read a row at a time."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._turn = Lock()
        with explaining_cache_errors():
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._file = TemporaryFile(dir=cache_folder())  # noqa: SIM115 - closed with the last subset
        weakref.finalize(self._turn, self._file.close)

    def append(self, name: str, content: bytes) -> None:
        digest = hashlib.sha256(content).digest()[:DIGEST_BYTES]
        self._entries.append(_Entry(name, self._file.tell(), len(content), digest))
        with explaining_cache_errors():
            self._file.write(content)
            self._file.flush()

    def __len__(self) -> int:
        return len(self._entries)

    def read(self, index: int, min_side: int | None = None) -> Pixels:
        entry = self._entries[index]
        with self._turn:
            self._file.seek(entry.start)
            content = self._file.read(entry.size)
        return decode_image(content, min_side, name=entry.name)

    def name(self, index: int) -> str:
        return self._entries[index].name

    def digests(self) -> Digests:
        return np.array([entry.digest for entry in self._entries], DIGEST_TYPE)

    def take(self, indices: Ints) -> Self:
        subset = copy(self)
        subset._entries = [self._entries[index] for index in indices]
        return subset


def read_embedded(
    shards: Sequence[Path], *, label: str | None, group: str | None, labelled: bool, reading: Reading
) -> Dataset | None:
    """The photos in these files of one layout, or None if they are plain tables."""
    path = shards[0]
    with _database(path) as database:
        table = _open(database, path)
        if (content := _photo_bytes(table, path, reading)) is None:
            return None
        label_column = _label_column(database, table.columns, path, label) if labelled else None
        group_column = None if group is None else _require(table.columns, group, path, "--group")
    photos, labels, groups = PackedImages(), [], []
    for shard in shards:
        with _database(shard) as database:
            for number, photo in enumerate(_contents(database, shard, content), 1):
                photos.append(f"{shard}:{number}", photo or b"")
            labels += [_names(database, shard, label_column)] if label_column else []
            groups += [_names(database, shard, group_column)] if group_column else []
    dataset = Dataset(str(path), photos, groups=np.concatenate(groups) if groups else None, label_column=label_column)
    return with_labels(dataset, np.concatenate(labels), f"Column {label_column!r} of {path}") if labels else dataset


@contextmanager
def _database(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    path.open("rb").close()  # for the usual message about a missing file
    try:
        with duckdb.connect(config={**settings}) as database:
            database.execute("SET enable_progress_bar = false")
            yield database
    except duckdb.Error as error:
        raise VoltakitError(
            f"{path} cannot be read as Parquet ({first_line(error)}). Copy or save it again."
        ) from error


def _open(database: duckdb.DuckDBPyConnection, path: Path) -> duckdb.DuckDBPyRelation:
    return database.read_parquet(glob.escape(str(path)), hive_partitioning=False)


def _photo_bytes(table: duckdb.DuckDBPyRelation, path: Path, reading: Reading) -> str | None:
    """SQL for the one column of photos. One called `image` goes before masks and thumbnails."""
    found = {}
    for name, kind in zip(table.columns, table.types, strict=True):
        is_struct = kind.id == "struct" and ("bytes", "BLOB") in [(key, str(of)) for key, of in kind.children]
        if (is_struct or kind.id == "blob") and _folded(name) not in map(_folded, reading.ignore):
            content = f"{_quoted(name)}['bytes']" if is_struct else _quoted(name)
            first = table.project(f"{content} AS photo").filter("photo IS NOT NULL").limit(_ROWS_AT_ONCE).fetchall()
            if any(_PHOTO_START.match(photo) for (photo,) in first):
                found[name] = content
    found = {name: content for name, content in found.items() if name.lower() in PHOTO_WORDS} or found
    if len(found) > 1:
        raise VoltakitError(f"{path} holds photos in {listing(list(found))}. Leave out all but one with --ignore.")
    return next(iter(found.values()), None)


def _contents(database: duckdb.DuckDBPyConnection, path: Path, content: str) -> Iterator[bytes | None]:
    """One query for each row group, since DuckDB would hold the whole result of a single one."""
    pattern, start = glob.escape(str(path)), 0
    groups = "SELECT DISTINCT row_group_id, row_group_num_rows FROM parquet_metadata(?) ORDER BY 1"
    for _, count in database.execute(groups, [pattern]).fetchall():
        rows = database.execute(
            f"""SELECT {content} FROM read_parquet(?, hive_partitioning = false)
            WHERE file_row_number >= {start} AND file_row_number < {start + count}""",
            [pattern],
        )
        while batch := rows.fetchmany(_ROWS_AT_ONCE):
            yield from (photo for (photo,) in batch)
        start += count


def _label_column(database: duckdb.DuckDBPyConnection, header: list[str], path: Path, label: str | None) -> str:
    if label is not None:
        return _require(header, label, path, "--label")
    usual = [name for name in header if name.lower() in _LABEL_NAMES]
    candidates = usual or [name for name in header if _class_names(database, path, name)]
    if len(candidates) != 1:
        raise VoltakitError(
            f"Say which column of {path} holds the classes, with --label. Its header has {listing(header, 30)}."
        )
    logger.info("Using column %r as the label.", candidates[0])
    return candidates[0]


def _require(header: list[str], wanted: str, path: Path, option: str) -> str:
    for name in header:
        if _folded(name) == _folded(wanted):
            return name
    raise VoltakitError(f"{path} has no column {wanted!r} for {option}. Its header has {listing(header, 30)}.")


def _names(database: duckdb.DuckDBPyConnection, path: Path, column: str) -> Names:
    values = _open(database, path).project(_quoted(column))
    if values.types[0].id in ("list", "struct", "blob"):
        raise VoltakitError(f"Column {column!r} of {path} does not hold one name a row. Choose another with --label.")
    text = f"{_quoted(column)}::VARCHAR"
    text = text if values.types[0].id == "varchar" else rf"regexp_replace({text}, '\.0$|^-?nan$', '')"
    cells = [cell.strip() for (cell,) in values.project(f"coalesce({text}, '')").fetchall()]
    if classes := _class_names(database, path, column):
        names = {str(number): name for number, name in enumerate(classes)} | {"-1": ""}  # −1 is a withheld label
        cells = [names.get(cell, cell) for cell in cells]
    return np.array(cells, np.str_)


def _class_names(database: duckdb.DuckDBPyConnection, path: Path, column: str) -> list[str]:
    statement = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'huggingface'::BLOB"
    with suppress(ValueError, LookupError, TypeError):
        schema = json.loads(database.execute(statement, [glob.escape(str(path))]).fetchall()[0][0])
        return [str(name) for name in schema["info"]["features"][column]["names"]]
    return []


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _folded(name: str) -> str:
    return name.replace("_", " ").strip().casefold()
