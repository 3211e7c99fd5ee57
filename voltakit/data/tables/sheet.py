"""An open table: its header, its data rows, and its columns found by name."""

import difflib
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from voltakit.arrays import Ints
from voltakit.errors import VoltakitError
from voltakit.wording import listing

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))
_GLIMPSED_LETTERS = 200


class Sheet:
    """The data rows of a table, held as DuckDB's `cells`. Column `place` is `c{place}` there."""

    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str]) -> None:
        self.database = database
        self.path = path
        self._types = [kind.id for kind in database.table("cells").types]
        self.width = len(self._types)  # a text file may have cells beyond its header
        self._row_ids = self.fetch("rowid")
        self.numbers: Ints = np.arange(1, len(self._row_ids) + 1)  # of each row in the file, from 1 below the header
        self.name_columns(names)

    def __len__(self) -> int:
        return len(self.numbers)

    def name_columns(self, names: Sequence[str]) -> None:
        self.header = [tidy(name) for name in names]
        self._places_by_name: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            self._places_by_name.setdefault(_folded(name), []).append(place)

    def fetch(self, expression: str) -> NDArray[Any]:
        """The value of an SQL expression on every row, masked where it is NULL."""
        values: NDArray[Any] = self.database.execute(f"SELECT {expression} AS v FROM cells").fetchnumpy()["v"]
        return values

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return self.database.execute(statement).fetchall()

    def rows_where(self, condition: str) -> Ints:
        found = self.database.execute(f"SELECT rowid AS v FROM cells WHERE {condition}").fetchnumpy()["v"]
        return np.searchsorted(self._row_ids, found).astype(np.int64)

    def is_text(self, place: int) -> bool:
        return self._types[place] == "varchar"

    def text(self, place: int) -> str:
        """SQL for a column as text, never NULL."""
        cell = f"c{place}" if self.is_text(place) else rf"regexp_replace(c{place}::VARCHAR, '\.0$|^-?nan$', '')"
        return f"coalesce({cell}, '')"

    def cell(self, place: int, row: int) -> str:
        return tidy(self.query(f"SELECT {self.text(place)} FROM cells WHERE rowid = {self._row_ids[row]}")[0][0])

    def glimpse(self, count: int, start: int = 0) -> list[list[str]]:
        """A few rows, with the start of each named cell."""
        cells = ", ".join(f"left({self.text(place)}, {_GLIMPSED_LETTERS})" for place in range(len(self.header)))
        rows = self.query(f"SELECT {cells} FROM (FROM cells WHERE rowid >= {self._row_ids[start]} LIMIT {count})")
        return [[cell.strip() for cell in row] for row in rows]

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
        if len(rows):
            self.database.register("dropped", {"id": self._row_ids[rows]})
            self.database.execute("DELETE FROM cells WHERE rowid IN (SELECT id FROM dropped)")
            self._row_ids, self.numbers = np.delete(self._row_ids, rows), np.delete(self.numbers, rows)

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


def literal(text: str) -> str:
    """Text as SQL."""
    return "'" + text.replace("'", "''") + "'"


def tidy(cell: str) -> str:
    """Text without what a person cannot see: outer spaces, kinds of space, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", cell).translate(_INVISIBLE).split())


def _folded(name: str) -> str:
    return tidy(name.replace("_", " ")).casefold()
