import datetime as dt

import polars as pl
from hypothesis import given, settings
from polars.testing import assert_frame_equal
from polars.testing.parametric import dataframes

from rarekin.state import SavedState
from rarekin.storage.codec import export_frame, import_frame

TYPES = [pl.Boolean, pl.Int64, pl.Float64, pl.String, pl.Date, pl.Datetime("us"), pl.Time]


def there_and_back(frame):
    return import_frame(SavedState({"columns": export_frame(frame)}), "columns", len(frame))


@settings(max_examples=40)
@given(dataframes(allowed_dtypes=TYPES, min_size=1, max_size=6, allow_null=True))
def test_a_frame_comes_back_as_it_was(frame):
    assert_frame_equal(there_and_back(frame), frame)


def test_empty_text_stays_apart_from_a_gap_and_durations_keep_their_length():
    frame = pl.DataFrame({"text": ["", None, "数\0"], "wait": [dt.timedelta(days=-3), None, dt.timedelta(0)]})
    assert_frame_equal(there_and_back(frame), frame)
