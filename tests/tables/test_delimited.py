import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import sys
import unicodedata

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from rarekin import RarekinError, RarekinWarning, datasets, read_table
from rarekin.tables.formats import opening
from rarekin.tables.read import infer_and_read

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

CLEAN = """claim,amount,town,opened,class
007,1234.5,Köln,2024-01-31,ok
010,-20.25,Málaga,2024-02-01,ok
0420,,"Paris, 8e",2024-03-15,fraud
0421,7.0,Köln,,ok
"""
EXPECTED = pl.DataFrame(
    {
        "claim": ["007", "010", "0420", "0421"],
        "amount": [1234.5, -20.25, None, 7.0],
        "town": ["Köln", "Málaga", "Paris, 8e", "Köln"],
        "opened": [dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 3, 15), None],
        "class": ["ok", "ok", "fraud", "ok"],
    }
)
HEADER, BODY = CLEAN.split("\n", 1)


def rewritten(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(csv.reader(CLEAN.splitlines()))
    return text.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": rewritten(delimiter="\t"),
    "bars": rewritten(delimiter="|"),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "decimal commas": rewritten(delimiter=";").replace(".", ",").replace("1234", "1.234"),
    "sep line": "sep=;\n" + rewritten(delimiter=";"),
    "space after separator": CLEAN.replace(",", ", ").replace(",  8e", ", 8e"),
    "stray spaces": CLEAN.replace("town", " town ").replace("Málaga", "Málaga\xa0").replace('8e"', '8e" '),
    "title": "Claims, 2024\n\n" + CLEAN,
    "padded title": "Claims,,,,\n,,,,\n" + CLEAN,
    "export details": "# Exported: today\nRun by,Ann\nRows,4,of 4\n" + CLEAN,
    "groups above the names": "Claim,Details,,When,\n" + CLEAN,
    "empty rows": "\n\n" + CLEAN.replace("\n010", "\n\n   \n,,,,\n010") + ",,,,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "units": f"{HEADER}\n,(EUR),,,\n{BODY}",
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "invisible marks": CLEAN.replace("1234.5", "\u200e1234.5\u200b"),
    "totals": CLEAN + "Total,1221.25,,,\n",
    "footnotes": CLEAN + "\nSource: the claims desk,,,,\n(4 rows)\n",
    "comment and dashes": f"{HEADER}\n--,--,--,--,--\n" + BODY.replace("\n010", "\n# checked\n010"),
    "two files joined": CLEAN.replace("\n0420", f"\n\ufeff{HEADER}\n0420"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "padded with nul": CLEAN.replace("Málaga", "Málaga\0\0"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "spaces": rewritten(delimiter=" ", quoting=csv.QUOTE_ALL),
    "padded totals": CLEAN + ",,,,\n,,,,\nPaid under rule 1: 5,,,,\nPaid under rule 2: 7,,,,\n",
    "remarks with no row between": CLEAN + "Checked by Ann,,,,\nConfidential,,,,\n",
    "total with a year": CLEAN + "Total 2024,1221.25,,,\n",
    "total with a count": CLEAN + "Total,1221.25,4 claims,,\n",
    "total with no label": CLEAN + ",1221.25,,,\n",
    "statistics": CLEAN + "Count,3,,,\nMin,-20.25,,,\nMax,1234.5,,,\n",
    "total at the top": f"{HEADER}\nTotal,1221.25,,,\n{BODY}",
    "subtotals": CLEAN.replace("\n0420", "\nSubtotal,1214.25,,,\n0420")
    + "Subtotal,7,,,\nGrand Total,1221.25,,,\n",
    "subtotals by group": CLEAN.replace("\n010", "\n,1234.5,Köln Total,,\n010"),
    "padded comment": CLEAN.replace("\n010", "\n# checked,,,,\n010"),
    "utf-16-be": b"\xfe\xff" + CLEAN.encode("utf-16-be"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(saved, form):
    path = saved(SAVED_AS[form])
    assert_frame_equal(read_table(path), EXPECTED)
    assert_frame_equal(infer_and_read(path, targets=["CLASS"], ids=["claim"]).frame, EXPECTED)


@pytest.mark.parametrize("name", ["credit_data", "glass", "yeast3"])
def test_a_clean_file_reads_as_polars_reads_it(name):
    path = datasets.path(name)
    assert_frame_equal(read_table(path), pl.read_csv(path, infer_schema_length=None), check_exact=True)


@pytest.mark.parametrize(
    "content", [CLEAN.encode("utf-16"), gzip.compress(CLEAN.encode())], ids=["text", "gz"]
)
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_frame_equal(read_table("-"), EXPECTED)


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ("title", "line 3 was taken as the header"),
        ("totals", "line 6 .'Total'. was left out"),
        ("cp1252", "encoding"),
    ],
)
def test_what_was_left_out_or_guessed_is_said(saved, form, said):
    with pytest.warns(RarekinWarning, match=said):
        read_table(saved(SAVED_AS[form]), ids=["claim"])


@pytest.mark.parametrize(
    "text", ["Ünïcödé ñ", "\x1b[32mgreen\x1b[0m", "数据 表", "👩‍💻 ✅", "<>|~^{}[]" * 9, "€"]
)
def test_utf8_is_never_taken_for_anything_else(saved, text):
    assert read_table(saved(f"a,b\n{text},1\n"))["a"].to_list() == [text]


def test_another_encoding_can_be_given(saved):
    path = saved("город,n\nИжд,1\n", encoding="cp1251")
    assert read_table(path, encoding="cp1251").to_dicts() == [{"город": "Ижд", "n": 1}]
    with pytest.raises(RarekinError, match="encoding"):
        read_table(path, encoding="utf-8")


def test_a_category_named_total_is_a_row(saved):
    assert len(read_table(saved("loss,paid\nTotal,5\nPartial,2\nTotal,9\n"))) == 3
    assert len(read_table(saved("loss,paid\nPartial,5\nPartial,2\nTotal,9\n"))) == 3
    assert len(read_table(saved("grade,paid\ngood,5\nbad,2\naverage,9\n"))) == 3


@pytest.mark.parametrize(
    "last", ["Total Energies,9,", "Max,4,x", "John Doe,,", "Total,9,x", ",5,", "All Saints,3,"]
)
def test_a_last_case_that_looks_like_a_footer_is_kept(saved, last):
    assert len(read_table(saved(f"name,paid,kind\nAnn Lee,5,x\nBo Li,3,y\nAl Ng,4,x\n{last}\n"))) == 4


@pytest.mark.parametrize(
    "text",
    [
        "kind amount y\nA1 1.5 0\nB2 2 1\n",
        "  kind   amount  y \n    A1      1.5  0\n    B2        2  1  \n",
        "kind amount\ty\nA1   1.5\t0\nB2   2\t1\n",
        "kind amount y\nA1 1,5 0\nB2 2 1\n",
    ],
)
def test_cells_between_spaces(saved, text):
    with pytest.warns(RarekinWarning, match="split at spaces"):
        assert read_table(saved(text)).rows() == [("A1", 1.5, 0), ("B2", 2, 1)]


@pytest.mark.parametrize(
    "text",
    ["full name\nAnn Lee\nBo Li\n", "date of birth\n1 May 1980\n2 May 1981\n", "net weight\n5 kg\n6 kg\n"],
)
def test_one_column_with_spaces(saved, text):
    assert read_table(saved(text)).shape == (2, 1)


@pytest.mark.parametrize("last", ["Total;1.000,5", "Average;500,25"])
def test_a_full_row_is_a_total_if_it_adds_up(saved, last):
    assert read_table(saved(f"shop;paid\na;900\nb;100,5\n{last}\n"))["paid"].to_list() == [900, 100.5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("sample", [1000, 1002, 1004])
def test_a_file_longer_than_the_sample_of_its_encoding(saved, monkeypatch, encoding, sample):
    monkeypatch.setattr(opening, "_SAMPLE_BYTES", sample)
    path = saved("\ufeffa,b\n" + "数据𝄞,1\n" * 300, encoding=encoding)
    assert read_table(path).rows() == [("数据𝄞", 1)] * 300


def test_unnamed_and_numbered_columns(saved):
    assert read_table(saved(",a\n0,x\n1,y\n")).columns == ["column_1", "a"]
    assert read_table(saved(",a,b\nr1,x,p\nr2,y,q\n")).columns == ["column_1", "a", "b"]
    assert read_table(saved("0,1,2\n5,6,7\n")).columns == ["0", "1", "2"]
    assert read_table(saved("town,2023,2024\nUlm,6,7\n")).columns == ["town", "2023", "2024"]


def test_a_file_without_a_header_needs_the_option(saved):
    path = saved("5.1,3.5,ok\n4.9,3.0,ok\n")
    with pytest.raises(RarekinError, match="header=0"):
        read_table(path)
    assert read_table(path, header=0).to_dict(as_series=False) == {
        "column_1": [5.1, 4.9],
        "column_2": [3.5, 3.0],
        "column_3": ["ok", "ok"],
    }


def test_the_header_and_the_separator_can_be_given(saved):
    assert read_table(saved("p q\na  b\n1   2\n"), header=2, separator="space").to_dicts() == [
        {"a": 1, "b": 2}
    ]


def test_one_column(saved):
    assert read_table(saved("name\na;b\nc\n\nd\ne\nf\n"))["name"].to_list() == ["a;b", "c", "d", "e", "f"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "table.csv is empty"),
        ("\n \n,,\n", "table.csv is empty"),
        ("a,b\n", "no rows below its header"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells, but the header has 2"),
        ("a,b,c\n1,2,3\n\n4,5\n", "line 4 has 2 cells, but the header has 3"),
        ('a,b\n"x\ny",2\n1,"open\n3,4\n', "line 4: a cell opens a quote"),
        ('a,b\n1,"open\n2,"again\n3,4\n', "line 2: a cell opens a quote"),
        ('a,b\n1,2\n3,"open', "line 3: a cell opens a quote"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("red,small,yes\nblue,big,no\nred,big,yes\n", "header=0"),
        (b"\x02\x03a,b\n", "unpack it"),
        ("\n<html><table><tr><td>1,2", "HTML"),
        (gzip.compress(CLEAN.encode())[:-20], "incomplete gzip"),
        (bytes(range(256)) * 4, "usual encoding"),
    ],
)
def test_faults_are_named(saved, content, message):
    with pytest.raises(RarekinError, match=message):
        read_table(saved(content))


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(RarekinError, match="There is no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(RarekinError, match="is a folder"):
        read_table(tmp_path)


@settings(max_examples=60)
@given(
    st.lists(st.text('ab ,;"\n\r0é=', min_size=1, max_size=6), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_ids_come_back_character_for_character(tmp_path_factory, ids, separator, quoting):
    path = tmp_path_factory.getbasetemp() / "ids.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [["n", "id", "x"], *([n, text, 1] for n, text in enumerate(ids))]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert read_table(path, ids=["id"])["id"].to_list() == ids


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*'ab1,,;"\n\n\r #-.%\0', "NA", "1.234", "Total", "01/02/03"]), max_size=25))
def test_any_text_gives_a_table_or_our_own_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    try:
        rows = len(read_table(path))
    except RarekinError as error:
        rows = str(error).count("any.csv")
    assert rows >= 1
