import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin.estimators import choices
from rarekin.tables.frames import FrameReader

N = 600
RANDOM = np.random.default_rng(0)
IS_RARE = np.arange(N) % 10 == 0
DAYS = np.datetime64("2024-01-01") + RANDOM.integers(300, size=N)


def table(**columns):
    return FrameReader.fit(pl.DataFrame({**columns, "noise": np.sin(np.arange(N))}))


@pytest.mark.parametrize(
    ("name", "values", "is_serial"),
    [
        ("x", RANDOM.permutation(N), True),
        ("x", np.r_[np.arange(500), 90_000 + np.arange(100)], True),
        ("x", np.sort(RANDOM.choice(10**6, N, replace=False)), True),
        ("x", [f"Claim {number}" for number in range(N)], True),
        ("claim_id", RANDOM.choice(10**6, N, replace=False), True),
        ("cents", RANDOM.choice(10**6, N, replace=False), False),
        ("cents", np.sort(RANDOM.lognormal(12, 1, N).round()), False),
        ("age", RANDOM.integers(18, 90, N), False),
    ],
)
def test_serial_numbers_are_told_from_amounts(name, values, is_serial):
    assert choices.serial_columns(table(**{name: values}), N) == [0] * is_serial


@pytest.mark.parametrize(
    ("values", "leaks"),
    [
        (np.where(IS_RARE, 5.0, np.nan), True),
        (np.where(IS_RARE, np.nan, 5.0), True),
        (["fraud team" if is_rare else None for is_rare in IS_RARE], True),
        (np.where(IS_RARE & (np.arange(N) < 300), DAYS, np.datetime64("NaT")), True),
        (IS_RARE * 5.0, False),
        (np.where(IS_RARE | (np.arange(N) % 7 == 0), 5.0, np.nan), False),
    ],
)
def test_only_being_filled_makes_a_leak(values, leaks):
    assert list(choices.leak_columns(table(x=values), IS_RARE, np.ones(N))) == [0] * leaks


def test_the_date_of_record_is_no_birth_expiry_or_earlier_event():
    decades = np.datetime64("1950-01-01") + RANDOM.integers(20_000, size=N)
    others = {"birth": DAYS - 9000, "expiry": DAYS + 900, "x": decades}
    assert choices.date_of_record(table(**others, joined=DAYS - 100, paid=DAYS)) == 4
    assert choices.date_of_record(table(**others)) is None
    assert choices.date_of_record(table(x=np.sort(decades))) == 0
    assert choices.date_of_record(table(hired=decades + 9, Date=decades)) == 1


def test_an_id_is_found_by_any_target_and_a_smooth_effect_is_not():
    who = RANDOM.integers(100, size=N)
    found = choices.repeated_id(table(x=who), RANDOM.normal(size=100)[who], np.arange(N))
    assert found.column == 0
    assert found.correlation > 0.9
    assert choices.repeated_id(table(x=who), who / 10 + RANDOM.normal(size=N), np.arange(N)) is None


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(20, 400))
def test_rows_that_repeat_alike_in_every_class_are_not_oversampled(seed, n_patterns):
    patterns = np.random.default_rng(seed).integers(n_patterns, size=N)
    assert choices.oversampled(patterns, IS_RARE.astype(np.int64), np.ones(N)) is None
