import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from rarekin import RarekinWarning, datasets, read_table
from rarekin.estimators.novelty import NoveltyDetector


@pytest.fixture(scope="module")
def credit():
    return read_table(datasets.path("credit_data")).drop("class").sample(fraction=1, shuffle=True, seed=0)


def test_no_training_row_is_unusual_and_few_new_ones_are(credit):
    detector = NoveltyDetector.fit(credit[:3000])
    assert not detector.is_unusual(credit[:3000]).any()
    assert detector.is_unusual(credit[3000:]).mean() < 0.01


def test_a_row_is_far_if_no_landmark_is_within_the_radius(credit):
    new = credit[3000:].with_columns(pl.col("Age", "Seniority", "Amount", "Time").shuffle(0) * 1.3)
    detector = NoveltyDetector.fit(credit[:3000])
    is_far = cdist(detector.encoder.transform(new), detector.landmarks).min(axis=1) > detector.radius
    marks = detector.is_unusual(new)
    assert is_far.any()
    assert marks[is_far].all()
    assert not any(
        "combination" in detector.why_unusual(new[row]) for row in np.flatnonzero(marks & ~is_far).tolist()
    )


def test_the_order_of_the_training_rows_makes_no_difference(credit):
    np.testing.assert_array_equal(
        NoveltyDetector.fit(credit).landmarks, NoveltyDetector.fit(credit.reverse()).landmarks
    )


def test_usual_values_in_an_unheard_of_combination_are_unusual():
    height = np.linspace(50, 200, 300)
    detector = NoveltyDetector.fit(pl.DataFrame({"height": height, "weight": height / 2}))
    assert "combination" in detector.why_unusual(pl.DataFrame({"height": [55.0], "weight": [95.0]}))
    assert detector.why_unusual(pl.DataFrame({"height": [180.0], "weight": [95.0]})) is None


@pytest.mark.parametrize("value", [9.0, -1e300])
def test_one_wild_number_shows_among_many_columns(value):
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(200, 150)))
    assert (
        NoveltyDetector.fit(table)
        .why_unusual(table[:1].with_columns(column_7=value))
        .startswith("column_7 = ")
    )


def test_a_new_category_is_unusual_only_where_categories_repeat():
    table = pl.DataFrame({"kind": ["a", "b"] * 20, "name": [f"n{number}" for number in range(40)]})
    new = pl.DataFrame({"kind": ["a", "c", None], "name": ["new", "n1", "n1"]})
    assert NoveltyDetector.fit(table).is_unusual(new).tolist() == [False, True, False]


def test_later_dates_are_expected_but_much_earlier_ones_are_not():
    start = np.datetime64("2024-01-01")
    detector = NoveltyDetector.fit(pl.DataFrame({"day": start + np.arange(30)}))
    new = pl.DataFrame({"day": start + np.array([31, 400, -400])})
    assert detector.is_unusual(new).tolist() == [False, False, True]


def test_a_missing_value_is_unusual_only_in_a_column_that_had_none(credit):
    detector, row = NoveltyDetector.fit(credit), credit.drop_nulls()[0]
    assert detector.why_unusual(row.with_columns(Age=None)).startswith("Age is missing")
    assert detector.why_unusual(row.with_columns(Income=None)) is None


@pytest.mark.parametrize(
    ("name", "past", "later"),
    [
        ("filed", [1994, 1995], 1999),
        ("ClaimMonth", [1, 2, 3], 9),
        ("period", [202401, 202402], 202501),
        ("fiscal year", ["FY23", "FY24"], "FY25"),
        ("policy_no", range(60), 500),
    ],
)
def test_a_later_period_or_serial_number_gets_a_note_instead_of_a_mark(name, past, later):
    detector = NoveltyDetector.fit(pl.DataFrame({name: list(past) * (60 // len(past))}))
    with pytest.warns(RarekinWarning, match=f"{name!r} has values beyond"):
        assert not detector.is_unusual(pl.DataFrame({name: [later]})).any()


@pytest.mark.parametrize("name", ["years_employed", "visits_per_month", "size"])
def test_a_count_is_no_period(name):
    detector = NoveltyDetector.fit(pl.DataFrame({name: range(40)}))
    assert detector.is_unusual(pl.DataFrame({name: [900]})).all()
