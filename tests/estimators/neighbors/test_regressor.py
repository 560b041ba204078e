"""The rows behind a predicted number."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rarekin import KNeighborsRegressor, RarekinError


def test_tied_rows_share_the_last_place_and_the_nearest_come_first():
    model = KNeighborsRegressor(2).fit([[9], [2], [-2], [1]], [90, 20, 40, 10])
    told = model.explain([[0]])
    assert told.columns == ["query", "row", "weight"]
    assert told.rows() == [(0, 3, 0.5), (0, 1, 0.25), (0, 2, 0.25)]
    assert model.explain([[0], [8]], n=1).rows() == [(0, 3, 0.5), (1, 0, 0.5)]


def test_an_exact_match_leaves_the_others_no_vote():
    model = KNeighborsRegressor(3, weights="distance").fit([[0], [1], [4]], [5, 6, 7])
    assert model.explain([[1]]).rows() == [(0, 1, 1.0)]
    assert_allclose(model.explain([[2]])["weight"], [0.5, 0.25, 0.25])


@pytest.mark.parametrize("weights", ["uniform", "distance", "inverse", lambda d: np.exp(-d)])
@pytest.mark.parametrize("k", [1, 7, "all"])
def test_the_weighted_targets_add_up_to_the_prediction(k, weights):
    rng = np.random.default_rng(0)
    rows, queries, targets = rng.integers(6, size=(60, 2)), rng.integers(7, size=(9, 2)), rng.random((60, 2))
    model = KNeighborsRegressor(k, weights=weights).fit(rows, targets, rng.integers(4, size=60))
    told, shares = model.explain(queries), np.zeros((9, 60))
    shares[told["query"], told["row"]] = told["weight"]
    assert_allclose(shares @ targets, model.predict(queries))


@pytest.mark.parametrize(("queries", "n", "message"), [(None, 1, "needs rows"), ([[0]], 0, "from 1 up")])
def test_mistakes(queries, n, message):
    with pytest.raises(RarekinError, match=message):
        KNeighborsRegressor(1).fit([[0], [1]], [1, 2]).explain(queries, n)
