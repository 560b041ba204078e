"""Plain float64 answers, and the awkward tables to ask them about."""

import numpy as np
from hypothesis import strategies as st


def reduced_distances(queries, rows, p):
    """The direct sum over the columns in order, before any root."""
    queries, rows = np.asarray(queries, np.float64), np.asarray(rows, np.float64)
    total = np.zeros((len(queries), len(rows)))
    with np.errstate(over="ignore"):
        for column in range(rows.shape[1]):
            step = np.abs(queries[:, column, None] - rows[:, column])
            if p == np.inf:
                total = np.maximum(total, step)
            else:
                # NumPy's vector power may differ from the C library's in the last place.
                total += step * step if p == 2 else step if p == 1 else np.float_power(step, p)
    return total


def cosine_distances(queries, rows):
    """In extended precision, if any, and from differences, so that near pairs keep their digits."""

    def normalized(vectors):
        vectors = np.asarray(vectors, np.longdouble)
        vectors = vectors / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-300)
        lengths = np.sqrt((vectors**2).sum(axis=1, keepdims=True))
        return vectors / np.where(lengths > 0, lengths, 1), lengths[:, 0] == 0

    (queries, zero_queries), (rows, zero_rows) = normalized(queries), normalized(rows)
    distances = sum((queries[:, column, None] - rows[:, column]) ** 2 for column in range(rows.shape[1])) / 2
    distances[zero_queries] = distances[:, zero_rows] = 1
    return distances.astype(np.float64)


def assert_filter_changes_nothing(index, queries, k):
    """Returns the distances to all rows. Asking for every row bypasses the filter."""
    reduced, rows = index.nearest(queries, index.n_rows)
    found = index.nearest(queries, k)
    np.testing.assert_array_equal(found[1], rows[:, :k])
    np.testing.assert_array_equal(found[0], reduced[:, :k])
    starts = index.within(queries, reduced[:, k - 1])[0]
    np.testing.assert_array_equal(np.diff(starts), (reduced <= reduced[:, k - 1, None]).sum(axis=1))
    return np.take_along_axis(reduced, rows.argsort(axis=1), 1)


def log_kernel(kernel, z):
    if kernel in ("gaussian", "exponential"):
        return -z * z / 2 if kernel == "gaussian" else -z
    inside = np.minimum(z, 1)
    heights = {
        "tophat": 1,
        "epanechnikov": 1 - inside**2,
        "linear": 1 - inside,
        "cosine": np.cos(inside * np.pi / 2),
    }
    with np.errstate(divide="ignore"):
        return np.log(np.where(z < 1, heights[kernel], 0))


KINDS = ["normal", "offset", "clusters", "scales", "copies", "grid", "outliers", "sparse"]


def awkward_table(kind, n_rows, n_columns, rng):
    values = rng.standard_normal((n_rows, n_columns))
    if kind == "offset":
        return values + 10.0 ** rng.integers(3, 13)
    if kind == "clusters":
        return values * 1e-4 + rng.standard_normal((3, n_columns))[rng.integers(3, size=n_rows)] * 1e6
    if kind == "scales":
        return values * 10.0 ** rng.integers(-6, 7, size=n_columns)
    if kind == "copies":
        return values[rng.integers(max(1, n_rows // 40), size=n_rows)]
    if kind == "grid":
        return np.round(values)
    if kind == "outliers":
        return values * np.where(rng.random((n_rows, 1)) < 0.02, 10.0 ** rng.integers(3, 25), 1)
    return (values > 1).astype(float) if kind == "sparse" else values


@st.composite
def tables(draw, scales=(1.0, 1.0, 1e-30, 1e-9, 1e9, 1e30), widths=(1, 2, 3, 5, 9, 17, 40)):
    """Rows, and queries of which some equal rows and some lie far off."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = draw(st.sampled_from([1, 2, 7, 63, 64, 65, 200, 700, 1500, 4500, 9000]))
    n_columns, n_queries = (
        draw(st.sampled_from(widths)),
        draw(st.sampled_from([1, 3, 6, 21])),
    )
    values = awkward_table(draw(st.sampled_from(KINDS)), n_rows + n_queries, n_columns, rng)
    values *= draw(st.sampled_from(scales))
    rows, queries = values[:n_rows], values[n_rows:]
    queries[1::4] = rows[rng.integers(n_rows, size=len(queries[1::4]))]
    queries[2::8] *= draw(st.sampled_from([0, 30, 1e6, 1e15]))
    queries[3::8, 0] = draw(st.sampled_from([0, -999, 99_999, 1e12]))
    if np.abs(rows).max() < 1e38 and draw(st.booleans()):
        rows = rows.astype(np.float32)
    return rows, queries
