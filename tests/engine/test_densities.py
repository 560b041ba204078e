import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from rarekin.engine.densities import SHAPES, KernelIndex
from tests.engine.oracles import log_kernel, tables


@pytest.mark.parametrize("kernel", SHAPES)
@settings(max_examples=80)
@given(tables(), st.sampled_from([1e-3, 0.05, 0.5, 3.0]), st.sampled_from([0, 1e-4]), st.booleans())
def test_log_sums_are_within_the_tolerance(kernel, table, share, rtol, uneven):
    rows, queries = table
    rng, distances = np.random.default_rng(0), cdist(queries, rows)
    widths = (np.median(distances[0]) or 1.0) * share * (rng.uniform(0.3, 3, len(rows)) if uneven else 1.0)
    weights = rng.integers(0, 50, len(rows)).astype(float) if uneven else np.ones(len(rows))
    left_out = np.where(np.arange(len(queries)) % 2, distances.argmin(axis=1), -1)
    with np.errstate(divide="ignore"):
        terms = log_kernel(kernel, distances / widths) + np.log(weights)
    terms[left_out >= 0, left_out[left_out >= 0]] = -np.inf

    found = KernelIndex(rows, weights, kernel, widths, rtol).log_sums(queries, left_out)
    np.testing.assert_allclose(found, logsumexp(terms, axis=1), rtol=1e-12, atol=rtol or 1e-9)


@pytest.mark.parametrize(("n_rows", "n_columns", "width"), [(300_000, 2, 0.05), (20_000, 20, 0.5)])
def test_batching_and_threads_change_no_bit(n_rows, n_columns, width):
    rng = np.random.default_rng(0)
    rows, queries = rng.standard_normal((n_rows, n_columns)), rng.standard_normal((600, n_columns)) * 2
    index = KernelIndex(rows, width=width)
    together = index.log_sums(queries, n_jobs=3)
    expected = logsumexp(log_kernel("gaussian", cdist(queries[:20], rows) / width), axis=1)
    np.testing.assert_allclose(together[:20], expected, atol=1e-4, rtol=0)
    np.testing.assert_array_equal([index.log_sums(query[None])[0] for query in queries[:30]], together[:30])
    np.testing.assert_array_equal(index.log_sums(queries[::-3], n_jobs=1), together[::-3])
