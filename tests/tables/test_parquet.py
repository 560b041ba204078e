import datetime as dt
import pickle
import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from pyarrow import feather

from rarekin import RarekinError, RarekinWarning, read_table
from rarekin.tables.formats import columnar
from rarekin.tables.read import infer_and_read, read_with_schema

FRAME = pl.DataFrame(
    {
        "id": [2**62 + 1, 2],
        "x": pl.Series([0.1, None], dtype=pl.Float32),
        "code": ["1", " NA"],
        "on": [dt.date(2024, 1, 31), None],
        "at": [dt.datetime(2024, 1, 31), None],
        "wait": [dt.timedelta(hours=30), None],
        "y": [True, False],
    }
)


def test_stored_types_are_kept(tmp_path):
    FRAME.write_parquet(tmp_path / "a[1].parquet")
    assert_frame_equal(read_table(tmp_path / "a[1].parquet"), FRAME)
    table = infer_and_read(tmp_path / "a[1].parquet", ids=["id"])
    assert table.frame.select("id", "y").rows() == [(str(2**62 + 1), "true"), ("2", "false")]


def test_decimals_categories_and_time_zones(tmp_path):
    moment = pl.Series([dt.datetime(2024, 1, 31, 12)]).dt.replace_time_zone("Europe/Berlin")
    frame = pl.DataFrame({"d": [Decimal("1.25")], "c": pl.Series(["a"], dtype=pl.Categorical), "t": moment})
    frame.write_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").row(0) == (1.25, "a", dt.datetime(2024, 1, 31, 11))


def test_a_folder_partitioned_by_a_column(tmp_path):
    pl.DataFrame({"x": [1, 2], "year": [2024, 2024]}).write_parquet(tmp_path / "t", partition_by="year")
    assert read_table(tmp_path / "t").rows() == [(1, 2024), (2, 2024)]


@pytest.mark.parametrize("codes", [["007", "7", "012"], ["1.10", "1.1", "2"], ["+49", "49", "1"]])
def test_codes_in_the_names_of_folders_keep_their_spelling(tmp_path, codes):
    pd.DataFrame({"code": codes, "a": [1, 2, 3]}).to_parquet(tmp_path / "t", partition_cols=["code"])
    assert read_table(tmp_path / "t").sort("a")["code"].to_list() == codes


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("form", ["parquet", "feather"])
@pytest.mark.parametrize("ids", [range(1001, 1401), range(50, 0, -10)])
def test_a_named_range_index_is_a_column(tmp_path, form, ids):
    frame = pd.DataFrame({"a": [n / 2 for n in ids]}, index=pd.RangeIndex(ids, name="claim"))
    getattr(frame, f"to_{form}")(tmp_path / "t")
    assert read_table(tmp_path / "t").rows() == [(n / 2, n) for n in ids]
    getattr(frame.rename_axis(None), f"to_{form}")(tmp_path / "t")
    assert read_table(tmp_path / "t").columns == ["a"]


def test_a_file_cut_short_or_without_rows(tmp_path, saved):
    FRAME.write_parquet(tmp_path / "a.parquet")
    with pytest.raises(RarekinError, match="cut short"):
        read_table(saved((tmp_path / "a.parquet").read_bytes()[:-30], "b.parquet"))
    FRAME.clear().write_parquet(tmp_path / "a.parquet")
    with pytest.raises(RarekinError, match="no rows"):
        read_table(tmp_path / "a.parquet")


