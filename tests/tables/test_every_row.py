"""A line is left out, or joined to another, only on strong evidence."""

import pytest

from rarekin import RarekinError, read_table

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

PEOPLE = "name,age,visits,spend\nAnn,18,1,0.5\nBob,19,2,1.5\nCyd,20,0,0.2\nDan,21,1,0.9\n"


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("separator", "strays"),
    [
        ("\t", {50: '"back soon, she wrote'}),
        ("\t", {0: '"one', 119: '"last'}),
        ("\t", {10: '"opens', 50: 'a nail of 5"'}),
        ("\t", {10: '"opens', 11: 'closes"', 12: '"', 52: '"'}),
        ("|", {10: '"opens', 50: '"again'}),
        (";", {10: '"opens', 12: 'closes"'}),
        (",", {10: '"opens', 50: 'closes"'}),
    ],
)
def test_stray_quotes_swallow_no_rows(saved, separator, strays):
    rows = [(n % 2, strays.get(n, f"see you at gate {n}"), n) for n in range(120)]
    lines = [separator.join(map(str, row)) + "\n" for row in [("y", "message", "n"), *rows]]
    assert read_table(saved("".join(lines))).rows() == rows


@pytest.mark.parametrize(
    ("separator", "text"), [("\t", "a\nb"), (",", "red\nblue, green\nup, down\nin, out")]
)
def test_a_quoted_cell_may_hold_line_breaks(saved, separator, text):
    path = saved(f'y{separator}text\n0{separator}"{text}"\n1{separator}x\n')
    assert read_table(path).rows() == [(0, text), (1, "x")]


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_the_header_has_no_cell_for_row_names(saved, separator):
    text = '"amount","y"\n"1",0.5,0\n"2",1.5,1\n"7",2.5,0\n'.replace(",", separator)
    assert read_table(saved(text)).to_dict(as_series=False) == {
        "column_1": [1, 2, 7],
        "amount": [0.5, 1.5, 2.5],
        "y": [0, 1, 0],
    }


@pytest.mark.parametrize("text", ["id,amount\n1,2,5\n2,2,75\n", "kind,amount\na,2,5\na,3,75\n"])
def test_unquoted_decimal_commas_are_no_row_names(saved, text):
    with pytest.raises(RarekinError, match="line 2 has 3 cells"):
        read_table(saved(text))


@pytest.mark.parametrize("title", ["|1x3 Cross validator\n", "Adults, test set\n\n# v2\n", "Adults,,\n"])
def test_a_title_above_rows_with_no_header(saved, title):
    rows = [(20 + n, f"kind{n % 2}", n % 3) for n in range(8)]
    text = title + "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert read_table(saved(text), header=0).rows() == rows


def test_a_first_row_with_gaps_is_no_title(saved):
    assert read_table(saved("Eve,,\nAnn,1,2\nBob,3,4\nCy,5,6\n"), header=0).height == 4
    assert read_table(saved(",\n1,2\n"), header=0).rows() == [(None, None), (1, 2)]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("empty", [{0}, {1, 2}, {599}, set(range(3, 600, 7))])
@pytest.mark.parametrize("line", [",", '"",""', "-,-"])
def test_a_case_with_no_values_keeps_its_place(saved, empty, line):
    text = "a,b\n" + "".join(f"{line}\n" if n in empty else f"{n}.5,{n}\n" for n in range(600))
    assert read_table(saved(text)).rows() == [
        (None, None) if n in empty else (n + 0.5, n) for n in range(600)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2\n\n3,4\n5,6\n\n",
        "a,b\n1,2\n3,4\n5,6\n,\n,\n,\n",
        "a,b\n1,2\n3,4\n5,6\n,\nTotal,12\n",
        "Sales,\n,\na,b\n1,2\n,\n3,4\n5,6\n",
        "a,b\nC1,2\n,\nC2,4\nC3,6\n",
    ],
)
def test_rows_that_space_out_a_table_are_no_cases(saved, text):
    assert read_table(saved(text))["b"].to_list() == [2, 4, 6]


@pytest.mark.parametrize(
    "last",
    ["Eve Smith,,,", "Max,78,3,2.5", ",35,4,2.5", ",,4,", "All Saints,78,1,2", "Min,18,,0.2", "Mean,30,1,2"],
)
def test_a_last_case_that_resembles_a_total_is_kept(saved, last):
    assert read_table(saved(f"{PEOPLE}{last}\n")).height == 5


@pytest.mark.parametrize(
    "last", ["Total,78,4,3.1", ",78,4,3.1", "All,78,4,3.1", "Mean,19.5,1,0.775", "Total,,,"]
)
def test_a_total_that_its_figures_bear_out_is_left_out(saved, last):
    assert read_table(saved(f"{PEOPLE}{last}\n"))["name"].to_list() == ["Ann", "Bob", "Cyd", "Dan"]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(("figure", "n_rows"), [(7, 501), (sum(range(500)), 500)])
def test_a_firm_called_total_at_the_end_of_a_long_table(saved, figure, n_rows):
    text = "firm,paid\n" + "".join(f"firm{n},{n}\n" for n in range(500)) + f"Total,{figure}\n"
    assert read_table(saved(text)).height == n_rows
