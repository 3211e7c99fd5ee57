"""Headers, margins, merged cells and other formats give the clean table's result."""

import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pytest
from table_making import COUNT, HEADER, LABELS, OTHERS, ROWS, SIZES, assert_clean, names, read, save

from voltakit.data.dataset import Column
from voltakit.data.labels import class_numbers
from voltakit.data.reading import AS_SAVED
from voltakit.data.tables.read import read_cells
from voltakit.errors import VoltakitError

SUMS = [round(sum(SIZES), 1), round(sum(OTHERS), 2)]
HEADLESS = {
    "label last": (ROWS, "column_3"),
    "label first": ([[label, size, other] for size, other, label in ROWS], "column_1"),
    "only numbers": ([[size, other, int(size > 50)] for size, other, _ in ROWS], "column_3"),
    "number first": ([[int(size > 50), size, other] for size, other, _ in ROWS], "column_1"),
    "only words": ([["abc"[row % 3], "uv"[row % 2], label] for row, label in enumerate(LABELS)], "column_3"),
    "ids": ([[f"A{row}", size, int(size > 50)] for row, size in enumerate(SIZES)], "column_3"),
    "a gap": ([["?", *ROWS[0][1:]], *ROWS[1:]], "column_3"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


@pytest.mark.parametrize("kind", HEADLESS)
def test_a_missing_header_is_named_and_the_option_reads_every_row(path, kind):
    rows, label = HEADLESS[kind]
    with pytest.raises(VoltakitError, match=r"no header.*--no-header"):
        read(save(path, rows))
    dataset = read(path, header=False)
    assert (dataset.label_column, dataset.inputs.numbers.tolist()) == (label, list(range(1, COUNT + 1)))


def test_without_a_header_the_label_can_be_named_and_one_row_predicted(path):
    trained = read(save(path, [[size, label, other] for size, other, label in ROWS]), "column_2", header=False)
    assert_clean(trained)
    assert read(save(path, [[1, "", 2]]), columns=trained.columns, header=False).inputs.values.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "header", [["0", "1", "2"], ["1", "2", "Letter"], ["2020", "2019", "kind"], ["400.5", "410", "y"]]
)
def test_numbers_may_be_names(path, header):
    assert_clean(read(save(path, [header, *ROWS]), header[2]))


def test_the_names_of_a_model_s_columns_make_a_header(path):
    columns = (Column("410"), Column("400.5"))
    assert len(read(save(path, [["400.5", "410"], *(row[:2] for row in ROWS)]), columns=columns)) == COUNT


def test_the_names_of_pandas_may_stand_over_nothing_but_numbers(path):
    assert len(read(save(path, [[0, 1, 2], *HEADLESS["only numbers"][0]]), "2")) == COUNT


MARGINS = {
    "total": ([], [[*SUMS, "Total"]]),
    "total under any name": ([], [[], [*SUMS, "Yhteensä"]]),
    "total among numbers": ([], [["Grand total:", SUMS[1], COUNT]]),
    "statistics and a note": ([], [[*SUMS, "SUM"], [50.8, 0.1, "Average"], ["", "", "Source: a survey"]]),
    "total first": ([[*SUMS, "Total"]], []),
    "units": ([["mm", "g", "type"]], []),
    "units in brackets": ([["[m/s]", "(1/s)", ""]], []),
    "units and types": ([["%", "-", "class"], ["float", "float", "text"]], [[*SUMS, "total"]]),
}


@pytest.mark.parametrize("kind", MARGINS)
def test_units_and_totals_are_skipped_aloud_also_at_prediction(path, caplog, kind):
    above, below = MARGINS[kind]
    assert_clean(trained := read(save(path, [HEADER, *above, *ROWS, *below])))
    assert "Skipped" in caplog.text
    numbers = read(path, columns=trained.columns).inputs.numbers
    assert numbers.tolist() == list(range(len(above) + 1, len(above) + COUNT + 1))
    assert read_cells(path, ["label"], AS_SAVED) == {"label": LABELS}


def test_subtotals_go_with_their_total(path):
    rows = [HEADER, *ROWS[:50], [1, 1, "North total"], *ROWS[50:], [2, 2, "Subtotal"], [*SUMS, "Grand Total"]]
    assert_clean(read(save(path, rows)))


@pytest.mark.parametrize(
    "rows",
    [
        [[40, 0, "total"], *ROWS, [41, 0, "total"]],
        [*ROWS, [9000, 0.5, "big"]],
        [["heavy", "", "big"], *ROWS],
        [*ROWS[:8], [41, 0, "average"]],
    ],
)
def test_rows_that_only_resemble_margins_stay(path, rows):
    assert len(read(save(path, [HEADER, *rows]))) == len(rows)


@pytest.mark.parametrize("empty", [[], ["", ""]])
def test_row_numbers_count_empty_rows(path, empty):
    rows = read(save(path, [["Title"], [], HEADER[:2], [40, 0], empty, [60, 0]]), columns=(Column("size"),)).inputs
    assert [rows.name(index) for index in range(2)] == [f"{path}:1", f"{path}:3"]


def test_an_empty_line_inside_a_cell_is_copied_as_it_is(path):
    assert read_cells(save(path, [["a", "b"], ["x\n\ny", 1]]), ["a"], AS_SAVED) == {"a": ["x\n\ny"]}


def test_whole_numbers_are_one_class_with_or_without_a_fraction(path):
    def classes(*labels):
        return read(save(path, [["size", "label"], *zip(SIZES, labels, strict=False)])).labels.tolist()

    assert classes("0", "1.0", "1", "1.00", "01") == ["0", "1", "1", "1", "01"]
    assert classes("0.0", "1.0", "1.10", "1.1") == ["0.0", "1.0", "1.10", "1.1"]
    assert class_numbers(np.array(["1", "0.0", "01"]), ["0", "1.0"]).tolist() == [1, 0, -1]


def workbook(path, rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merges:
        book.active.merge_cells(cells)
    book.save(path := path.with_suffix(".xlsx"))
    return path


def test_merged_cells_hold_their_value_in_every_row(path):
    rows = [[], [None, "Survey"], [None, "site", "Measured", None, "label"], [None, None, "size", "other"]]
    rows += [[None, f"s{index // 10 % 4}", *row] for index, row in enumerate(ROWS)]
    merges = ["B2:E2", "B3:B4", "C3:D3", "E3:E4", *(f"B{top}:B{top + 9}" for top in range(5, 5 + COUNT, 10))]
    dataset = read(path := workbook(path, rows, merges))
    assert names(dataset) == ["site", "size", "other"]
    assert dataset.inputs.values[:, 0].tolist() == [index // 10 % 4 for index in range(COUNT)]
    format_1 = read(path, columns=(Column("site", dataset.columns[0].categories),))
    assert np.isnan(format_1.inputs.values).sum() == 0.9 * COUNT


def test_a_number_that_a_workbook_stores_has_no_thousands_separator(path):
    columns = (Column("size", decimal="comma"),)
    assert read(workbook(path, [["size"], [1.125]]), columns=columns).inputs.values.tolist() == [[1.125]]
    assert read({"size": [1.125]}, columns=columns).inputs.values.tolist() == [[1.125]]


def test_a_stray_far_cell_is_refused_before_the_sheet_is_loaded(path, monkeypatch):
    book = openpyxl.load_workbook(path := workbook(path, [HEADER, *ROWS]))
    book.active["ZZ50000"].number_format = "0.0"
    book.save(path)
    assert_clean(read(path))
    book.active["ZZ50000"] = "x"
    book.save(path)
    monkeypatch.delattr("python_calamine.CalamineWorkbook")
    with pytest.raises(VoltakitError, match=r"stray cell.*row 50,000 and column 702"):
        read(path)


def ods(path, rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path := path.with_suffix(".ods"), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="S">{rows}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_open_document_sheets_have_merged_and_stray_cells_too(path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    def row(cells, repeats=1):
        return f'<table:table-row table:number-rows-repeated="{repeats}">{cells}</table:table-row>'

    rows = row(cell("a") + cell("b")) + row(cell(7, 'table:number-rows-spanned="2"') + cell(1))
    rows += row("<table:covered-table-cell/>" + cell(2))
    assert read_cells(ods(path, rows), ["a"], AS_SAVED) == {"a": ["7", "7"]}
    far = row("<table:table-cell/>", 50_000) + row('<table:table-cell table:number-columns-repeated="99"/>' + cell("x"))
    with pytest.raises(VoltakitError, match="row 50,004 and column 100"):
        read(ods(path, rows + far))


def test_gzip_is_unpacked_and_damage_is_named(path):
    (packed := path.with_suffix(".CSV.GZ")).write_bytes(gzip.compress(save(path, [HEADER, *ROWS]).read_bytes()))
    assert_clean(read(packed))
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(VoltakitError, match="cannot be unpacked"):
        read(packed)


ARFF = """% A comment
@RELATION sizes
@attribute size numeric
@ATTRIBUTE\t'other one' REAL
@attribute kind {'small', "it's big, too"}

@data
"""


def test_arff_has_quotes_gaps_sparse_rows_and_its_label_last(path):
    rows = "1.5, 2,'it\\'s big, too'\n% more\n?,3,small\n{1 4}\n{0 7, 2 \"it's big, too\"}\n5,5,?\n"
    (path := path.with_suffix(".arff")).write_text(ARFF + rows)
    dataset = read(path)
    assert names(dataset) == ["size", "other one"]
    np.testing.assert_array_equal(dataset.inputs.values, [[1.5, 2], [np.nan, 3], [0, 4], [7, 0]])
    assert dataset.labels.tolist() == ["it's big, too", "small", "small", "it's big, too"]


def test_json_lines_keep_their_text(path):
    records = [dict(zip(HEADER, row, strict=True), day="01-02-2024", mixed=7) for row in ROWS]
    records[-1] |= {"size": str(SIZES[-1]), "mixed": "007", "late": 1}
    (path := path.with_suffix(".jsonl")).write_text("\n".join(map(json.dumps, records)))
    assert_clean(read(path, ignore=("mixed", "late")))
    cells = read_cells(path, ["day", "mixed"], AS_SAVED)
    assert (cells["day"][0], cells["mixed"][-2:]) == ("01-02-2024", ["7", "007"])
    path.write_text('{"a": 1}\n{"a": \n')
    with pytest.raises(VoltakitError, match="cannot be read as JSON Lines"):
        read(path)
