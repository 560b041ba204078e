"""What RareRegressor promises for later rows and new groups, and what it decides by itself."""

import numpy as np
import polars as pl
import pytest

from rarekin import RarekinWarning, RareRegressor
from rarekin.scoring.amounts import amount_scores

START = np.datetime64("2024-01-01")


def customers(n_rows=1500):
    """Amounts that follow the customer, and nothing that a new one would show."""
    random = np.random.default_rng(0)
    customer = random.integers(150, size=n_rows)
    y = random.lognormal(random.normal(size=150)[customer], 0.4)
    return pl.DataFrame({"customer": [f"C{own}" for own in customer], "x": random.random(n_rows)}), y


def test_repeated_customers_are_held_out_whether_named_or_found():
    X, y = customers()
    flattered = RareRegressor(auto=False).fit(X, y).quality_
    named, found = RareRegressor().fit(X, y, groups=X["customer"]), RareRegressor().fit(X, y)
    assert flattered.gini.value > 0.8
    for quality in named.quality_, found.quality_:
        assert quality.basis == "groups"
        assert quality.gini.value < 0.25
    assert [choice[:2] for choice in found.choices_] == [("new_groups", ("customer",))]
    assert amount_scores(y, found.predict(X))["gini"] > 0.8


def test_too_few_groups_give_no_estimate():
    X, y = customers(200)
    with pytest.warns(RarekinWarning, match="Too few groups"):
        assert RareRegressor().fit(X, y, groups=np.zeros(200)).quality_ is None


@pytest.mark.parametrize("is_named", [False, True])
def test_predictions_keep_up_with_rising_prices(is_named):
    random = np.random.default_rng(0)
    day, x = random.integers(1000, size=1500), random.random(1500)
    X = pl.DataFrame({"paid": START + day, "x": x})
    y = random.gamma(4, np.exp(2 * x + day / 1000) / 4)
    model = RareRegressor().fit(X, y, time=X["paid"] if is_named else None)
    assert model.quality_.basis == "time"
    assert model.quality_.total_ratio.value < 0.95
    assert [choice[:2] for choice in model.choices_] == [("time", ("paid",))] * (not is_named)
    # At the mean level of the whole table, this would be 0.63.
    assert 0.8 < model.predict(X.with_columns(paid=START + 1001)).sum() / np.exp(2 * x + 1).sum() < 1.1


def test_passing_episodes_dont_flatter_the_estimate():
    random = np.random.default_rng(0)
    day, x = np.sort(random.integers(120, size=1600)), random.random(1600)
    y = random.gamma(4, np.exp(x + random.normal(size=120)[day]) / 4)
    X = pl.DataFrame({"date": START + day, "x": x})
    model = RareRegressor().fit(X[:1200], y[:1200])
    assert RareRegressor(auto=False).fit(X[:1200], y[:1200]).quality_.gini.value > 0.8
    assert model.quality_.gini.value < amount_scores(y[1200:], model.predict(X[1200:]))["gini"] + 0.15


def test_a_leak_and_a_serial_number_are_left_out_unless_kept():
    random = np.random.default_rng(0)
    y = np.sort((random.random(600) < 0.2) * random.lognormal(size=600))
    adjuster = [random.choice(["Ann", "Bo"]).item() if amount else None for amount in y]
    X = pl.DataFrame({"row_id": range(600), "adjuster": adjuster, "x": random.random(600)})
    model = RareRegressor().fit(X, y)
    assert [choice[:2] for choice in model.choices_] == [("leak", ("adjuster",)), ("serial", ("row_id",))]
    assert model.quality_.gini.value < 0.25
    assert RareRegressor(keep=["adjuster"]).fit(X, y).quality_.gini.value > 0.7
