"""The regressor's loss, encodings and tail, against independent computations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import TweedieRegressor

from rarekin.engine.trees.oblivious_boosting import BoostedTrees, BoostingData, BoostingParams
from rarekin.estimators.amounts.cross_fitting import FractionalCrossFit
from rarekin.estimators.amounts.distribution import Marginal
from rarekin.estimators.amounts.tweedie import fit_tweedie


def test_each_tweedie_fit_is_scikit_learns():
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(500, 3)), random.random((2, 500))
    y = random.gamma(random.poisson(np.exp(X[:, 0] / 2 - X[:, 1] / 4)))
    fits = fit_tweedie(X, y, weights, 20.0, np.full(3, -np.inf))
    for coef, intercept, own in zip(*fits, weights, strict=True):
        peer = TweedieRegressor(power=1.5, alpha=20 / own.sum(), tol=1e-8).fit(X, y, own)
        np.testing.assert_allclose([*coef, intercept], [*peer.coef_, peer.intercept_], atol=2e-3)


def test_tweedie_boosting_reaches_the_weighted_means_also_for_samples_of_no_weight():
    random = np.random.default_rng(0)
    side, weights = random.integers(2, size=400), random.integers(3, size=400) * 1.0
    y, means = random.gamma(0.3, np.where(side, 6, 0.5)), np.ones(400, np.float32)
    data = BoostingData(side[None].astype(np.float32), y, weights, means=means)
    params = BoostingParams(0.3, 0.1, n_candidates=4, subsample=200, oblique_share=0.0, adaptive_share=0.0)
    (trees,), _ = BoostedTrees.grow(lambda _: data, [0], (60, 1), params, np.ones(1), 1)
    expected = (np.bincount(side, weights * y) / np.bincount(side, weights))[side]
    np.testing.assert_allclose(means, expected, rtol=1e-3)
    np.testing.assert_allclose(np.exp(trees.log_odds(data.table.T)), expected, rtol=1e-3)


def test_fractional_labels_give_a_category_its_mean_and_noise_no_excess():
    random = np.random.default_rng(0)
    index, ones = random.integers(5, size=20_000), np.ones(20_000)
    labels = np.r_[0, 1, random.beta(1 + index[2:], 3)]
    fit = FractionalCrossFit.of(labels[:, None], ones, np.arange(20_000) % 10, has_units=False)
    means = np.bincount(index, labels) / np.bincount(index)
    expected = np.log(means / (1 - means) * (1 - labels.mean()) / labels.mean())
    np.testing.assert_allclose(fit.log_odds(index).coef[:, 0], expected, atol=0.01)
    # A chi-square of 200 categories has a standard deviation of 20.
    assert abs(fit.excess_chi_square(random.integers(200, size=20_000))) < 60


@pytest.mark.parametrize("shape", [0, 0.3, 0.6])
def test_the_tail_goes_on_as_the_true_one_does(shape):
    amounts = stats.genpareto.isf((np.arange(20_000) + 0.5) / 20_000, shape)
    beyond = stats.genpareto.isf([1e-4, 1e-5, 1e-6], shape)
    found = Marginal.fit(amounts, np.ones(20_000)).inverse(np.array([1e-4, 1e-5, 1e-6]))
    np.testing.assert_allclose(found, beyond, rtol=0.25)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(-3, 40), min_size=2, max_size=60).filter(lambda amounts: len(set(amounts)) > 1),
    st.sampled_from([1, 0.37]),
    st.floats(1e-9, 0.999),
)
def test_the_inverse_is_the_least_amount_with_that_survival(amounts, unit, chance):
    marginal = Marginal.fit(np.array(amounts) * float(unit), np.ones(len(amounts)))
    found = marginal.inverse(np.array([chance]))
    assert marginal.survival(found) <= chance * (1 + 1e-6)
    assert marginal.survival(found - 0.01 - 1e-6 * np.abs(found)) > chance
