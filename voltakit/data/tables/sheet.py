"""An open table: its header, its data rows, and its columns found by name."""

import difflib
import logging
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Ints
from voltakit.data.dataset import IN_MEMORY
from voltakit.data.limits import MAX_COLUMNS
from voltakit.data.tables.files import SPLITTING_CURE, load_cells, load_typed
from voltakit.data.tables.frames import open_frame
from voltakit.errors import VoltakitError
from voltakit.wording import counted, listing

logger = logging.getLogger(__name__)

_HEADER_SEARCH_ROWS = 100
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))


class Sheet:
    """The data rows of a table, held as DuckDB's `cells`. Column `place` is `c{place}` there."""

    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path, names: list[str] | None) -> None:
        self.database = database
        self.path = path
        self._types = [kind.id for kind in database.table("cells").types]
        self.header = [tidy(name) for name in names] if names else self._take_header()
        self._places_by_name: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            self._places_by_name.setdefault(_folded(name), []).append(place)
        self._all_rows = self.fetch("rowid")
        if not len(self._all_rows):
            raise VoltakitError(f"{path} has no rows. It needs a line of column names and the data below it.")
        self.numbers: Ints = np.arange(1, len(self._all_rows) + 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def fetch(self, expression: str) -> NDArray[Any]:
        """The value of an SQL expression on every row, masked where it is NULL."""
        values: NDArray[Any] = self.database.execute(f"SELECT {expression} AS v FROM cells").fetchnumpy()["v"]
        return values

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return self.database.execute(statement).fetchall()

    def is_text(self, place: int) -> bool:
        return self._types[place] == "varchar"

    def text(self, place: int) -> str:
        """SQL for a column as text, never NULL."""
        cell = f"c{place}" if self.is_text(place) else rf"regexp_replace(c{place}::VARCHAR, '\.0$|^-?nan$', '')"
        return f"coalesce({cell}, '')"

    def cell(self, place: int, row: int) -> str:
        return tidy(self.query(f"SELECT {self.text(place)} FROM cells LIMIT 1 OFFSET {row}")[0][0])

    def factorise(self, place: int) -> tuple[list[str], Ints]:
        """A column's distinct tidied values, and each row's place among them."""
        self.database.execute(
            f"CREATE OR REPLACE TYPE spelling AS ENUM (SELECT DISTINCT {self.text(place)} FROM cells)"
        )
        spellings = self.query("SELECT enum_range(NULL::spelling)")[0][0]
        places: dict[str, int] = {}
        merged = np.array([places.setdefault(tidy(spelling), len(places)) for spelling in spellings], np.int32)
        return list(places), merged[self.fetch(f"enum_code({self.text(place)}::spelling)")]

    def drop(self, rows: Ints) -> None:
        self.database.register("dropped", {"id": self._all_rows[self.numbers[rows] - 1]})
        self.database.execute("DELETE FROM cells WHERE rowid IN (SELECT id FROM dropped)")
        self.numbers = np.delete(self.numbers, rows)

    def find(self, name: str) -> int | None:
        """The column of that name, in any letter case unless several differ only in that."""
        places = self._places_by_name.get(_folded(name), [])
        places = [place for place in places if self.header[place] == name] or places
        if len(places) > 1:
            raise VoltakitError(f"{self.path} has {len(places)} columns called {name!r}. Rename or remove one.")
        return places[0] if places else None

    def require(self, name: str, option: str) -> int:
        place = self.find(name)
        if place is None:
            raise VoltakitError(f"{self.path} has no column {name!r} for {option}. {self.suggest(name)}")
        return place

    def suggest(self, name: str) -> str:
        close = difflib.get_close_matches(_folded(name), self._places_by_name)
        if close:
            return f"Did you mean {listing([self.header[self._places_by_name[key][0]] for key in close])}?"
        return f"Its header has {listing(self.header, 30)}."

    def _take_header(self) -> list[str]:
        """Take the first well-filled row as the header, and remove whatever is not a data row."""
        width = len(self._types)
        is_blank = " AND ".join(rf"regexp_full_match({self.text(place)}, '[\s\pZ\pC]*')" for place in range(width))
        self.database.execute(f"DELETE FROM cells WHERE {is_blank}")
        top = self.query(f"SELECT rowid, * FROM cells LIMIT {_HEADER_SEARCH_ROWS}")
        if not top:
            return []
        filled = [sum(bool(cell and cell.strip()) for cell in row[1:]) for row in top]
        enough = max(min(2, max(filled)), max(filled) * 3 // 4)
        above = next(index for index, count in enumerate(filled) if count >= enough)
        if above:
            logger.info("Skipped %s above the header of %s.", counted(above, "line"), self.path.name)
        header = [cell for cell in top[above][1:] if cell is not None]
        repeats_header = " AND ".join(f"c{place} = ?" for place in range(min(len(header), 20)))
        self.database.execute(f"DELETE FROM cells WHERE rowid <= {top[above][0]} OR ({repeats_header})", header[:20])
        names = [tidy(cell) for cell in header]
        if len(names) == 1 and any(separator in header[0] for separator in ",;|"):
            raise VoltakitError(f"{self.path} cannot be split into columns. {SPLITTING_CURE}")
        self._check_row_lengths(len(header), max((p + 1 for p, name in enumerate(names) if name), default=1))
        return names

    def _check_row_lengths(self, header_width: int, named_width: int) -> None:
        beyond = [f"trim(c{place}) <> ''" for place in range(header_width, len(self._types))]
        if beyond and len(long := self._rows_where(" OR ".join(beyond))):
            raise VoltakitError(
                f"Row {long[0] + 1:,} of {self.path} has more cells than the header's {header_width}. "
                "Put quotes around cells that hold the separator, and give every column a name."
            )
        if named_width > 2 and (notes := self.query("DELETE FROM cells WHERE c1 IS NULL")[0][0]):
            logger.warning("Skipped %s of %s with no separator in them.", counted(notes, "line"), self.path.name)
        if len(short := self._rows_where(f"c{named_width - 1} IS NULL")):
            logger.warning(
                "%s has %s with fewer cells than the header, first row %d. The last cells count as missing; "
                "check that none was lost in between.",
                self.path.name,
                counted(len(short), "row"),
                short[0] + 1,
            )

    def _rows_where(self, condition: str) -> Ints:
        return np.flatnonzero(self.fetch(f"coalesce({condition}, false)"))


@contextmanager
def open_sheet(source: object) -> Iterator[Sheet]:
    path = source if isinstance(source, Path) else Path(IN_MEMORY)
    with tempfile.TemporaryDirectory(prefix="voltakit-") as scratch:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": "1GB",  # a larger table spills into the temporary folder
            "temp_directory": scratch,
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            try:
                names = load_cells(database, path, Path(scratch)) if path is source else _load_frame(database, source)
                yield Sheet(database, path, names)
            except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
                raise VoltakitError(
                    f"{path} is too large to load. Keep it within {MAX_COLUMNS:,} columns, "
                    "and free some temporary disk space or use fewer rows."
                ) from error


def _load_frame(database: duckdb.DuckDBPyConnection, table: object) -> list[str]:
    relation, names = open_frame(database, table)
    load_typed(relation, Path(IN_MEMORY))
    return names


def tidy(cell: str) -> str:
    """Text without what a person cannot see: outer spaces, kinds of space, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", cell).translate(_INVISIBLE).split())


def _folded(name: str) -> str:
    return tidy(name.replace("_", " ")).casefold()
