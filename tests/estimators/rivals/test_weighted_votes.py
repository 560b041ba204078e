"""CCW-kNN and cost-sensitive kNN."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

from rarekin import RarekinWarning
from rarekin.rivals import CCWClassifier, CostSensitiveKNN

X, Y = np.c_[[0, 2, 3, 5, 7, 9]], [1, 1, 0, 0, 0, 0]


def close(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("weights", "p"), [("uniform", 0.508404), ("distance", 0.389637), ("additive", 0.498278)]
)
@pytest.mark.parametrize("unit", [1, 1e-30, 1e30])
def test_ccw_on_six_rows(weights, p, unit):
    model = CCWClassifier(weights=weights).fit(X * unit, Y)
    assert np.exp(model.log_weights_[[2, 1, 3]]) * unit == close([0.072537, 0.241971, 0.161434])
    assert model.predict_proba([[3.5 * unit]])[0, 1] == close(p)


@pytest.mark.parametrize(("method", "q", "p"), [("direct", 1 / 3, 0.6), ("distance", 1 / 11, 3 / 13)])
def test_cost_sensitive_knn_on_six_rows(method, q, p):
    model = CostSensitiveKNN(method=method, miss_cost=3).fit(X, Y)
    assert model.neighbor_shares([[3.5]])[0, 1] == close(q)
    assert model.predict_proba([[3.5]])[0, 1] == close(p)


def test_the_default_cost_is_the_class_ratio():
    assert CostSensitiveKNN().fit(X, Y).costs_ == close([1, 2])
    assert CostSensitiveKNN(pos_label=0).fit(X, Y).costs_ == close([0.5, 1])
    assert CostSensitiveKNN().fit(X, [0, 1, 1, 2, 2, 2]).costs_ == close([3, 1.5, 1])


def test_smoothing_adds_neighbours_with_the_tables_shares():
    assert CostSensitiveKNN(smoothing=2).fit(X, Y).neighbor_shares([[9]])[0, 1] == close((2 / 3) / 5)


def test_costs_move_the_cut_and_the_raw_share_stays_available():
    model = CostSensitiveKNN(5, miss_cost=9).fit(np.c_[[0, 1, 2, 3, 4, 20]], [0, 0, 1, 0, 0, 0])
    assert (model.neighbor_shares([[2]])[0, 1], model.predict([[2]])[0]) == (close(0.2), 1)


def test_exact_matches_alone_vote_by_inverse_distance():
    rows, labels = np.c_[[3, 3, 3, 4, 8]], [1, 1, 0, 0, 0]
    assert CostSensitiveKNN(4, "distance").fit(rows, labels).neighbor_shares([[3]])[0, 1] == close(2 / 3)
    assert CCWClassifier(3, "distance").fit(X, Y).predict_proba([[3], [2]])[:, 1].tolist() == [0, 1]


def test_tied_rows_share_the_votes():
    model = CostSensitiveKNN().fit(np.full((6, 1), 2), [1, 1, 0, 0, 0, 0])
    assert model.neighbor_shares([[2]])[0, 1] == close(1 / 3)


def test_a_query_beyond_the_diagonal_gets_plain_votes():
    far = [[-100]]
    assert CCWClassifier(3, "additive").fit(X, Y).predict_proba(far) == close(
        CCWClassifier().fit(X, Y).predict_proba(far)
    )


def test_more_neighbours_than_rows_means_all_of_them():
    with pytest.warns(RarekinWarning, match="n_neighbors is 5, but there are only 3"):
        model = CostSensitiveKNN(5).fit([[0], [1], [5]], [0, 0, 1])
    assert model.neighbor_shares([[4]])[0, 1] == close(1 / 3)


def test_confidence_weights_survive_thousands_of_columns():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(30, 2000)), np.arange(30) < 10
    model = CCWClassifier().fit(rows, labels)
    assert model.log_weights_[:10] == close(
        norm.logpdf(rows[:10], rows[:10].mean(0), rows[:10].std(0)).sum(1)
    )
    assert model.predict_proba(rows).sum(axis=1) == close(np.ones(30))


def test_a_mixture_equals_scikit_learns():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2)) + rng.choice([0, 5], (300, 1))
    model = CCWClassifier(n_components=2).fit(np.vstack([rows, rows[:9] + 1]), [0] * 300 + [1] * 9)
    theirs = (
        GaussianMixture(2, covariance_type="diag", tol=1e-9, random_state=0).fit(rows).score_samples(rows)
    )
    np.testing.assert_allclose(model.log_weights_[:300], theirs, atol=0.01)
