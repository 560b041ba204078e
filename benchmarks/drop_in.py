"""What changing the import gains on awkward inputs: python -m benchmarks.drop_in [CASE]...

Each case times `fit` and `kneighbors`, and then the classifier's `fit` and `predict`, which also counts ties.
The cases `aloi` and `cover` time `KNeighborsTransformer` and `LocalOutlierFactor` instead.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import neighbors

import rarekin
from benchmarks.measuring import best_seconds, large_table, print_header, print_row, seconds, standardised

N_ROWS, N_COLUMNS, N_QUERIES = 30_000, 48, 500
TABLES = {"aloi": 20_000, "cover": 50_000}


def normal(rng):
    return rng.standard_normal((N_ROWS + N_QUERIES, N_COLUMNS))


def sentinel(rng, value):
    values = normal(rng)
    values[:N_QUERIES, 0] = value
    return values, {}


def zero_queries(rng):
    values = normal(rng)
    values[:N_QUERIES:2] = 0
    return values, {"metric": "cosine"}


def clusters(rng, gap):
    return normal(rng) + gap * rng.integers(3, size=(N_ROWS + N_QUERIES, 1)), {}


def globe(rng):
    latitudes = np.arcsin(rng.uniform(-1, 1, 60_000 + N_QUERIES))
    return np.column_stack([latitudes, rng.uniform(-np.pi, np.pi, len(latitudes))]), {"metric": "haversine"}


def correlated(rng, metric):
    values = normal(rng)[:, :16] @ rng.standard_normal((16, 16))
    arguments = (
        {"V": values.var(axis=0)} if metric == "seuclidean" else {"VI": np.linalg.inv(np.cov(values.T))}
    )
    return values, {"metric": metric, "metric_params": arguments}


def booleans(rng, metric):
    return normal(rng) > 0.5, {"metric": metric}


def documents(rng, metric):
    """About 30 of 20,000 words a row, with Zipf's frequencies."""
    count = N_ROWS + N_QUERIES
    words = (20_000 ** rng.random(30 * count)).astype(np.int32) - 1
    rows = np.arange(count, dtype=np.int32).repeat(30)
    return sparse.csr_matrix((rng.random(len(words)), (rows, words)), (count, 20_000)), {"metric": metric}


CASES = {
    "sentinel-99999": partial(sentinel, value=99_999),
    "sentinel-1e9": partial(sentinel, value=1e9),
    "zero-queries": zero_queries,
    "clusters-1e5": partial(clusters, gap=1e5),
    "clusters-1e9": partial(clusters, gap=1e9),
    "haversine": globe,
    **{metric: partial(correlated, metric=metric) for metric in ("seuclidean", "mahalanobis")},
    **{metric: partial(booleans, metric=metric) for metric in ("hamming", "jaccard")},
    **{
        f"sparse-{metric}": partial(documents, metric=metric)
        for metric in ("euclidean", "cosine", "manhattan")
    },
}


def compare(name, work):
    """`work(library, n_jobs)` is timed for both. scikit-learn gets the better of one job and all."""
    ours = best_seconds(lambda: work(rarekin, None), budget=0.1)
    theirs = min(seconds(partial(work, neighbors, n_jobs)) for n_jobs in (None, -1))
    print_row(name, f"{ours * 1e3:.1f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.1f}")


def compare_searches(case):
    values, settings = CASES[case](np.random.default_rng(0))
    rows, queries = values[N_QUERIES:], values[:N_QUERIES]
    labels = np.arange(rows.shape[0]) % 2

    def search(library, n_jobs):
        library.NearestNeighbors(n_neighbors=10, n_jobs=n_jobs, **settings).fit(rows).kneighbors(queries)

    def predict(library, n_jobs):
        library.KNeighborsClassifier(10, n_jobs=n_jobs, **settings).fit(rows, labels).predict(queries)

    compare(f"{case}, kneighbors", search)
    compare(f"{case}, predict", predict)


def compare_unsupervised(table):
    rows = standardised(large_table(table)[0])[: TABLES[table]]
    compare(f"{table}, graph", lambda library, n: library.KNeighborsTransformer(n_jobs=n).fit_transform(rows))
    compare(f"{table}, LOF", lambda library, n: library.LocalOutlierFactor(n_jobs=n).fit(rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("Case", "rarekin, ms", "scikit-learn, ms", "Ratio")
    for case in sys.argv[1:] or [*CASES, *TABLES]:
        (compare_unsupervised if case in TABLES else compare_searches)(case)
