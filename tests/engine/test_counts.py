import pickle

import numpy as np
import pytest

from rarekin.engine.counts import RadiusCounter


def squared_distances(queries, rows):
    sums = np.zeros((len(queries), len(rows)))
    for column in range(rows.shape[1]):
        sums += (queries[:, [column]] - rows[:, column]) ** 2
    return sums


@pytest.mark.parametrize(("n", "d"), [(1, 1), (65, 3), (9000, 2), (700, 40)])
@pytest.mark.parametrize(("decimals", "offset"), [(0, 0), (1, 1.7e9), (12, 0)])
def test_counts_and_borders_equal_plain_float64(n, d, decimals, offset):
    rng = np.random.default_rng(n)
    rows, queries = ((3 * rng.normal(size=(size, d))).round(decimals) + offset for size in (n, 50))
    weights, distances = rng.integers(1, 4, n).astype(float), squared_distances(queries, rows)
    radii = distances[np.arange(50), rng.integers(0, n, 50)]
    radii[:3], radii[3:9] = (0, np.inf, distances[2].max()), np.nextafter(radii[3:9], 0)

    inside, borders = pickle.loads(pickle.dumps(RadiusCounter(rows, weights))).count(queries, radii)
    within = distances <= radii[:, None]
    np.testing.assert_array_equal(inside, within @ weights)
    np.testing.assert_array_equal(borders, np.where(within, np.inf, distances).min(axis=1))


def test_sums_of_fractions_do_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    counter, queries = RadiusCounter(rng.normal(size=(9000, 3)), rng.random(9000)), rng.normal(size=(40, 3))
    alone = [counter.count(query[None], np.full(1, 4.0))[0][0] for query in queries]
    assert counter.count(queries, np.full(40, 4.0))[0].tolist() == alone
