import datetime as dt
import gzip
import json

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from rarekin import RarekinError, RarekinWarning
from rarekin.tables.formats import delimited
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.strings import ALL_MISSING, Vocabulary
from rarekin.tables.read import infer_and_read, read_batches, read_with_schema
from rarekin.tables.schema import ColumnSchema, TableSchema, kind_of

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

TRAINING = """id;paid out;rate;town;zip;opened;new;class
007;1.234,5;12%;Köln;01067;31/01/2024;true;ok
008;2.000;8%;Ulm;89073;01/02/2024;false;fraud
"""
ROW = ("009", 1500.0, 0.1, "Köln", "01067", dt.datetime(2024, 4, 3), True)


@pytest.fixture
def learned(saved):
    def learn(text=TRAINING, **options):
        table = infer_and_read(saved(text, "training.csv"), ReadOptions(**options), ids=["id"])
        reading = table.schema.select([*table.ids, *table.features])
        return TableSchema.from_json(json.loads(json.dumps(reading.to_json())))

    return learn


@pytest.mark.parametrize(
    "text",
    [
        "id;paid out;rate;town;zip;opened;new\n009;1.500;10%;Köln;01067;03/04/2024;true\n",
        "NEW,Opened,ZIP,Town,Rate,PAID_OUT,extra,extra,ID\nyes,2024-04-03,1067, KÖLN,0.1,1500.0,a,b,009\n",
        'Week 14\n\nid,paid out,rate,town,zip,opened,new\n009,"1,500",10,köln,01067,45385,1\n',
        "id\tpaid out\trate\ttown\tzip\topened\tnew\n009\t1,500\t10 %\tKöln\t01067\t3 Apr 2024\tTRUE\n",
    ],
)
def test_a_later_file_is_read_as_the_first_was(saved, learned, text):
    frame = read_with_schema(saved(text), learned()).frame
    assert (frame.columns, frame.rows()) == (learned().names, [ROW])


def schema_of(frame):
    return TableSchema({name: ColumnSchema(kind_of(dtype)) for name, dtype in frame.schema.items()})


def test_a_later_file_may_show_another_style(saved, learned):
    reading = learned().select(["paid out", "opened"])
    frame = read_with_schema(saved("paid out;opened\n1,500;03/04/2024\n2.5;03/13/2024\n"), reading).frame
    assert frame.rows() == [(1500, dt.datetime(2024, 3, 4)), (2.5, dt.datetime(2024, 3, 13))]


def test_what_neither_file_settles_is_refused(saved, learned):
    reading = learned("id,opened,y\n1,2024-01-02,a\n")
    path = saved("id,opened\n1,03/04/2024\n")
    with pytest.raises(RarekinError, match="dates="):
        read_with_schema(path, reading)
    assert read_with_schema(path, reading, ReadOptions(dates="mdy")).frame["opened"][0] == dt.datetime(
        2024, 3, 4
    )


def test_a_per_cent_sign_that_the_first_file_lacked(saved, learned):
    for first, value in (("12", 15), ("0.12", 0.15)):
        with pytest.warns(RarekinWarning, match="suits the training rows"):
            frame = read_with_schema(saved("id,x\n1,15%\n"), learned(f"id,x,y\n1,{first},a\n")).frame
        assert frame["x"][0] == value


def test_a_lone_fraction_among_the_training_values_stands_as_it_is(saved, learned):
    reading = learned("id,x,y\n1,2%,a\n2,3%,a\n3,90%,b\n")
    assert read_with_schema(saved("id,x\n1,0.9\n"), reading).frame["x"][0] == 0.9
    assert read_with_schema(saved("id,x\n1,3\n"), reading).frame["x"][0] == 0.03


def test_what_a_spreadsheet_does_to_signs_and_yes_or_no(saved, learned):
    reading = learned("id,paid,new,y\n1,$5,yes,a\n2,$6,no,b\n")
    assert read_with_schema(saved("id,paid,new\n1,USD 7,FALSE\n"), reading).frame.rows() == [("1", 7, "no")]


