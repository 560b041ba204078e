import datetime as dt

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin import RarekinError, RarekinWarning, read_table
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.numbers import parse_numbers
from rarekin.tables.read import infer_and_read, read_with_schema

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")


@pytest.fixture
def column(saved):
    def read(cells, separator=";", **options):
        text = f"n{separator}x\n" + "".join(f'1{separator}"{cell}"\n' for cell in cells)
        return read_table(saved(text), **options)["x"].to_list()

    return read


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1.234", "-2"], [1.5, 1234, -2]),
        (["1.5", "1,234", "1,234,567.25"], [1.5, 1234, 1234567.25]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1 234,5", "1\xa0234", "1\u202f234,5"], [1234.5, 1234, 1234.5]),
        (["1'234.5", "1\u2019234"], [1234.5, 1234]),
        (["12,34,567.5"], [1234567.5]),
        (["12.3%", "7 %", "-0.5%", "0"], [0.123, 0.07, -0.005, 0]),
        (["$1,200.50", "-$3", "$-4", "($5.00)", "$(6)", "7"], [1200.5, -3, -4, -5, -6, 7]),
        (["1.200,50 €", "€ 3", "-4€"], [1200.5, 3, -4]),
        (["EUR 5", "6 EUR", "7 €"], [5, 6, 7]),
        ([" $  1,200.00 ", " $ -   ", " $ (3.50)"], [1200, 0, -3.5]),
        (["1 day", "2 days"], [1, 2]),
        (["1,5", "NA", "1,234", "1e3"], [1.5, None, 1.234, 1000]),
        (["05", *map(str, range(90, 130))], [5, *range(90, 130)]),
        (["01067", *map(str, range(20000, 20040))], ["01067", *map(str, range(20000, 20040))]),
        (["+491701234567", "+491717654321"], ["+491701234567", "+491717654321"]),
        (["(12)", "13-", "\u221214", "+15"], [-12, -13, -14, 15]),
        (["1,5E+03", "2e-2", ",5"], [1500, 0.02, 0.5]),
        (["\uff11\uff12", " 3 "], [12, 3]),
        (["5 kg", "6.5kg"], [5, 6.5]),
        (["9007199254740993", ""], [9007199254740993, None]),
        (["1", "NA", "n/a", "NaN", "null", "None", "?", "-", "#DIV/0!", " "], [1, *[None] * 9]),
        (["TRUE", "false", "n/a"], [True, False, None]),
        (["13:45", "1:05:30 AM", "12:00 am"], [dt.time(13, 45), dt.time(1, 5, 30), dt.time(0)]),
        (["007", "12"], ["007", "12"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["1-5", "6-10", "11-20"], ["1-5", "6-10", "11-20"]),
    ],
)
def test_values_as_people_write_them(column, cells, values):
    assert column(cells) == values


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31",
        "2024/1/31",
        "2024.01.31",
        "31/01/2024",
        "1/31/2024",
        "31.01.2024",
        "31. 1. 2024",
        "31-01-24",
        "1/31/24",
        "31 Jan 2024",
        "31-JAN-24",
        "Jan 31, 2024",
        "January 31st 2024",
        "Wed, 31 Jan 2024",
        "31. Januar 2024",
        "2024年1月31日",
        "31JAN2024",
        "31 de enero de 2024",
        "2024-01-31T00:00:00Z",
        "2024-01-31 05:30+05:30",
        "2024-01-30T19:00:00-0500",
        "1/31/2024 12:00 AM",
    ],
)
def test_dates(column, spelling):
    assert column([spelling, "NA"]) == [dt.date(2024, 1, 31), None]


@pytest.mark.parametrize(
    "spelling", ["2011-10", "10/2011", "Oct-2011", "October 2011", "Oct-11", "2011M10", "2011Q4", "Q4 2011"]
)
def test_a_month_is_its_first_day(column, spelling):
    assert column([spelling, "2011-03-05"])[0] == column([spelling])[0] == dt.date(2011, 10, 1)


@pytest.mark.parametrize("cells", [["2010-11", "2011-12"], ["1234-05", "1234-06"], ["70:30", "50:50"]])
@pytest.mark.filterwarnings("error")
def test_seasons_codes_and_ratios_are_text(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    "spelling", ["26:30:00", "1 days 02:30:00", "1 day, 2:30:00", "P1DT2H30M", "PT95400S"]
)
def test_durations(column, spelling):
    hours = [
        value / dt.timedelta(hours=1)
        for value in column([spelling, "00:15:00", "-1 days +23:00:00", "-0:30:00"])
    ]
    assert hours == [26.5, 0.25, -1, -0.5]


