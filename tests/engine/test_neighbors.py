import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin.core.errors import RarekinError
from rarekin.engine import candidates
from rarekin.engine.metrics import COSINE, minkowski
from rarekin.engine.neighbors import NeighborIndex
from tests.engine.oracles import assert_filter_changes_nothing, cosine_distances, reduced_distances, tables

ORDERS = [2, 1, np.inf, 3, 1.5, 40]
SIZES = st.sampled_from([1, 2, 5, 16, 17, 100, 600, 10**9])


@pytest.mark.parametrize("p", ORDERS)
@settings(max_examples=80)
@given(tables(), SIZES, st.sampled_from([1, 3]))
def test_nearest_equals_the_direct_sum(p, table, k, n_jobs):
    rows, queries = table
    k = min(k, len(rows))
    reduced, found = NeighborIndex(rows, minkowski(p), n_jobs=n_jobs).nearest(queries, k, n_jobs)
    expected = reduced_distances(queries, rows, p)
    order = np.argsort(expected, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found, order)
    np.testing.assert_array_equal(reduced, np.take_along_axis(expected, order, 1))


@settings(max_examples=80)
@given(tables(), SIZES)
def test_nearest_by_cosine(table, k):
    rows, queries = table
    k, index = min(k, len(rows)), NeighborIndex(rows, COSINE)
    reduced, found = index.nearest(queries, k)
    expected = cosine_distances(queries, rows)
    np.testing.assert_allclose(
        np.sqrt(reduced), np.sqrt(np.sort(expected, axis=1)[:, :k]), rtol=1e-8, atol=2e-15
    )
    # Asking for every row bypasses the filter.
    np.testing.assert_array_equal(found, index.nearest(queries, len(rows))[1][:, :k])


@pytest.mark.parametrize("p", [2, 1, np.inf, 3])
@settings(max_examples=60)
@given(tables(), SIZES)
def test_rows_within_a_radius_equal_the_direct_sum(p, table, k):
    rows, queries = table
    index, expected = NeighborIndex(rows, minkowski(p)), reduced_distances(queries, rows, p)
    radii = np.sort(expected, axis=1)[:, min(k, len(rows)) - 1]
    starts, found, reduced = index.within(queries, radii)
    for query, line in enumerate(expected):
        order = np.argsort(line, kind="stable")[: (line <= radii[query]).sum()]
        np.testing.assert_array_equal(found[starts[query] : starts[query + 1]], order)
        np.testing.assert_array_equal(reduced[starts[query] : starts[query + 1]], line[order])


@pytest.mark.parametrize("p", [2, 1, np.inf, "cosine"])
@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([1e9, 1e13]), st.sampled_from([2, 9]), st.booleans())
def test_rows_that_float32_cannot_tell_apart_are_scanned_in_float64(p, seed, gap, n_columns, has_ties):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((3020, n_columns)) * 50
    values = (values.round() if has_ties else values) + gap * rng.random((5, n_columns))[
        rng.integers(5, size=3020)
    ]
    rows, queries = values[20:], values[:20]
    index = NeighborIndex(rows, COSINE if p == "cosine" else minkowski(p))
    with patch.object(candidates, "_DOUBLE_WORK", 0):
        reduced = assert_filter_changes_nothing(index, queries, 7)
    assert "_double" in vars(index._filter)
    if p != "cosine":
        np.testing.assert_array_equal(reduced, reduced_distances(queries, rows, p))


@pytest.mark.parametrize("kind", ["sentinel", "clusters"])
def test_far_queries_and_far_clusters_keep_the_lists_short(kind):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((6050, 9))
    values[:50, 0] += 99_999 * (kind == "sentinel")
    values += 1e5 * rng.integers(3, size=(6050, 1)) * (kind == "clusters")
    counts = []
    search = NeighborIndex(values[50:])._filter.search
    search(values[:50], candidates.SearchSpec(10), lambda found: counts.extend(found.counts), 1)
    assert np.mean(counts) < 6000 / 100


@pytest.mark.parametrize(("n_rows", "n_columns"), [(300_000, 2), (140_000, 32)])
def test_batching_and_threads_change_nothing(n_rows, n_columns):
    rng = np.random.default_rng(0)
    rows, queries = rng.standard_normal((n_rows, n_columns)), rng.standard_normal((700, n_columns))
    index = NeighborIndex(rows)
    reduced, found = index.nearest(queries, 7, n_jobs=3)
    expected = reduced_distances(queries[:8], rows, 2)
    np.testing.assert_array_equal(found[:8], np.argsort(expected, axis=1)[:, :7])
    for batch, n_jobs in [(slice(1), 1), (slice(3, 6), 5), (slice(100, 700), 1)]:
        again = index.nearest(queries[batch], 7, n_jobs)
        np.testing.assert_array_equal(again[0], reduced[batch])
        np.testing.assert_array_equal(again[1], found[batch])


def test_a_subset_keeps_its_row_numbers_through_pickling():
    rows = np.repeat(np.arange(100.0), 5)[:, None]
    index = pickle.loads(pickle.dumps(NeighborIndex(rows, subset=np.arange(1, 500, 2))))
    assert index.nearest([[1.1]], 4)[1].tolist() == [[5, 7, 9, 11]]
    assert index.within([[1.0]], 0.0)[1].tolist() == [5, 7, 9]


@pytest.mark.parametrize("scale", [1e-320, 1e-170, 1e170, 1e307])
def test_sums_that_underflow_or_overflow_still_match(scale):
    values = np.random.default_rng(0).standard_normal((420, 3)) * scale
    rows, queries = values[:400], values[400:]
    expected = np.argsort(reduced_distances(queries, rows, 2), axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(NeighborIndex(rows).nearest(queries, 5)[1], expected)


@pytest.mark.parametrize("n_jobs", [0, "", "2", 1.5])
def test_a_number_of_threads_must_be_whole_and_not_zero(n_jobs):
    with pytest.raises(RarekinError, match="n_jobs can't be"):
        NeighborIndex(np.eye(300), n_jobs=n_jobs)
