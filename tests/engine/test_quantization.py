"""The 8-bit prefilter, which only large, wide searches take by themselves."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin.engine import candidates
from rarekin.engine.kernels.quantization import LEVELS
from rarekin.engine.metrics import COSINE
from rarekin.engine.neighbors import NeighborIndex
from tests.engine.oracles import assert_filter_changes_nothing, reduced_distances, tables


def always_quantized():
    return patch.multiple(candidates, _PREFILTER_QUERIES=1, _PREFILTER_VALUES=1)


def assert_exact(rows, queries, k):
    index, expected = NeighborIndex(rows), reduced_distances(queries, rows, 2)
    reduced, found = index.nearest(queries, k)
    np.testing.assert_array_equal(found, np.argsort(expected, axis=1, kind="stable")[:, :k])
    starts = index.within(queries, reduced[:, -1])[0]
    np.testing.assert_array_equal(np.diff(starts), (expected <= reduced[:, -1:]).sum(axis=1))


@settings(max_examples=100)
@given(tables(widths=(16, 17, 24, 31, 40, 67)), st.sampled_from([1, 2, 5, 17, 100]))
def test_awkward_tables(table, k):
    rows, queries = table
    k = min(k, len(rows))
    with always_quantized():
        assert_exact(rows, queries, k)
        assert_filter_changes_nothing(NeighborIndex(rows, COSINE), queries, k)


@pytest.mark.parametrize("n_columns", [16, 33, 700])
@pytest.mark.parametrize("radius", [1, 1e-2, 1e-4])
def test_rows_whose_distances_differ_by_less_than_the_rounding(n_columns, radius):
    rng = np.random.default_rng(0)
    queries, normalized = rng.standard_normal((100, n_columns)), rng.standard_normal((100, 50, n_columns))
    lengths = radius * np.sqrt(n_columns) * (1 + 1e-7 * rng.random((100, 50, 1)))
    rows = queries[:, None] + normalized / np.linalg.norm(normalized, axis=2, keepdims=True) * lengths
    assert_exact(rows.reshape(-1, n_columns), queries[:12], 3)


@pytest.mark.parametrize("n_columns", [16, 45, 700])
@pytest.mark.parametrize("gap", [0, 3, 2 * LEVELS - 3])
def test_a_row_on_the_radius_is_found_when_every_column_rounds_against_it(gap, n_columns):
    # These centre the grid on the origin, and give it steps of 1.
    axes = np.resize(LEVELS * np.vstack([np.eye(n_columns), -np.eye(n_columns)]), (2000, n_columns))
    axes += np.random.default_rng(0).uniform(0, 1e-9, axes.shape)
    row, query = np.full((1, n_columns), gap // 2 + 0.501), np.full((1, n_columns), gap // 2 - gap - 0.501)
    with always_quantized():
        found = NeighborIndex(np.vstack([axes, row])).within(query, reduced_distances(query, row, 2)[0])[1]
    assert found[-1] == len(axes)


def test_vectors_along_one_axis_or_none_fit_their_integers():
    axes = np.eye(40) * 10.0 ** np.random.default_rng(0).integers(-25, 3, (40, 1))
    rows = np.vstack([axes, -axes, np.zeros((90, 40))])
    with always_quantized():
        assert_exact(rows, rows[:90], 4)
