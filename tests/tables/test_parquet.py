import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rarekin import RarekinError, read_table
from rarekin.tables.read import infer_and_read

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


def test_a_file_cut_short_or_without_rows(tmp_path, saved):
    FRAME.write_parquet(tmp_path / "a.parquet")
    with pytest.raises(RarekinError, match="cut short"):
        read_table(saved((tmp_path / "a.parquet").read_bytes()[:-30], "b.parquet"))
    FRAME.clear().write_parquet(tmp_path / "a.parquet")
    with pytest.raises(RarekinError, match="no rows"):
        read_table(tmp_path / "a.parquet")
