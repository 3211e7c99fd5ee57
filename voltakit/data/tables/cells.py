"""What the text in a column holds: missing values, numbers as people write them, dates or words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import duckdb

from voltakit.data.dataset import Mark
from voltakit.data.tables.sheet import Sheet

MISSING = frozenset({"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "\\n"})
# These can name a category, but never a number.
_NO_NUMBER = MISSING | {"none", "missing", "n.a.", "-", "--", "–", "—", "."}
SURVEYED_CELLS = 50_000
# With any sign, currency or unit, but unlike the units 1/s and 10^9.
_LIKE_A_NUMBER = re.compile(r"(?i)\W*(\d[\d\s.,'’]*(e[-+]?\d+)?[^\w/^]*([^\W\d]\S{0,9})?|inf)")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d{2}:?\d*)?"
_DAY = "|".join(
    [
        r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
        r"(19|20)\d\d[-/](0[1-9]|1[0-2])",
        rf"{_MONTH}[- ]\d{{4}}",
        r"\d{1,2}[-/.]\d{1,2}[-/.](\d{4}|\d{2})",
        rf"\d{{1,2}}(st|nd|rd|th|\.)?[- ]{_MONTH}[-, ]+\d{{2,4}}",
        rf"{_MONTH} \d{{1,2}}(st|nd|rd|th)?,? \d{{4}}",
    ]
)
_DATE = rf"([a-z]+, )?({_DAY})([t ,]+{_TIME})?|{_TIME}"

_WITH_UNIT = r"^\s*([-+−]?[.,]?\d(?:[\d.,\pZ’]*\d)?)\pZ*((?:[\pL°℃℉][\pL²³/]*(?:\.? \pL+)?|[\pL/]*m[23])\.?)\s*$"
_CURRENCY_FIRST = r"^\s*(USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|ZAR|Rs|kr)\.?\s*(.*)"

# `unit_of` gives a currency sign, a percent sign, or the word after a number in lower case and the singular.
# `bare` drops currency signs, makes digits and minus ASCII, and writes spaces and apostrophes as "_".
# `decimal` reads digits with a decimal point, in groups of three (or two, as in India) or in none.
_MACROS = rf"""
CREATE MACRO is_missing(cell) AS
    lower(trim(cell, ' ' || chr(9) || chr(160))) IN ('{"', '".join(sorted(_NO_NUMBER))}');
CREATE MACRO bare(cell) AS regexp_replace(regexp_replace(regexp_replace(
    translate(cell, '−–－０１２３４５６７８９．', '---0123456789.'),
    '[\s\pZ]*(\p{{Sc}}|%|^|$)[\s\pZ]*', '', 'g'),
    '^\((.*)\)$|^(.*)-$', '-\1\2'),
    '[\pZ''’]', '_', 'g');
CREATE MACRO decimal_of(digits) AS try_cast(replace(replace(regexp_extract(digits,
    '^[-+]?([1-9]\d{{0,2}}(,\d\d)*([,_]\d{{3}})+|\d*)(\.\d*)?([eE][-+]?\d+)?$'),
    ',', ''), '_', '') AS DOUBLE);
CREATE MACRO unit_last(cell) AS regexp_replace(cell, '{_CURRENCY_FIRST}', '\2 \1');
CREATE MACRO unit_word(cell) AS regexp_extract(unit_last(cell), '{_WITH_UNIT}', 2);
CREATE MACRO without_unit(cell) AS regexp_extract(unit_last(cell), '{_WITH_UNIT}', 1);
CREATE MACRO unit_of(cell) AS coalesce(
    nullif(regexp_extract(cell, '^[^\pL]*?(\p{{Sc}}|%)[^\pL]*$', 1), ''),
    regexp_replace(lower(unit_word(cell)), '^(\pL\pL+)s$|\.$', '\1'));
CREATE MACRO scale_of(cell) AS if(contains(cell, '%'), 100, 1);
CREATE MACRO plain(cell) AS if(contains(cell, '_'), NULL, try_cast(cell AS DOUBLE));
CREATE MACRO with_point(cell) AS coalesce(plain(cell), decimal_of(bare(cell)) / scale_of(cell));
CREATE MACRO with_comma(cell) AS coalesce(
    if(contains(cell, '.'), NULL, plain(replace(cell, ',', '.'))),
    decimal_of(translate(bare(cell), ',.', '.,')) / scale_of(cell));
"""


@dataclass(frozen=True)
class Survey:
    """Counts over the first filled cells of a column."""

    cells: int
    distinct: int
    numbers: int
    distinct_numbers: int
    needing_point: int  # numbers only if the point is the decimal mark, such as 1.5
    needing_comma: int
    ambiguous: str | None  # one that reads differently under each mark, such as 1,234
    dates: int
    sentences: int

    @property
    def mark(self) -> Mark | None:
        """The decimal mark that the column's own cells prove."""
        if self.needing_comma > self.needing_point:
            return "comma"
        return "point" if self.needing_point else None


def is_filled(cell: str) -> bool:
    return cell.strip().lower() not in _NO_NUMBER


def looks_like_number(cell: str) -> bool:
    return bool(_LIKE_A_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return is_filled(cell) and not looks_like_number(cell)


def is_numeric(cells: Sequence[str]) -> bool:
    """A quick judgement on a few cells, for finding the header and margins. `survey` decides a column's type."""
    filled = list(filter(is_filled, cells))
    return sum(map(looks_like_number, filled)) > 0.7 * len(filled)


def define_macros(database: duckdb.DuckDBPyConnection) -> None:
    database.execute(_MACROS)


def survey(sheet: Sheet, cells: str) -> Survey:
    """`cells` is SQL for a column's text."""
    filled = f"SELECT {cells} AS cell FROM cells WHERE NOT is_missing(cell)"
    statement = f"""
        WITH distinct_cells AS (
            SELECT cell, count(*) AS n FROM ({filled} LIMIT {SURVEYED_CELLS}) GROUP BY cell
        ), readings AS MATERIALIZED (
            SELECT *, with_point(cell) AS point, with_comma(cell) AS comma FROM distinct_cells
        )
        SELECT
            coalesce(sum(n), 0),
            count(*),
            coalesce(sum(n) FILTER (coalesce(point, comma) IS NOT NULL), 0),
            count(coalesce(point, comma)),
            count(point) FILTER (comma IS NULL),
            count(comma) FILTER (point IS NULL),
            min(cell) FILTER (point <> comma),
            coalesce(sum(n) FILTER (regexp_full_match(trim(cell), '(?i){_DATE}')), 0),
            coalesce(sum(n) FILTER (len(string_split(trim(cell), ' ')) > 6), 0)
        FROM readings"""
    return Survey(*sheet.query(statement)[0])


def unmistakable(number: str) -> str:
    """The text of a stored number, with a zero added where 1.234 could pass for 1234."""
    return f"{number}0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", number) else number