@pytest.mark.parametrize("name", ["DOB", "date_of_birth", "Geburtsdatum"])
def test_nobody_is_born_in_the_future(saved, name):
    table = infer_and_read(saved(f"{name},y\n16-Mar-38,a\n16-Mar-05,b\n"))
    later = read_with_schema(saved(f"{name},y\n3/16/39,a\n"), table.schema)
    assert [day.year for day in [*table.frame[name], *later.frame[name]]] == [1938, 2005, 1939]


def test_the_first_of_a_french_month(column):
    assert column(["1er mars 2024"]) == [dt.date(2024, 3, 1)]


def test_moments_keep_their_time(column):
    assert column(["31/01/2024 1:02:03.5 pm", "01/02/2024"]) == [
        dt.datetime(2024, 1, 31, 13, 2, 3, 500000),
        dt.datetime(2024, 2, 1),
    ]


def test_numbers_are_dates_only_under_such_a_name(saved):
    frame = read_table(saved("start date,due_date,mileage\n45322,20240131,45322\n"))
    assert frame.row(0) == (dt.date(2024, 1, 31), dt.date(2024, 1, 31), 45322)
    assert read_table(saved("sales_to_date,YearToDate\n45322,45322\n")).row(0) == (45322, 45322)


def test_a_guess_at_codes_or_dates_can_be_overruled(saved):
    path = saved("paid,update date\n000125,45322\n000090,45323\n")
    assert read_table(path, number=["PAID", "update date"]).rows() == [(125, 45322), (90, 45323)]
    with pytest.raises(RarekinError, match="both text and number"):
        read_table(path, number=["paid"], text=["paid"])


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (range(45300, 45320), "If these are a spreadsheet's dates"),
        (["Wed Jan 31 10:00:00 2024"], "no spelling of a date"),
        (["true", "false", "maybe", "maybe"], "'maybe', and other text beside booleans"),
        (["11-Dec", "12-Dec"], "no spelling of a date"),
        (["2024-W05", "2024-W06"], "no spelling of a date"),
        ([*map(str, range(50)), "V57", "E880"], "looks like a code"),
        (["007", "008"], r"number=\['x'\]"),
    ],
)
def test_a_column_that_may_be_meant_otherwise_gets_a_note(column, cells, said):
    with pytest.warns(RarekinWarning, match=said):
        assert column(cells) == list(cells)


@pytest.mark.parametrize(("cell", "year"), [("16-Mar-39", 2039), ("16-Mar-45", 1945)])
def test_a_doubtful_century_gets_a_note(column, cell, year):
    with pytest.warns(RarekinWarning, match="'x'.*two-digit year"):
        assert column([cell])[0].year == year


def test_a_decimal_comma_between_commas_is_carried_over_with_a_note(saved):
    with pytest.warns(RarekinWarning, match="column 'b'.*decimal='point'"):
        assert read_table(saved('a,b\n"1,5",1.234\n')).row(0) == (1.5, 1234)


@settings(max_examples=60)
@given(st.lists(st.from_regex(r"-?[0-9]{1,4}([.,][0-9]{1,4})?(e2)?", fullmatch=True), min_size=1, max_size=4))
def test_the_quick_way_with_numbers_agrees_with_the_general_one(cells):
    quick, general = (parse_numbers(pl.Series([*cells, last])).values for last in ("0", "$0"))
    assert (quick.shown, quick.is_ambiguous) == (general.shown, general.is_ambiguous)
    for mark in ("point", "comma", None):
        assert quick.by(mark).to_list() == general.by(mark).to_list()


@pytest.mark.parametrize(
    ("cells", "option", "choices"),
    [
        (["1,234", "12"], "decimal", {"point": [1234, 12], "comma": [1.234, 12]}),
        (["1.234", "12"], "decimal", {".": [1.234, 12], ",": [1234, 12]}),
        (
            ["01/02/03"],
            "dates",
            {"dmy": [dt.date(2003, 2, 1)], "mdy": [dt.date(2003, 1, 2)], "ymd": [dt.date(2001, 2, 3)]},
        ),
    ],
)
def test_an_ambiguous_column_names_the_option_that_settles_it(column, cells, option, choices):
    with pytest.raises(RarekinError, match=f"line 2: column 'x' holds '{cells[0]}'.*{option}='"):
        column(cells)
    assert {choice: column(cells, **{option: choice}) for choice in choices} == choices


