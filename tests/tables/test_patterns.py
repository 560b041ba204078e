import datetime as dt
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin import RarekinError, RarekinWarning, read_table
from rarekin.tables.frames import FrameReader
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import dates, patterns
from rarekin.tables.read import infer_and_read, read_with_schema
from rarekin.tables.schema import ColumnSchema, TableSchema

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

MOMENTS = [dt.datetime(2021, 11, 3, 9, 5) + n * dt.timedelta(days=11, hours=5) for n in range(40)]
DAYS = [moment.date() for moment in MOMENTS]
ARABIC = str.maketrans({str(n): chr(0x660 + n) for n in range(10)})


def spelled(template, moments=MOMENTS):
    return [
        template.format(Y=t.year, y=t.year % 100, m=t.month, d=t.day, H=t.hour, M=t.minute) for t in moments
    ]


@pytest.fixture
def table(saved):
    return lambda cells, name="x": saved(f"{name};y\n" + "".join(f"{cell};a\n" for cell in cells))


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("{Y}년 {m}월 {d}일", DAYS),
        ("{Y}. {m}. {d}.", DAYS),
        ("ngày {d} tháng {m} năm {Y}", DAYS),
        ("{y}年{m}月{d}日", DAYS),
        ("{Y}年{m}月{d}日(水) {H}時{M}分", MOMENTS),
        ("{d}/{m}/{Y} à {H}h{M:02}", MOMENTS),
        ("{Y}년 {m}월", [day.replace(day=1) for day in DAYS]),
        ("{Y}{m:02}{d:02}", DAYS),
        ("{d:02}{m:02}{Y}", DAYS),
        ("{m}{d:02}{Y}", DAYS),
        ("{Y}{m:02}{d:02}{H:02}{M:02}00", MOMENTS),
        ("{Y}{m:02}", [day.replace(day=1) for day in DAYS]),
    ],
)
def test_dates_in_one_pattern_and_a_later_row_alone(table, template, values):
    cells = spelled(template)
    training = infer_and_read(table([*cells, "NA"]))
    assert training.frame["x"].to_list() == [*values, None]
    later = read_with_schema(table(cells[:1]), TableSchema.from_json(training.schema.to_json()))
    assert later.frame["x"].cast(training.frame["x"].dtype).to_list() == values[:1]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.datetimes(dt.datetime(1940, 1, 1), dt.datetime(2039, 12, 31)).map(lambda t: t.replace(microsecond=0)),
    st.sampled_from(["%Y%m%d%H%M%S", "%d%m%Y%H%M%S", "%y%m%d%H%M%S", "%m_%d_%y|%H.%M.%S"]),
)
def test_a_pattern_undoes_strftime(moment, pattern):
    text = patterns.respelled(pl.Series([moment.strftime(pattern)]), pattern)
    assert dates.parse_dates(text).by(None).to_list() == [moment]


def test_the_digits_of_any_script(table):
    assert read_table(table(cell.translate(ARABIC) for cell in spelled("{Y}/{m}/{d}")))["x"].to_list() == DAYS
    assert read_table(table(["34".translate(ARABIC), "7".translate(ARABIC)]))["x"].to_list() == [34, 7]


@pytest.mark.parametrize("template", ["{}세", "{}歳", "{} años", "만 {}세", "{} वर्ष", "{} m²"])
def test_numbers_with_one_unit(table, template):
    training = infer_and_read(table(map(template.format, range(18, 22))))
    assert training.frame["x"].to_list() == [18, 19, 20, 21]
    assert read_with_schema(table([template.format(70)]), training.schema).frame["x"].to_list() == [70]
    with pytest.raises(RarekinError, match="one unit"):
        read_with_schema(table(["3ヶ月"]), training.schema)


def test_plurals_and_declared_numbers(table):
    assert read_table(table(["1 Jahr", "2 Jahre", "3,5 Jahre"]))["x"].to_list() == [1, 2, 3.5]
    assert read_table(table(["Rp 5", "Rp 1.200,5"]), number=["x"])["x"].to_list() == [5, 1200.5]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "template", ["{d}B", "{d}-star", "{d}-day", "Store {d}", "店舗{d}", "INV-{Y}-{m:02}-{d:02}"]
)
def test_codes_stay_text(table, template):
    assert read_table(table(spelled(template)))["x"].to_list() == spelled(template)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{Y}년 {m}월 {d}일 오후 {m}:05", "half of the day"),
        ("令和{m}年{m}月{d}日", "era"),
        ("{d} gennaio {Y}", "month in a language"),
        ("{H}時{M}分", "more than one unit"),
        ("Rp {d}.000", "an amount or a code"),
        ("{y}{m:02}{d:02}", "a date or a code"),
    ],
)
def test_what_stays_ambiguous_is_told_with_its_cause(table, template, cause):
    with pytest.warns(RarekinWarning, match=f"'x'.*{cause}"):
        assert read_table(table(spelled(template)))["x"].cast(pl.String).to_list() == spelled(template)


