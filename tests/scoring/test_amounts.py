"""Scores of amounts, against scikit-learn, SciPy and figures worked by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata
from sklearn.metrics import d2_tweedie_score, mean_absolute_error, r2_score

from rarekin import RarekinError
from rarekin.scoring.amounts import HeldOutAmounts, amount_scores, lorenz_curve


def claims(seed, n_rows=200):
    """Amounts that are mostly zero, and predictions with ties."""
    random = np.random.default_rng(seed)
    predicted = random.integers(1, 9, n_rows) / 4
    return random.gamma(random.poisson(predicted / 3), 3), predicted


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([1e-200, 1, 1e200]))
def test_weighted_scores_are_those_of_repeated_rows_in_any_unit(seed, unit):
    y, predicted = claims(seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(y))
    found = amount_scores(y * unit, predicted * unit, weights)
    y, predicted = y.repeat(weights), predicted.repeat(weights)
    assert found == pytest.approx(
        {
            "gini": np.cov(y, rankdata(predicted))[0, 1] / np.cov(y, rankdata(y))[0, 1],
            "deviance_explained": d2_tweedie_score(y, predicted, power=1.5),
            "total_ratio": predicted.sum() / y.sum(),
            "r2": r2_score(y, predicted),
            "mae": mean_absolute_error(y, predicted) * unit,
        }
    )


def test_negative_amounts_are_scored_by_squared_error_and_may_have_no_total():
    y, predicted = claims(0)
    plain, shifted = amount_scores(y, predicted), amount_scores(y - y.mean(), predicted - y.mean())
    assert shifted["gini"] == pytest.approx(plain["gini"])
    assert shifted["deviance_explained"] == pytest.approx(r2_score(y, predicted))
    assert np.isnan(shifted["total_ratio"])
    assert amount_scores(-y, -predicted)["total_ratio"] == pytest.approx(plain["total_ratio"])


def test_equal_amounts_have_only_an_error():
    found = amount_scores([0, 0], [1, 3])
    assert found.pop("mae") == 2
    assert np.isnan(list(found.values())).all()


@pytest.mark.parametrize(
    ("y", "shares"),
    [([6, 0, 1, 3], [0, 0.1, 0.4, 1]), ([3, -3, -2, 0], [0, 0.1, 0.4, 1]), ([0] * 4, [0, 0.5, 0.75, 1])],
)
def test_the_lorenz_curve_takes_tied_rows_together(y, shares):
    np.testing.assert_allclose(lorenz_curve(y, [9, 1, 1, 2]), [[0, 0.5, 0.75, 1], shares])


@pytest.mark.parametrize(("y", "predicted"), [([], []), ([1, 2], [1]), ([1, np.nan], [1, 2])])
def test_unusable_amounts_are_refused(y, predicted):
    with pytest.raises(RarekinError, match="finite amount"):
        amount_scores(y, predicted)


def test_intervals_hold_the_true_scores_about_nine_times_in_ten():
    truth, n_held = amount_scores(*claims(99, 200_000)), 0
    for seed in range(10):
        y, predicted = claims(seed, 500)
        quality = HeldOutAmounts(predicted, y, np.ones(500), np.arange(500), "rows").quality()
        n_held += sum(
            getattr(quality, name).low < truth[name] < getattr(quality, name).high for name in truth
        )
    assert 38 <= n_held < 50
