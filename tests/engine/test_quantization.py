"""The scan by integer dot products, which only large, wide searches take by themselves."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin.engine import candidates
from rarekin.engine.kernels.quantization import STEPS
from rarekin.engine.metrics import COSINE
from rarekin.engine.neighbors import NeighborIndex
from tests.engine.oracles import reduced_distances, tables


def always_quantized():
    return patch.multiple(candidates, _INT16_MIN_QUERIES=1, _INT16_MIN_VALUES=1, _INT16_COLUMNS=range(1000))


def assert_exact(rows, queries, k):
    index, expected = NeighborIndex(rows), reduced_distances(queries, rows, 2)
    reduced, found = index.nearest(queries, k)
    np.testing.assert_array_equal(found, np.argsort(expected, axis=1, kind="stable")[:, :k])
    starts = index.within(queries, reduced[:, -1])[0]
    np.testing.assert_array_equal(np.diff(starts), (expected <= reduced[:, -1:]).sum(axis=1))


@settings(max_examples=150)
@given(tables(), st.sampled_from([1, 2, 5, 17, 100]))
def test_awkward_tables(table, k):
    rows, queries = table
    k = min(k, len(rows))
    with always_quantized():
        assert_exact(rows, queries, k)
        index = NeighborIndex(rows, COSINE)
        # Asking for every row bypasses the filter.
        np.testing.assert_array_equal(
            index.nearest(queries, k)[1], index.nearest(queries, len(rows))[1][:, :k]
        )


@pytest.mark.parametrize("n_columns", [16, 33, 700])
@pytest.mark.parametrize("radius", [1, 1e-2, 1e-4])
def test_rows_whose_distances_differ_by_less_than_the_rounding(n_columns, radius):
    rng = np.random.default_rng(0)
    queries, normalized = rng.standard_normal((100, n_columns)), rng.standard_normal((100, 50, n_columns))
    lengths = radius * np.sqrt(n_columns) * (1 + 1e-7 * rng.random((100, 50, 1)))
    rows = queries[:, None] + normalized / np.linalg.norm(normalized, axis=2, keepdims=True) * lengths
    assert_exact(rows.reshape(-1, n_columns), queries[:12], 3)


@pytest.mark.parametrize("gap", [30, 100, 300])
def test_the_nearest_row_is_found_when_every_column_rounds_against_it(gap):
    n_columns, rng = 700, np.random.default_rng(0)

    def of_unit_length(steps):
        rest = np.full(n_columns - 1, steps / STEPS)
        return np.r_[np.sqrt(1 - rest @ rest), rest]

    query, nearest = of_unit_length(-0.51 - gap), of_unit_length(0.51)
    normalized = rng.standard_normal((20, n_columns))
    lengths = 1.000001 * np.linalg.norm(nearest - query) / np.linalg.norm(normalized, axis=1, keepdims=True)
    # These keep the centre at the origin, so that the steps are the ones meant.
    axes = -np.diag(np.geomspace(1, 100, n_columns))
    # A lone query would be measured by differences.
    assert_exact(np.vstack([axes, query + normalized * lengths, nearest]), np.tile(query, (8, 1)), 1)


def test_vectors_along_one_axis_or_none_fit_their_integers():
    axes = np.eye(40) * 10.0 ** np.random.default_rng(0).integers(-25, 3, (40, 1))
    rows = np.vstack([axes, -axes, np.zeros((90, 40))])
    with always_quantized():
        assert_exact(rows, rows[:90], 4)