def test_a_column_that_was_empty_may_hold_anything_later(saved, learned):
    frame = read_with_schema(saved("id,remark\n1,late\n2,7\n"), learned("id,remark,y\n1,,a\n")).frame
    assert frame["remark"].to_list() == ["late", "7"]


@pytest.mark.parametrize(
    ("first", "later", "said"), [("5", "5000 g", "had no unit"), ("31/01/2024", "01/02/2024", "day first")]
)
def test_what_a_file_from_another_source_leaves_open_gets_a_note(saved, learned, first, later, said):
    reading = learned(f"id;x;y\n1;{first};a\n")
    with pytest.warns(RarekinWarning, match=said):
        read_with_schema(saved(f"id,x\n1,{later}\n"), reading)


def test_kinds_and_gaps_are_remembered(saved, learned):
    reading = learned("id,code,x,region,y\n1,A,1,NA,a\n2,B,tbd,EU,b\n3,7,2,NA,b\n", missing=["TBD"])
    frame = read_with_schema(saved("id,code,x,region\nNA,7.0,TBD,na\n2,8,,n/a\n"), reading).frame
    assert frame.rows() == [("NA", "7", None, "NA"), ("2", "8", None, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,amont\n1,2\n", "no column 'amount'.*If 'amont' is 'amount'"),
        ("id,amount\n1,2\n2,lots\n", "line 3: column 'amount' holds 'lots', which is not a number"),
        ("id,amount\n1,2024-03-01\n", "is a date, but the training rows had numbers"),
        ("id,amount\n1,1e999\n", "line 2.*infinite"),
        ("id,amount\n1,€5\n", "was in \\$"),
        ("id,amount,amount\n1,2,3\n", "more than one column"),
        ("id,Amount,AMOUNT\n1,2,3\n", "both 'Amount' and 'AMOUNT'"),
        ("id,amount\n", "no rows"),
    ],
)
def test_faults_in_a_later_file(saved, learned, text, message):
    with pytest.raises(RarekinError, match=message):
        list(read_batches(saved(text), learned("id,amount,y\n1,$5,a\n")))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("7,ä,0\n", {"header": 0}),
        ("a:b:c\n7:ä:0\n", {"separator": ":"}),
        ("7 ä 0\n", {"header": 0, "separator": "space"}),
        ("Remark\n" * 120 + "a,b,c\n7,ä,0\n", {"header": 121}),
        ("a,b,c\n7,ä,0\n".encode("cp850"), {"encoding": "cp850"}),
    ],
)
def test_the_layout_is_remembered_and_yields_to_a_clean_file(saved, text, options):
    learned = infer_and_read(saved(text), ReadOptions(**options)).schema
    schema = TableSchema.from_json(json.loads(json.dumps(learned.select(learned.names[:2]).to_json())))
    for later in (text, ",".join(schema.names) + ",x y\n7,ä,1:2 3\n"):
        assert read_with_schema(saved(later), schema).frame.rows() == [(7, "ä")]
    given = ReadOptions(separator="~", header=2, encoding="cp1250")
    later = f"Title\n{'~'.join(schema.names)}\n7~ä\n".encode("cp1250")
    assert read_with_schema(saved(later), schema, given).frame.rows() == [(7, "ä")]


@pytest.mark.parametrize(("first", "later"), [("10:00+09:00", "10:00"), ("10:00", "10:00Z")])
def test_a_zone_in_only_one_of_the_files_gets_a_note(saved, learned, first, later):
    schema = learned(f"id,at,y\n1,2024-01-31 {first},a\n")
    with pytest.warns(RarekinWarning, match="line 2: column 'at'.*time zone"):
        read_with_schema(saved(f"id,at\n1,2024-01-31 {later}\n"), schema)


def test_a_wide_file_gets_batches_of_as_many_rows(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100_000)
    counts = []
    for width in (250, 1000):
        frame = pl.DataFrame({f"c{n}": ["1.25"] * 400 for n in range(width)})
        counts.append(len(list(read_batches(saved(frame.write_csv()), schema_of(frame[:1, :3])))))
    assert 1 < counts[1] <= 2 * counts[0]


