"""However a table was saved, it gives the clean file's result or a message that names the cause."""

import csv
import io
import itertools
from contextlib import suppress

import duckdb
import numpy as np
import openpyxl
import pytest

from voltakit.data.dataset import Column
from voltakit.data.load import load_dataset
from voltakit.data.reading import Reading
from voltakit.data.tables.spreadsheet import write_csv
from voltakit.errors import VoltakitError

HEADER = ["size", "town", "weight", "label"]
TOWNS = ("Köln", 'O"Hare; IL', "Paris, TX")


def random_table(seed):
    rng = np.random.default_rng(seed)
    return [
        [
            round(float(rng.normal() * 50), 2),
            TOWNS[row % 3],
            int(rng.integers(5000)) if row != 4 else None,
            label,
        ]
        for row, label in enumerate(rng.choice(["NA", "None", "01", "1", "#é"], 15).tolist())
    ]


def as_text(rows, separator=",", comma=False, missing="", **options):
    def spell(cell):
        return missing if cell is None else str(cell).replace(".", "," if comma else ".")

    csv.writer(stream := io.StringIO(), delimiter=separator, lineterminator="\n", **options).writerows(
        [HEADER, *(map(spell, row) for row in rows)]
    )
    return stream.getvalue()


def assert_holds(path, rows, numbers=range(1, 16)):
    dataset = load_dataset(path)
    assert [(each.name, each.categories) for each in dataset.columns] == [
        ("size", None),
        ("town", TOWNS),
        ("weight", None),
    ]
    expected = [[size, TOWNS.index(town), weight] for size, town, weight, _ in rows]
    np.testing.assert_array_equal(dataset.inputs.values, np.array(expected, np.float32))
    assert dataset.labels.tolist() == [row[3] for row in rows]
    assert dataset.inputs.numbers.tolist() == list(numbers)


@pytest.mark.parametrize(
    ("seed", "dialect"), list(enumerate(itertools.product(",;\t|", [False, True], ["", "Survey 2024\n\n"])))
)
def test_any_mix_of_dialect_and_encoding_gives_the_clean_result(tmp_path, seed, dialect):
    separator, comma, title = dialect
    rng, rows = np.random.default_rng(seed), random_table(seed)
    text = title + as_text(
        rows, separator, comma, rng.choice(["", "NA", "?", " ", "#N/A"]), quoting=int(rng.choice([0, 1]))
    )
    (path := tmp_path / "a.csv").write_text(
        text, rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), newline=rng.choice(["\n", "\r\n", "\r"])
    )
    assert_holds(path, rows)


