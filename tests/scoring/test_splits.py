import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

from rarekin.core.errors import RarekinError, RarekinWarning
from rarekin.scoring.splits import NEVER_TESTED, make_folds, time_split
from rarekin.tables.keys import group_codes, parse_times

DAYS = [dt.date(2024, 3, 1), dt.date(2023, 12, 31), dt.date(2024, 1, 15)]


@pytest.mark.parametrize(
    "time",
    [[30, 4, 10.5], DAYS, list(map(str, DAYS)), pl.Series(DAYS), pd.to_datetime(pd.Series(DAYS), utc=True)],
)
def test_times_of_any_kind_sort_alike(time):
    assert parse_times(time, 3).argsort().tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("read", "values", "message"),
    [
        (parse_times, [None, None, None], "time is missing in every row"),
        (parse_times, ["2024-01-01", "2024-01-02", "soon"], "The time holds 'soon' in row 2"),
        (parse_times, [1, 2], "one value a row"),
    ],
)
def test_bad_times_and_groups_are_named(read, values, message):
    with pytest.raises(RarekinError, match=message):
        read(values, 3)


def test_rows_with_no_time_come_first_with_a_note():
    with pytest.warns(RarekinWarning, match="count as the earliest"):
        assert parse_times([1e18, None, 2e18], 3).argsort().tolist() == [1, 0, 2]


@given(st.lists(st.sampled_from([None, "", "a", "A ", *map(str, range(25))]), min_size=1, max_size=40))
def test_groups_that_are_numbered_already_keep_their_numbers(groups):
    codes = group_codes(groups, len(groups))
    assert group_codes(codes, len(groups)).tolist() == codes.tolist()


def test_the_latest_quarter_is_held_out():
    when = np.arange(100.0)
    earlier, latest = time_split(when, when % 5 == 0, np.ones(100))
    assert when[latest].tolist() == list(range(75, 100))
    assert (earlier ^ latest).all()


def test_the_cut_moves_back_to_reach_rare_rows():
    when = np.arange(100.0)
    _, latest = time_split(when, (when % 5 == 0) & (when <= 60), np.ones(100))
    assert when[latest].min() == 50


def test_groups_that_span_the_whole_period_are_shared_out():
    when, groups = np.divmod(np.arange(400), 40)
    earlier, latest = time_split(when, groups < 12, np.ones(400), groups)
    assert when[earlier].max() < when[latest].min()
    assert len(set(groups[earlier])) == len(set(groups[latest])) == 20
    assert not set(groups[earlier]) & set(groups[latest])


def test_one_moment_cannot_be_split():
    with pytest.raises(RarekinError, match="can't be held out"):
        time_split(np.zeros(100), np.arange(100) < 30, np.ones(100))


@pytest.mark.parametrize(
    "kind", [list, pl.Series, pd.Series, lambda names: pd.Series(names, dtype="category")]
)
def test_groups_ignore_case_and_padding_and_a_missing_one_stands_alone(kind):
    names = ["Zed", "Acme", None, " ACME ", "", "acme", None]
    assert group_codes(kind(names), 7).tolist() == [0, 1, 2, 1, 3, 1, 4]


def test_the_folds_are_scikit_learns_with_a_new_seed_for_each_repeat():
    y = np.random.default_rng(0).choice(["ok", "fraud"], 200, p=[0.9, 0.1])
    folds = make_folds(y, None, 5, repeats=2, seed=3)
    assert (folds.n_folds, folds.notes) == (5, [])
    for places, seed in zip(folds.test_fold, (3, 4), strict=True):
        for fold, (_, held) in enumerate(StratifiedKFold(5, shuffle=True, random_state=seed).split(y, y)):
            assert np.flatnonzero(places == fold).tolist() == held.tolist()


def test_a_class_of_one_row_is_only_learned_from():
    folds = make_folds(np.array(list("aaaaabbbbbc")), None, 5, 1, 0)
    assert (folds.n_folds, folds.test_fold[0, -1]) == (5, NEVER_TESTED)
    assert folds.notes == ["only one row holds 'c', so it is always learned from and never tested."]


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        ("aaaa", None, "one class"),
        ("aaab", None, "only one row holds 'b'"),
        ("aabb", [0, 1, 2, 2], "one group"),
    ],
)
def test_what_cannot_be_split_is_refused(y, groups, message):
    with pytest.raises(RarekinError, match=message):
        make_folds(np.array(list(y)), groups and np.array(groups), 5, 1, 0)


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.integers(2, 25), st.sampled_from([[0.9, 0.1], [0.8, 0.15, 0.05]]))
def test_groups_stay_whole_and_every_fold_tests_every_class(seed, n_groups, shares):
    rng = np.random.default_rng(seed)
    y, groups = rng.choice(len(shares), 50, p=shares), rng.integers(0, n_groups, 50)
    try:
        folds = make_folds(y, groups, 5, 2, seed)
    except RarekinError:
        assume(False)
    assert folds.notes or folds.n_folds == 5
    for places in folds.test_fold:
        assert all(len(set(places[groups == group])) == 1 for group in set(groups))
        tested = set(y[places != NEVER_TESTED])
        assert all(set(y[places == fold]) == tested for fold in range(folds.n_folds))