def test_an_optional_column_may_be_absent(saved, learned):
    frame = read_with_schema(saved("b,a\n1,7\n"), learned("id,a,b,y\n1,0,5,0\n"), optional=["id"]).frame
    assert frame.to_dicts() == [{"a": 7, "b": 1}]


def test_a_reading_applies_to_typed_columns(learned, tmp_path):
    frame = pl.DataFrame(
        {
            "New": [True, False],
            "ID": ["009", None],
            "zip": [1067.0, None],
            "town": ["köln ", None],
            "rate": [0.1, float("nan")],
            "paid_out": [1500, 2],
            "opened": [dt.date(2024, 4, 3), None],
        }
    )
    frame.write_parquet(path := tmp_path / "typed.parquet")
    assert read_with_schema(path, learned()).frame.rows() == [ROW, (None, 2.0, None, None, None, None, False)]


def test_a_reading_in_words(learned):
    assert learned().select(["paid out", "opened"]).describe() == {
        "paid out": "number, with a decimal comma",
        "opened": "date, day first",
    }


@pytest.mark.parametrize(
    "field", ["name", "kind", "style", "unit", "size", "largest", "categories", "missing"]
)
@pytest.mark.parametrize("value", [-1.0, [1], {}, "\ud800"])
def test_a_damaged_record_is_refused(field, value):
    record = schema_of(pl.DataFrame({"x": [1]})).to_json()
    record["columns"][0][field] = value
    with pytest.raises(RarekinError, match="damaged"):
        TableSchema.from_json(record)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "folder"])
def test_batches_add_up_to_the_file(tmp_path, name):
    rows = range(1200)
    frame = pl.DataFrame(
        {"x": [row / 4 for row in rows], "t": [f"a\n{row}" if row % 7 else "b" for row in rows]}
    )
    path = tmp_path / name
    if name == "folder":
        path.mkdir()
        for part, piece in enumerate(frame.iter_slices(100)):
            piece.write_parquet(path / f"part.{part}.parquet")
    elif name == "a.parquet":
        frame.write_parquet(path, row_group_size=70)
    else:
        text = f"Title\n{frame.write_csv()}\nThe end\n".encode()
        path.write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    batches = list(read_batches(path, schema_of(frame)))
    assert len(batches) > 4
    assert_frame_equal(pl.concat(batch.frame for batch in batches), frame)
    assert all(batch.frame["x"][0] == batch.start / 4 for batch in batches)
    assert sum(batch.share for batch in batches) == pytest.approx(1)


@pytest.mark.usefixtures("small_batches")
def test_a_late_row_that_contradicts_the_earlier_ones_is_refused(saved, learned):
    path = saved("n;opened\n" + "1;03/04/2024\n" * 500 + "1;03/13/2024\n")
    with pytest.raises(RarekinError, match=r"line 502.*dates="):
        list(read_batches(path, learned().select(["opened"])))


SPELLINGS = st.one_of(
    st.text("aAtT019 .,+-\xa0\u0663\xdfs\n", max_size=4),
    st.sampled_from(["n/a", "None", "yes", "TRUE", "2024-01-31", "2024-01-31T00:00:00"]),
)


@settings(max_examples=150)
@given(st.lists(SPELLINGS, max_size=4), st.lists(SPELLINGS, max_size=10))
@example(["007", "012"], ["7", "13"])
@example(["7.0", "a."], ["7", "A"])
@example(["1", "0"], ["Yes"])
def test_the_quick_way_with_new_categories_agrees_with_the_general_one(categories, values):
    vocabulary, values = Vocabulary(categories), [*values, *map(str.swapcase, categories)]
    assert vocabulary.respell_each(values, ALL_MISSING) == [
        vocabulary.respell(v, ALL_MISSING) for v in values
    ]


def test_long_codes_keep_their_last_digits_in_a_later_file(saved):
    codes = [2**60 + 1, 2**60 + 2, None]
    path = saved(f"code,y\n{codes[0]},a\n{codes[1]},b\nn/a,a\n")
    table = infer_and_read(path)
    assert (
        table.frame["code"].to_list() == read_with_schema(path, table.schema).frame["code"].to_list() == codes
    )
