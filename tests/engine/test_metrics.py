"""The metrics that are searched through an embedding or by counting bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from rarekin.engine import metrics
from rarekin.engine.neighbors import NeighborIndex
from tests.engine.oracles import assert_filter_changes_nothing, tables

KS, SEEDS = st.sampled_from([1, 2, 17, 100]), st.integers(0, 2**32)


@settings(max_examples=60)
@given(tables(scales=(1.0, 1e-9, 1e-4, 60.0), widths=[2]), KS, st.sampled_from([0, np.pi / 2, np.pi]))
def test_haversine_at_poles_across_the_date_line_and_for_angles_out_of_range(table, k, shift):
    rows, queries = (part.astype(np.float64) + shift for part in table)
    found = assert_filter_changes_nothing(NeighborIndex(rows, metrics.HAVERSINE), queries, min(k, len(rows)))
    expected = haversine_distances(queries, rows)
    # Rounding can take scikit-learn's formula out of the arcsine's domain.
    assert_allclose(found, np.where(np.isnan(expected), found, expected), rtol=1e-12, atol=1e-15)


@settings(max_examples=50)
@given(tables(), KS, SEEDS)
def test_standardized_euclidean(table, k, seed):
    rows, queries = table[0].astype(np.float64), table[1]
    variances = 10.0 ** np.random.default_rng(seed).uniform(-12, 12, rows.shape[1])
    index = NeighborIndex(rows, metrics.standardized(variances))
    found = assert_filter_changes_nothing(index, queries, min(k, len(rows)))
    assert_allclose(found, cdist(queries, rows, "seuclidean", V=variances), rtol=1e-14)


@settings(max_examples=50)
@given(tables(widths=(1, 2, 5, 17)), KS, SEEDS, st.sampled_from([1, 1e4, 1e8]))
def test_mahalanobis(table, k, seed, condition):
    rows, queries = table[0].astype(np.float64), table[1]
    rng, n_columns = np.random.default_rng(seed), rows.shape[1]
    axes = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0] * 10.0 ** rng.integers(
        -4, 5, (n_columns, 1)
    )
    matrix = axes * np.geomspace(1, condition, n_columns) @ axes.T
    index = NeighborIndex(rows, metrics.mahalanobis(matrix))
    found = assert_filter_changes_nothing(index, queries, min(k, len(rows)))
    assert_allclose(found, cdist(queries, rows, "mahalanobis", VI=matrix), rtol=1e-13 * condition)


@pytest.mark.parametrize(
    "matrix", [np.ones((2, 2)), [[1, 2], [2, 1]], [[1, np.nan], [0, 1]], np.ones((2, 3)), 1]
)
def test_a_matrix_that_defines_no_distance_is_left_to_the_caller(matrix):
    assert metrics.mahalanobis(matrix) is None


@pytest.mark.parametrize("name", ["hamming", "jaccard"])
@settings(max_examples=50)
@given(
    SEEDS,
    st.sampled_from([1, 65, 700, 3000]),
    st.sampled_from([1, 7, 32, 64, 65, 300]),
    KS,
    st.integers(2, 4),
)
def test_bit_counts(name, seed, n_rows, n_columns, k, n_values):
    rng = np.random.default_rng(seed)
    shape, share = (n_rows + 9, n_columns), rng.choice([0.02, 0.5])
    values = rng.integers(1, n_values, shape) * (rng.random(shape) < share)
    rows, queries = values[9:], values[:9].astype(float)
    queries[0], queries[1, 0] = 0, 0.5
    index, k = NeighborIndex(rows, getattr(metrics, name.upper())), min(k, n_rows)
    expected = cdist(queries, rows, name) if name == "hamming" else cdist(queries != 0, rows != 0, name)
    assert_array_equal(assert_filter_changes_nothing(index, queries, k), expected)
    assert_array_equal(index.nearest(queries, k)[1], expected.argsort(axis=1, kind="stable")[:, :k])
