import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from rarekin.engine.kernels.landmarks import STEP, interpolated_ranks, kernel_sums, mean_nearest

SEEDED = settings(max_examples=25, derandomize=True, deadline=None)


@SEEDED
@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 4), st.integers(1, 3))
def test_mean_nearest_agrees_with_cdist_and_passes_over_single_selves(n_queries, width, n_runs, n_steps):
    random = np.random.default_rng(n_queries)
    runs = random.normal(size=(n_runs, STEP * n_steps, width)).astype(np.float32)
    is_single, values = random.random(runs.shape[:2]) < 0.5, random.random(runs.shape[:2])
    queries = np.vstack([random.normal(size=(n_queries, width)), runs[0]]).astype(np.float32)
    distances = cdist(queries, runs.reshape(-1, width)).reshape(len(queries), n_runs, -1)
    distances[(distances == 0) & is_single] = np.inf
    means, found = mean_nearest(queries, runs, is_single, values)
    np.testing.assert_allclose(means, distances.min(axis=2).mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(found, values[np.arange(n_runs), distances.argmin(axis=2)].mean(axis=1), 1e-5)


@SEEDED
@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 11))
def test_kernel_sums_agree_with_cdist(n_queries, width, n_landmarks):
    random = np.random.default_rng(n_queries)
    landmarks, (weights, if_equal) = (
        random.normal(size=(n_landmarks, width)),
        random.normal(size=(2, n_landmarks)),
    )
    queries = np.vstack([random.normal(size=(n_queries, width)), landmarks[:2], np.zeros(width)])
    squares = cdist(queries, landmarks, "sqeuclidean")
    expected = (1 + squares) ** -2 @ weights + (squares == 0) @ if_equal
    np.testing.assert_allclose(kernel_sums(queries, landmarks, weights, if_equal), expected, atol=1e-5)


def test_ranks_are_near_the_true_ones_and_ties_get_their_middle():
    random = np.random.default_rng(0)
    rows = np.c_[random.lognormal(size=999), random.random(999) < 0.2, random.integers(5, size=999)]
    knots = np.quantile(rows, np.linspace(0, 1, 25), axis=0, method="nearest")
    np.testing.assert_allclose(interpolated_ranks(rows, knots), rankdata(rows, axis=0) / 999, atol=0.04)
