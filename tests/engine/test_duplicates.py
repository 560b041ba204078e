from collections import Counter

import numpy as np
import pytest

from rarekin.engine.duplicates import merge_duplicates


@pytest.mark.parametrize("sort", [False, True])
def test_sets_are_right_and_their_order_rests_on_the_values(sort):
    rng = np.random.default_rng(0)
    X, labels = rng.choice([0.0, -0.0, 1.5, -2, np.nan, -np.nan], (500, 3)), rng.integers(0, 2, 500)
    weights = rng.random(500) * (rng.random(500) < 0.8)
    keys = [(*np.nan_to_num(row, nan=9).tolist(), label) for row, label in zip(X, labels, strict=True)]
    expected = Counter()
    for key, weight in zip(keys, weights, strict=True):
        expected += {key: weight}

    rows, sums, inverse = merge_duplicates(X, weights, [labels], sort=sort)
    assert len(rows) == len(expected)
    assert dict(zip([keys[row] for row in rows], sums, strict=True)) == pytest.approx(expected)
    assert [keys[rows[i]] for i in inverse[weights > 0]] == [keys[row] for row in np.flatnonzero(weights)]
    assert (inverse[weights == 0] == -1).all()

    order = rng.permutation(500)
    shuffled = merge_duplicates(X[order], weights[order], [labels[order]], sort=sort)
    np.testing.assert_array_equal(shuffled.inverse, inverse[order])
    np.testing.assert_array_equal(shuffled.weights, sums)