def test_the_rest_of_the_file_settles_a_column(saved, column):
    frame = read_table(saved("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n"))
    assert frame.row(0) == (1234, 0.5, dt.date(2024, 2, 1), dt.date(2024, 2, 13))
    assert column(["1,234"], separator=",") == [1234]
    assert column(["1.234"], separator=",") == [1.234]
    assert column(["01.02.2024"]) == [dt.date(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "about 3", "4"], "line 4: column 'x' holds 'about 3'.*missing=.*text="),
        ([*map(str, range(20)), *["pending"] * 30], "line 22: column 'x' holds 'pending'"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "line 4: column 'x' holds '2024-02-30'"),
        (["13/01/2024", "01/13/2024"], "line 3.*month first"),
        (["1.5", "2,5", "1.234"], "decimal="),
        (["5%", "6%", "7"], "line 4.*in %"),
        (["$5", "$6", "€7"], "line 4.*in \\$"),
        (["5 m", "6 m", "7 ms"], "line 4.*are in m\\."),
        (["true", "false", "ture"], "line 4.*are booleans"),
        (["5", "6", "7 kg"], "line 4.*no such sign"),
    ],
)
def test_a_stray_cell_is_refused_by_line(column, cells, message):
    with pytest.raises(RarekinError, match=message):
        column(cells)


def test_the_options_that_settle_a_stray_word(column):
    cells = ["1", "-999.0", "Pending", "4"]
    assert column(cells, missing=["pending", "-999"]) == [1, None, None, 4]
    assert column(cells, text=["X"]) == cells


def test_a_few_counts_and_a_word_are_categories_with_a_note(column):
    cells = ["2", "4", "more"] * 3
    with pytest.warns(RarekinWarning, match="'more'.*categories"):
        assert column(cells) == cells


def test_spellings_of_a_category_are_merged(column):
    cells = ["Café", "Café", " CAFÉ", "Cafe\u0301", "café.", "two  words", "two words", "two words"]
    with pytest.warns(RarekinWarning, match=r"text=\['x'\]"):
        assert column(cells) == ["Café"] * 5 + ["two words"] * 3
    assert column(["a", "A", "a"], text=["x"]) == ["a", "A", "a"]
    assert column(["aB1", "Ab1", "c2"]) == ["aB1", "Ab1", "c2"]


def test_a_word_for_a_gap_among_numbers_may_be_a_value_elsewhere(saved):
    frame = read_table(saved("x,region,label\n1,NA,None\nNA,EU,None\n9,NA,Severe\n"))
    assert frame.rows() == [(1, "NA", "None"), (None, "EU", "None"), (9, "NA", "Severe")]


@pytest.mark.parametrize("gap", ["", "NA", "N/A", "null", "?", "-", "None", "NaN", "#N/A"])
def test_a_files_own_word_for_a_gap_holds_in_text_too(saved, gap):
    path = saved(f"size,colour,y\n1,red,0\n2,red,0\n{gap},red,0\n8,blue,1\n9,{gap},1\n")
    assert infer_and_read(path).frame.to_dict(as_series=False) == {
        "size": [1, 2, None, 8, 9],
        "colour": ["red", "red", "red", "blue", None],
        "y": ["0", "0", "0", "1", "1"],
    }


def test_the_parts_that_columns_play(saved):
    path = saved("id,x,Notes,Is Fraud\n007,1,2,ok\n010,2,3,OK \n0420,9,oops,bad\n 5,3,4,ok\n6,4,5,\n")
    table = infer_and_read(path, targets=["is_fraud"], ids=["ID"], drop=["notes"])
    assert (table.targets, table.ids, table.features) == (["Is Fraud"], ["id"], ["x"])
    assert table.frame["id"].to_list() == ["007", "010", "0420", " 5", "6"]
    assert table.frame["Is Fraud"].to_list() == ["ok", "ok", "bad", "ok", None]
    assert (table.place(2), table.schema.label("Is Fraud", " BAD")) == ("line 4", "bad")
    with pytest.raises(RarekinError, match="Did you mean 'Is Fraud'"):
        infer_and_read(path, targets=["is_frod"])


def test_a_numeric_target(saved):
    table = infer_and_read(saved("x;y\n1;2,5\n2;\n"), numeric_targets=True)
    assert (table.frame["y"].dtype, table.frame["y"].to_list()) == (pl.Float64, [2.5, None])


def test_an_infinite_value_is_refused_by_line(saved):
    with pytest.raises(RarekinError, match="line 3: column 'x' holds '-inf', which is infinite"):
        infer_and_read(saved("x,y\n1,a\n-inf,b\nn/a,b\n"))


@pytest.mark.parametrize(
    "option", [{"decimal": ";"}, {"dates": "iso"}, {"separator": ";;"}, {"encoding": "hex"}, {"header": -1}]
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(RarekinError, match=f"{next(iter(option))} takes"):
        ReadOptions(**option)