def test_six_digits_need_their_order(table):
    path = table(spelled("{y}{m:02}{d:02}"), "date")
    with pytest.raises(RarekinError, match=r"year-month-day or as day-month-year.*dates='ymd'"):
        read_table(path)
    assert read_table(path, dates="ymd")["date"].to_list() == DAYS
    assert read_table(path, number=["date"])["date"][0] == 211103
    turn = [dt.date(1999, 12, 20) + dt.timedelta(n) for n in range(20)]
    assert read_table(table([int(f"{day:%y%m%d}") for day in turn], "date"))["date"].to_list() == turn


def test_a_stray_among_packed_dates_is_refused(table):
    path = table([*spelled("{Y}{m:02}{d:02}"), 99999999])
    with pytest.raises(RarekinError, match=r"line 42.*other values are dates"):
        read_table(path)
    assert read_table(path, missing=["99999999"])["x"].to_list() == [*DAYS, None]


@pytest.mark.parametrize(
    "numbers", [range(20240101, 20240131), range(20240101, 20240601), range(10100, 99000, 997)]
)
def test_ids_and_amounts_are_no_packed_dates(table, numbers):
    assert read_table(table(numbers))["x"].to_list() == list(numbers)


@pytest.mark.filterwarnings("error")
def test_postcodes_are_no_dates_whatever_the_order(table):
    codes = [*range(60601, 60661), 60707]
    assert read_table(table(codes), dates="mdy")["x"].to_list() == codes


def test_packed_dates_in_parquet(tmp_path):
    pl.DataFrame({"x": list(map(int, spelled("{d}{m:02}{Y}"))), "y": "a"}).write_parquet(
        tmp_path / "t.parquet"
    )
    assert infer_and_read(tmp_path / "t.parquet").frame["x"].to_list() == DAYS


def test_a_later_file_may_have_another_pattern(table):
    schema = infer_and_read(table(spelled("{d:02}{m:02}{Y}"))).schema

    def first(cells, **options):
        return read_with_schema(table(cells), schema, ReadOptions(**options)).frame["x"][0].date()

    assert first(["01022024"]) == first(["2024년 2월 1일"]) == first(["2024-02-01"]) == dt.date(2024, 2, 1)
    assert first(["01022024"], dates="mdy") == first(["01022024", "01132024"]) == dt.date(2024, 1, 2)


def test_a_saved_schema_keeps_its_reading(table):
    kinds = {
        "number": ("20240131", 20240131),
        "text": ("34歳", "34歳"),
        "date": ("41015", dt.datetime(2012, 4, 16)),
    }
    for kind, (cell, value) in kinds.items():
        saved = {"columns": [{"name": "x", "kind": kind, "categories": [], "missing": []}]}
        assert read_with_schema(table([cell]), TableSchema.from_json(saved)).frame["x"].to_list() == [value]


@pytest.mark.parametrize("pattern", ["%Y%Y", "%Y%m%", "%q", "", 7])
def test_a_damaged_pattern_is_refused(pattern):
    with pytest.raises(RarekinError, match="damaged"):
        TableSchema.from_json(TableSchema({"x": replace(ColumnSchema("date"), pattern=pattern)}).to_json())


def test_frames_follow_the_same_rules():
    frame = pl.DataFrame({"age": [f"{n}歳" for n in range(40)], "on": spelled("{Y}년 {m}월 {d}일")})
    row = FrameReader.fit(frame).reader.read(frame[3])
    assert (row.numbers.tolist(), row.days[1].tolist()) == ([[3]], [(DAYS[3] - dt.date(1970, 1, 1)).days])


@pytest.mark.parametrize("template", ["{Y}{m:02}{d:02}", "{y}{m:02}{d:02}", "{Y}{m:02}"])
def test_packed_dates_are_no_numeric_times(template):
    with pytest.raises(RarekinError, match="look like dates"):
        patterns.refuse_packed_times(pl.Series(spelled(template)).cast(pl.Float64), "day")
    for counts in (range(743), range(10_000, 200_000, 7), range(1_700_000_000, 1_700_090_000, 60)):
        patterns.refuse_packed_times(pl.Series(counts), "step")