def written(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


PLAIN = {"x": [1, 2], "y": ["a", "b"]}
FOLDERS = {
    "spark": {"part-0.parquet": PLAIN, "_temporary/0/part-0.parquet": PLAIN, ".staging/0.parquet": PLAIN},
    "x=9/below": {"k=a/0.parquet": PLAIN, "k=b%20c/0.parquet": PLAIN},
    "one": {"region=eu/0.parquet": PLAIN},
    "levels": {"n=1/k=a/0.parquet": PLAIN, "n=__HIVE_DEFAULT_PARTITION__/k=2/0.parquet": PLAIN},
    "athena": {"000000_0": PLAIN, "000001_0": PLAIN},
    "floats": {"1.parquet": PLAIN | {"x": [1.0, None]}, "2.parquet": PLAIN},
    "other order": {"1.parquet": PLAIN, "2.parquet": dict(reversed(PLAIN.items()))},
}


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_reads_as_pyarrow_reads_it(tmp_path, folder):
    for name, columns in FOLDERS[folder].items():
        written(tmp_path / folder / name, columns)
    (tmp_path / folder / "_SUCCESS").touch()
    assert (
        read_table(tmp_path / folder).to_dict(as_series=False) == pq.read_table(tmp_path / folder).to_pydict()
    )


def test_parts_that_differ(tmp_path):
    written(tmp_path / "y=z/1.parquet", PLAIN | {"y": [None, None]})
    written(tmp_path / "y=z/2.parquet", PLAIN | {"x": [0.5, 1], "new": [7, 8]})
    with pytest.warns(RarekinWarning, match="Only some files.*'new'"):
        assert read_table(tmp_path).rows()[1:3] == [(2, None, None), (0.5, "a", 7)]
    written(tmp_path / "y=z/2.parquet", PLAIN | {"x": [dt.date(2024, 1, 1)] * 2})
    with pytest.raises(RarekinError, match=r"'x' is stored as Date in .*2\.parquet"):
        read_table(tmp_path)
    written(tmp_path / "y=z/2.parquet", {"a": [1], "b": [2]})
    with pytest.raises(RarekinError, match="other columns"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, log, name):
    written(tmp_path / "t" / log, PLAIN)
    written(tmp_path / "t/k=1/0.parquet", PLAIN)
    for folder in (tmp_path, tmp_path / "t", tmp_path / "t/k=1"):
        with pytest.raises(RarekinError, match=f"{name}.*Export"):
            read_table(folder)


@pytest.mark.skipif(pl.__version__.startswith("1."), reason="polars 1 reads INT96 as nanoseconds only")
def test_sparks_first_and_last_days(tmp_path):
    days = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]
    path = written(tmp_path / "a", {"at": days}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(path)["at"].to_list() == days


IDS = [uuid.UUID(int=7), uuid.UUID(int=2**127 + 9)]


@pytest.mark.parametrize(
    ("stored", "values"),
    [
        (pa.array([id_.bytes for id_ in IDS], pa.uuid()), list(map(str, IDS))),
        (pa.array([b"AB", b"\x00\xff"]), ["4142", "00ff"]),
        (pa.array([b"k1", "é".encode()]), ["k1", "é"]),
        (pa.array(['{"a": 1}', None], pa.json_()), ['{"a": 1}', None]),
        (pa.array([1, 0], pa.bool8()), [True, False]),
        (pa.array([0, None], pa.timestamp("ns", "+05:30")), [dt.datetime(1970, 1, 1), None]),
        (pa.array(["2024-01-31", None]), [dt.date(2024, 1, 31), None]),
        (pa.nulls(2), [None, None]),
    ],
)
@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_other_stored_types(tmp_path, monkeypatch, stored, values, write):
    monkeypatch.setenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "")
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR")
    write(pa.table({"x": stored, "y": ["a", "b"]}), tmp_path / "a")
    table = infer_and_read(tmp_path / "a")
    later = read_with_schema(tmp_path / "a", table.schema).frame["x"].cast(table.frame["x"].dtype)
    assert table.frame["x"].to_list() == later.to_list() == values


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-JUN", "Y", "Y-MAR", "W", "W-WED", "D", "h", "5min"])
def test_a_period_is_its_start(tmp_path, frequency):
    periods = pd.period_range("1969-11-20", periods=5, freq=frequency)
    pd.DataFrame({"x": periods}).to_parquet(tmp_path / "a")
    assert read_table(tmp_path / "a")["x"].cast(pl.Datetime).to_list() == periods.start_time.tolist()


def test_values_beyond_what_python_and_numpy_hold(tmp_path):
    frame = pl.DataFrame(
        {"on": pl.Series([2**31 - 1, 0]).cast(pl.Date), "n": pl.Series([2**100, 1], dtype=pl.Int128)}
    )
    frame.with_columns(id="n", y=1).write_parquet(tmp_path / "a")
    with pytest.warns(RarekinWarning, match="'on'.*outside the years"):
        rows = infer_and_read(tmp_path / "a", ids=["id"]).frame.rows()
    assert rows == [(None, 2.0**100, str(2**100), "1"), (dt.date(1970, 1, 1), 1, "1", "1")]
    with pytest.raises(RarekinError, match=r"'d'.*38 digits|Decimal256"):
        read_table(written(tmp_path / "a", {"d": pa.array([Decimal(1)], pa.decimal256(50, 2))}))


def test_a_part_can_be_read_in_another_process(tmp_path):
    for year in (2023, 2024):
        written(tmp_path / f"year={year}/0.parquet", PLAIN)
    raw = pickle.loads(pickle.dumps(columnar.parts_in(tmp_path)[1])).read(1, 2)
    assert (raw.frame.rows(), raw.lines.to_list()) == ([(2, "b", 2024)], [4])
