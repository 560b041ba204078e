import pickle

import numpy as np
import pytest

from rarekin.engine.counts import MappedSpace, RadiusCounter
from tests.engine.oracles import reduced_distances


@pytest.mark.parametrize(("n", "d"), [(1, 1), (65, 3), (9000, 2), (700, 40)])
@pytest.mark.parametrize(("decimals", "offset"), [(0, 0), (1, 1.7e9), (12, 0)])
def test_counts_and_borders_equal_plain_float64(n, d, decimals, offset):
    rng = np.random.default_rng(n)
    rows, queries = ((3 * rng.normal(size=(size, d))).round(decimals) + offset for size in (n, 50))
    weights, distances = rng.integers(1, 4, n).astype(float), reduced_distances(queries, rows, 2)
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


@pytest.mark.parametrize("sizes", [[1, 1], [3, 70], [33, 5, 130]])
def test_dnns_counts_equal_plain_float64(sizes):
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    rows, queries = rng.normal(size=(len(codes), 3)), rng.normal(size=(7, 3))
    densities, at_queries = rng.random((len(codes), len(sizes))), rng.random((7, len(sizes)))
    weights, distances = rng.integers(1, 4, len(codes)).astype(float), reduced_distances(queries, rows, 2)
    mapped = reduced_distances(at_queries, densities, 2) + distances / distances.max(axis=1, keepdims=True)

    space = MappedSpace(rows, densities, weights, np.array(sizes))
    found = space.counts(queries, at_queries, np.arange(len(sizes)), None)
    for code in range(len(sizes)):
        own = codes == code
        nearest = mapped[:, own].min(axis=1, keepdims=True)
        borders = np.where(~own & (mapped > nearest), mapped, np.inf).min(axis=1, keepdims=True)
        np.testing.assert_allclose(found.borders[:, [code]], borders)
        np.testing.assert_array_equal(found.positives[:, code], (own & (mapped < borders)) @ weights)
        np.testing.assert_array_equal(found.negatives[:, code], (~own & (mapped <= nearest)) @ weights)
