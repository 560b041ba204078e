import datetime as dt

import polars as pl
from hypothesis import given, settings
from polars.testing import assert_frame_equal
from polars.testing.parametric import dataframes

from rarekin.core.state import SavedState
from rarekin.storage.codec import export_frame, import_frame

TYPES = [pl.Boolean, pl.Int64, pl.Float64, pl.String, pl.Date, pl.Datetime("us"), pl.Time]


def there_and_back(frame):
    return import_frame(SavedState({"columns": export_frame(frame)}), "columns", len(frame))


@settings(max_examples=40)
@given(dataframes(allowed_dtypes=TYPES, min_size=1, max_size=6, allow_null=True))
def test_a_frame_comes_back_as_it_was(frame):
    assert_frame_equal(there_and_back(frame), frame)


def test_numbers_of_any_width_come_back_as_numbers():
    types = {"a": pl.Int8, "b": pl.UInt32, "c": pl.Float32, "d": pl.Decimal(9, 1), "e": pl.UInt64}
    frame = pl.DataFrame({"a": [-3], "b": [4_000_000_000], "c": [0.5], "d": [7], "e": [2.0**63]}).cast(types)
    assert there_and_back(frame).dtypes == [pl.Int64, pl.Int64, pl.Float32, pl.Float64, pl.Float64]
    assert there_and_back(frame).row(0) == (-3, 4_000_000_000, 0.5, 7, 2.0**63)


def test_empty_text_stays_apart_from_a_gap_and_durations_keep_their_length():
    frame = pl.DataFrame({"text": ["", None, "数\0"], "wait": [dt.timedelta(days=-3), None, dt.timedelta(0)]})
    assert_frame_equal(there_and_back(frame), frame)
