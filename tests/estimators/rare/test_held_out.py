import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

from rarekin.errors import RarekinError
from rarekin.estimators.rare.held_out import group_codes, latest_rows, moments

DAYS = [dt.date(2024, 3, 1), dt.date(2023, 12, 31), dt.date(2024, 1, 15)]


@pytest.mark.parametrize(
    "time",
    [[30, 4, 10.5], DAYS, list(map(str, DAYS)), pl.Series(DAYS), pd.to_datetime(pd.Series(DAYS), utc=True)],
)
def test_times_of_any_kind_sort_alike(time):
    assert moments(time, 3).argsort().tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("read", "values", "message"),
    [
        (moments, [1, None, 2], "time is missing in row 1"),
        (moments, ["2024-01-01", "2024-01-02", "soon"], "The time holds 'soon' in row 2"),
        (moments, [1, 2], "one value a row"),
        (group_codes, ["a", None, "b"], "group is missing in row 1"),
    ],
)
def test_bad_times_and_groups_are_named(read, values, message):
    with pytest.raises(RarekinError, match=message):
        read(values, 3)


def test_the_latest_quarter_is_held_out():
    when = np.arange(100.0)
    earlier, latest = latest_rows(when, when % 5 == 0, np.ones(100))
    assert when[latest].tolist() == list(range(75, 100))
    assert (earlier ^ latest).all()


def test_the_cut_moves_back_to_reach_rare_rows():
    when = np.arange(100.0)
    _, latest = latest_rows(when, (when % 5 == 0) & (when <= 60), np.ones(100))
    assert when[latest].min() == 50


def test_groups_that_span_the_whole_period_are_shared_out():
    when, groups = np.divmod(np.arange(400), 40)
    earlier, latest = latest_rows(when, groups < 12, np.ones(400), groups)
    assert when[earlier].max() < when[latest].min()
    assert len(set(groups[earlier])) == len(set(groups[latest])) == 20
    assert not set(groups[earlier]) & set(groups[latest])


def test_one_moment_cannot_be_split():
    with pytest.raises(RarekinError, match="can't be held out"):
        latest_rows(np.zeros(100), np.arange(100) < 30, np.ones(100))
