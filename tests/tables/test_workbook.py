import datetime as dt
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from rarekin import RarekinError, RarekinWarning, read_table
from rarekin.tables.options import ReadOptions
from rarekin.tables.read import infer_and_read, read_with_schema

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

HEADER = ("claim", "amount", "opened", "at", "new", "count", "class")
ROWS = [
    ("007", 1234.567891234567, dt.date(2024, 1, 31), dt.time(3, 4), True, 123456789012345, "ok"),
    ("010", 1e-12, dt.date(2024, 2, 1), None, False, None, "fraud"),
    ("0420", 1.234, None, dt.time(23, 59), True, -3, "ok"),
]


@pytest.fixture
def workbook(tmp_path):
    def save(hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def test_cells_keep_their_types_and_all_their_digits(workbook):
    frame = read_table(workbook(Claims=[HEADER, *ROWS]))
    assert (tuple(frame.columns), frame.rows()) == (HEADER, ROWS)


def test_a_table_among_notes_titles_and_totals(workbook):
    rows = [[], ["Claims in 2024"], [], HEADER, ROWS[0], [], *ROWS[1:], ["Total", 1235.8]]
    path = workbook(Notes=[["Exported"], ["by Ann"]], Empty=[], Claims=[[None, *row] for row in rows])
    table = infer_and_read(path, ids=["claim"])
    assert (table.frame.rows(), table.place(1)) == (ROWS, "row 7")


def test_the_choice_of_sheet(workbook):
    path = workbook(
        ["Old"], Old=[["a", "b"], [0, 0]], First=[["a", "b"], [1, 2]], Second=[["a", "y"], [3, 4]]
    )
    with pytest.warns(RarekinWarning, match="'First'.*'Second'.*give sheet"):
        assert read_table(path).row(0) == (1, 2)
    assert {read_table(path, sheet=sheet).row(0) for sheet in ("second", 3, "3")} == {(3, 4)}
    assert infer_and_read(path, targets=["y"]).frame.row(0) == (3, "4")
    with pytest.raises(RarekinError, match="Did you mean 'Second'"):
        read_table(path, sheet="Secnod")


DATA = [["Age", "Churn", "Spend", "Region"], *([20 + n, n % 2, 1.5 * n, "a"] for n in range(12))]
ABOUT = [["Variable", "Meaning"], *([name, "Told here"] for name in [*DATA[0], *"ABCDEFGHIJKLMNOP"])]


@pytest.mark.parametrize("targets", [None, ["Churn"]])
@pytest.mark.parametrize("first", [ABOUT, ABOUT[1:], [["Read me"], [], *ABOUT], [DATA[0], ["Told here"] * 4]])
def test_a_sheet_that_describes_the_data_is_passed_over(workbook, first, targets):
    assert infer_and_read(workbook(About=first, Data=DATA), targets=targets).frame.shape == (12, 4)


def test_a_summary_is_passed_over(workbook):
    path = workbook(Summary=[row[:2] for row in DATA], Data=DATA + DATA[1:] * 6)
    assert infer_and_read(path, targets=["Churn"]).frame.shape == (84, 4)


def test_a_short_sheet_is_read_if_it_is_the_widest(workbook):
    assert infer_and_read(workbook(Cases=DATA[:3], Details=[row[:3] for row in DATA])).frame.shape == (2, 4)


def test_the_sheet_of_training_is_read_again_if_it_has_the_columns(workbook):
    schema = infer_and_read(workbook(Old=DATA, New=DATA[:5]), ReadOptions(sheet="New")).schema
    books = [{"Old": DATA, "New": DATA[:3]}, {"Only": DATA[:3]}, {"New": ABOUT, "Other": DATA[:3]}]
    assert [len(read_with_schema(workbook(**book), schema).frame) for book in books] == [2, 2, 2]


@pytest.mark.parametrize("date_1904", [False, True])
def test_times_and_durations(tmp_path, date_1904):
    columns = {"hh:mm": [0.25, 0], "[h]:mm:ss": [0.5, 70.25], "[h]": [2, -1], "yyyy-mm-dd": [400, 500]}
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        for index, (pattern, values) in enumerate(columns.items()):
            sheet.write_column(0, index, ["abcd"[index], *values], book.add_format({"num_format": pattern}))
    days, epoch = dt.timedelta, dt.date(1904, 1, 1) if date_1904 else dt.date(1899, 12, 30)
    assert read_table(tmp_path / "t.xlsx").rows() == [
        (dt.time(6), days(0.5), days(2), epoch + days(400)),
        (dt.time(0), days(70.25), days(-1), epoch + days(500)),
    ]


@pytest.mark.parametrize("error", [b"#GETTING_DATA", b"#SPILL!"])
def test_any_error_cell_is_missing(workbook, saved, error):
    path, changed = workbook(Other=[["#N/A"]], S=[["a", "b"], [1, "#N/A"], [2, 3]]), io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#N/A", error))
    assert read_table(saved(changed.getvalue(), "new.xlsx")).rows() == [(1, None), (2, 3)]


def test_stored_numbers_beside_typed_ones(workbook):
    path = workbook(S=[["n", "x"], [1, 1.234], [1, "2,5"], [1, "n/a"], [1, "#DIV/0!"], [1, 123456789.125]])
    assert read_table(path, decimal="comma")["x"].to_list() == [1.234, 2.5, None, None, 123456789.125]
    path = workbook(S=[["n", "x"], [1, "1.234"], [1, "2,5"]])
    assert read_table(path)["x"].to_list() == [1234, 2.5]


def test_a_stray_word_is_refused_by_row(workbook):
    with pytest.raises(RarekinError, match="row 4: column 'x' holds 'about 3'"):
        read_table(workbook(S=[["n", "x"], [1, 1], [1, 2], [1, "about 3"]]))


def test_last_years_workbook_and_this_weeks_csv(workbook, saved):
    rows = [["id", "rate", "paid", "code", "y"], [7, 0.12, 1200.5, "A", 0], [12345678901234, 0.2, 900, 7, 1]]
    table = infer_and_read(workbook(S=rows), ids=["id"])
    assert table.frame["id"].to_list() == ["7", "12345678901234"]
    frame = read_with_schema(saved("ID;Rate;Paid;Code;Y\n08;15%;1.100;7;1,0\n"), table.schema).frame
    assert frame.rows() == [("08", 0.15, 1100, "7", "1")]


@pytest.mark.parametrize("number", [-1e300, -2e11, -1e-300, 0, 3e6, 1e16, 1e25, 1e300])
def test_a_number_of_any_size_is_a_number(workbook, number):
    path = workbook(S=[["alone", "beside a gap"], [number, number], [3, "n/a"]])
    assert read_table(path).rows() == [(number, number), (3, None)]


def test_a_date_that_stops_the_reader(workbook):
    path = workbook(S=[["a", "b"], [1, -1e300]])
    book = openpyxl.load_workbook(path)
    book.active["B2"].number_format = "yyyy-mm-dd"
    book.save(path)
    with pytest.raises(RarekinError, match="damaged"):
        read_table(path)


def test_a_stored_number_among_text_keeps_its_value_and_a_code_its_spelling(workbook):
    path = workbook(S=[["size", "code"], [1.234, 250.001], ["2,5", "V58.61"], ["n/a", "E880.9"]])
    assert read_table(path).rows() == [(1.234, "250.001"), (2.5, "V58.61"), (None, "E880.9")]


def test_formulas_with_no_result_are_gaps(workbook):
    path = workbook(S=[["n", "twice"], [1, "=A2*2"], [2, "=A3*2"], ["Total", "=SUM(B2:B3)"]])
    with pytest.warns(RarekinWarning, match="never calculated"):
        assert read_table(path).rows() == [(1, None), (2, None)]


def test_the_zeros_that_a_writer_stores_for_formulas_are_gaps(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "None")
        sheet = book.add_worksheet("Data")
        sheet.write_row("C2", ["n", "plain", "array", "given"])
        sheet.write_column("C3", [0, 7])
        sheet.write_column("D3", ["=C3*2", "=C4*2"])
        sheet.write_array_formula("E3:E4", "{=C3:C4*2}")
        sheet.write_formula("F3", "=C3*2", None, 0)
        sheet.write_formula("F4", "=C4*2", None, 14)
    with pytest.warns(RarekinWarning, match="never calculated"):
        assert read_table(tmp_path / "t.xlsx").rows() == [(0, None, None, 0), (7, None, None, 14)]


@pytest.mark.parametrize("corner", [(0, 0), (3, 2)])
def test_merged_index_cells_fill_their_rows(tmp_path, corner):
    rows = [(region, year, n, 1.5 * n) for region in "NS" for year in (2023, 2024) for n in (1, 2)]
    frame = pd.DataFrame(rows, columns=["region", "year", "n", "x"]).set_index(["region", "year", "n"])
    frame.to_excel(tmp_path / "t.xlsx", startrow=corner[0], startcol=corner[1])
    assert read_table(tmp_path / "t.xlsx").rows() == rows


def test_merged_titles_and_footnotes_stay_single_cells(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A1:C2", "Sales in 2024")
        sheet.write_row("A3", ["shop", "first", "second"])
        sheet.write_column("A4", ["a", "b"])
        sheet.merge_range("B4:C5", "")
        sheet.write("B4", 0.1234567890123)
        for cells, value in {
            "A6:A7": "tall",
            "B6:B7": "1",
            "C6:C7": "2",
            "A8:C9": "Source: the desk",
        }.items():
            sheet.merge_range(cells, value)
    shared = (0.1234567890123,) * 2
    assert read_table(tmp_path / "t.xlsx").rows() == [("a", *shared), ("b", *shared), ("tall", 1, 2)]


def test_a_case_with_no_values_keeps_its_row(workbook):
    rows = [(0.5, 1), (None, None), (1.5, 2)]
    assert read_table(workbook(S=[["a", "b"], *rows])).rows() == rows


@pytest.mark.parametrize("built_in", [27, 31, 57])
def test_built_in_chinese_and_japanese_date_formats(workbook, saved, built_in):
    path, changed = workbook(S=[["a", "b"], [1, dt.date(2024, 1, 31)]]), io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<xf numFmtId="164"', b'<xf numFmtId="%d"' % built_in))
        assert b'<xf numFmtId="164"' in old.read("xl/styles.xml")
    assert read_table(saved(changed.getvalue(), "new.xlsx")).rows() == [(1, dt.date(2024, 1, 31))]


def test_a_chart_sheet_prints_nothing_among_the_results(workbook, capfd):
    path = workbook(S=[["a", "b"], [1, 2]])
    book = openpyxl.load_workbook(path)
    book.create_chartsheet(index=0).add_chart(openpyxl.chart.BarChart())
    book.save(path)
    assert (read_table(path).rows(), capfd.readouterr().out) == ([(1, 2)], "")


def test_a_damaged_or_foreign_file(workbook, saved):
    content = workbook(S=[HEADER, *ROWS]).read_bytes()
    for damaged in (content[:-100], content[:900] + bytes(2000) + content[2900:]):
        with pytest.raises(RarekinError, match="damaged"):
            read_table(saved(damaged, "bad.xlsx"))
    with pytest.raises(RarekinError, match="is empty"):
        read_table(workbook(S=[]))