CHANGES = {
    "spaces after separators": lambda text: text.replace("\t", ", "),
    "padded title": lambda text: "Report\t\t\t\n\t\t\t\n" + text,
    "title and footer": lambda text: f"Report\n\n{text}Source: a survey\n",
    "totals": lambda text: text + "Total\t\t99\t\n",
    "empty rows": lambda text: text.replace("\n", "\n\n\t\t\t\n  \n", 3),
    "separator at line ends": lambda text: text.replace("\n", "\t\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 4).rstrip(),
    "repeated header": lambda text: text + text.partition("\n")[0],
    "decomposed accents": lambda text: text.replace("ö", "o\u0308"),
    "marked first name": lambda text: '\ufeff"size"' + text.removeprefix("size"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_untidy_layouts_give_the_clean_result(tmp_path, change):
    rows = random_table(0)
    text = as_text(rows, "\t").replace("Paris, TX", '"Paris, TX"')
    (path := tmp_path / "a.csv").write_bytes(CHANGES[change](text).encode())
    assert_holds(path, rows, [4, 8, *range(12, 25)] if change == "empty rows" else range(1, 16))


@pytest.mark.parametrize("name", ["猫", "Ж", "ü€", "😀"])
def test_utf8_is_never_taken_for_a_code_page(tmp_path, name):
    (path := tmp_path / "a.csv").write_text("a,y\n" + f"1,{name}\n2,bb\n" * 30, "utf-8")
    assert load_dataset(path).labels[0] == name


def test_a_workbook_gives_its_largest_sheet(tmp_path, caplog):
    rows, workbook = random_table(1), openpyxl.Workbook()
    workbook.active.append(["About this file"])
    sheet = workbook.create_sheet("Results")
    for row in [["Survey"], [], HEADER, *rows]:
        sheet.append([None, *row])
    workbook.save(path := tmp_path / "a.xlsx")
    assert_holds(path, rows)
    assert "'Results'" in caplog.text


def test_parquet_gives_the_same_under_any_name(tmp_path):
    (source := tmp_path / "a.csv").write_text(as_text(rows := random_table(2)), "utf-8")
    duckdb.read_csv(str(source), comment="").write_parquet(str(tmp_path / "a.parquet"))
    (tmp_path / "it's 1.parquet").write_text("what the pattern would match")
    assert_holds((tmp_path / "a.parquet").rename(tmp_path / "it's [1].parquet"), rows)
    assert_holds(source.rename(tmp_path / "it's [1].csv"), rows)


def test_parquet_types_read_as_their_text_would(tmp_path):
    duckdb.sql(
        "SELECT (i * 1.5)::FLOAT AS x, i % 3 = 0 AS flag, DATE '2024-01-01' + i::INT AS day, "
        "[0.0, 1.0, 'nan'::DOUBLE][i % 3 + 1] AS y FROM range(15) t(i)"
    ).write_parquet(path := str(tmp_path / "a.parquet"))
    dataset = load_dataset(path)
    assert dataset.inputs.columns == (Column("x", decimal="point"), Column("flag", ("false", "true"), pooled_share=0))
    assert (dataset.inputs.values[:2].tolist(), dataset.labels.tolist()) == ([[0, 1], [1.5, 0]], ["0", "1"] * 5)


MANY_ROWS = "1,p,x\n2,q,z\n" * 12_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,y\n", "no rows"),
        ("a,b,y\n1,p,x\n2,5,q,z\n3,p,x\n", "Row 2 .* more cells"),
        ('a,b,y\n1,"p,x\n2,q,z\n', "never closed"),
        (f'a,b,y\n{MANY_ROWS}1,"p,x\n2,q,z\n', "never closed"),
        (f"a,b,y\n{MANY_ROWS}1,2,3,4,5,6\n", "line 24002"),
        ("a,a,y\n1,2,x\n3,4,z\n", "2 columns called 'a'"),
        ("a," * 5000 + "y\n" + "1," * 5000 + "x\n", "5,001 columns"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_table_names_its_fault(tmp_path, text, cause):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(VoltakitError, match=cause):
        load_dataset(path)


def test_a_short_row_is_reported(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("y,a,b\nx,1,2\nz,3\nx,5,6\n")
    np.testing.assert_array_equal(load_dataset(path).inputs.values, [[1, 2], [3, np.nan], [5, 6]])
    assert "first row 2" in caplog.text


def test_random_damage_never_gives_a_traceback(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(25):
        content = np.frombuffer(as_text(random_table(0)[:5]).encode(), np.uint8).copy()
        content[rng.integers(len(content), size=6)] = rng.choice(list(b',;"\n\t\\ \x01\x02\x81\xff'), 6)
        (path := tmp_path / "a.csv").write_bytes(content[: rng.integers(len(content))].tobytes())
        with suppress(VoltakitError):
            dataset = load_dataset(path)
            assert len(dataset.labels) == len(dataset.inputs.values)


def test_written_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    plain = [-1.5, np.float32(-2), -3, "-4e-3", "a=b", 'x,"y"\nz', "猫"]
    write_csv(path := tmp_path / "out.csv", formulas, [plain, formulas])
    with path.open(encoding="utf-8", newline="") as stream:
        header, first, second = csv.reader(stream)
    assert header == second == [f"'{text}" for text in formulas]
    assert first == ["-1.5", "-2.0", "-3", "-4e-3", "a=b", 'x,"y"\nz', "猫"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("block", [64, 68, 72, 76])
def test_letters_that_come_late_or_straddle_a_block_are_read(tmp_path, monkeypatch, encoding, block):
    monkeypatch.setattr("voltakit.data.tables.text._BLOCK", block)
    late = "é花😀" * 30
    (path := tmp_path / "a.csv").write_text("size,label\n" + "1,plain\n\n2,plain\n" * 20 + f"3,{late}\n", encoding)
    dataset = load_dataset(path)
    assert (dataset.labels[-1], dataset.inputs.numbers[-1]) == (late, 61)


def test_a_late_byte_that_is_not_utf_8_asks_for_the_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr("voltakit.data.tables.text._BLOCK", 64)
    (path := tmp_path / "a.csv").write_text("size,label\n1,CAFÉ”\n" + "2,plain\n" * 40 + "3,thé\n", "cp1252")
    with pytest.raises(VoltakitError, match="--encoding"):
        load_dataset(path)
    assert set(load_dataset(path, reading=Reading(encoding="cp1252")).labels) == {"CAFÉ”", "plain", "thé"}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1251", "большой"), ("cp1251", "да"), ("cp1253", "μεγάλο"), ("shift_jis", "東京"), ("cp1250", "mały")],
)
def test_another_code_page_is_never_garbled(tmp_path, encoding, name):
    (path := tmp_path / "a.csv").write_text("size,label\n" + "1,plain\n" * 500 + f"2,{name}\n", encoding)
    with pytest.raises(VoltakitError, match="--encoding"):
        load_dataset(path)
    assert load_dataset(path, reading=Reading(encoding=encoding)).labels[-1] == name
    with pytest.raises(VoltakitError, match="no text encoding 'klingon'"):
        load_dataset(path, reading=Reading(encoding="klingon"))
