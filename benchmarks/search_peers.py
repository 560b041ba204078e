"""The exact searches that rarekin is held against, each with the settings worth trying."""

import os
from functools import partial

import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from sklearnex.neighbors import NearestNeighbors as IntelNeighbors
from threadpoolctl import ThreadpoolController, threadpool_info

# faiss brings an old OpenBLAS, which takes recent CPUs for ones without AVX. It gets NumPy's kernels instead.
for _library in threadpool_info():
    if _library["internal_api"] == "openblas":
        os.environ.setdefault("OPENBLAS_CORETYPE", _library["architecture"])

import faiss  # noqa: E402

THREADS = sorted({1, os.cpu_count()})
_POOLS = ThreadpoolController()

# Each of these builds an index and returns the function that searches it.


def _like_scikit_learn(kind, rows, k, metric, threads, **settings):
    return kind(n_neighbors=k, metric=metric, n_jobs=threads, **settings).fit(rows).kneighbors


def _faiss(rows, k, metric, threads, by_matrix_products):
    def prepared(vectors):
        vectors = np.array(vectors, np.float32, copy=True if metric == "cosine" else None)
        if metric == "cosine":
            faiss.normalize_L2(vectors)
        return vectors

    kinds = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1, "cosine": faiss.METRIC_INNER_PRODUCT}
    faiss.omp_set_num_threads(threads)
    faiss.cvar.distance_compute_blas_threshold = 1 if by_matrix_products else 2**31 - 1
    index = faiss.IndexFlat(rows.shape[1], kinds[metric])
    index.add(prepared(rows))
    return lambda queries: index.search(prepared(queries), k)


def _for_trees(vectors, metric):
    """Unit vectors have the cosine's order of neighbours, which lets a k-d tree take part."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if metric == "cosine" else vectors


def _pykdtree(rows, k, metric, threads, **settings):
    tree = KDTree(_for_trees(rows, metric), **settings)
    return lambda queries: tree.query(_for_trees(queries, metric), k)


def _scipy(rows, k, metric, threads, **settings):
    tree = cKDTree(_for_trees(rows, metric), balanced_tree=False, **settings)
    p = 1 if metric == "manhattan" else 2
    return lambda queries: tree.query(_for_trees(queries, metric), k, p=p, workers=threads)


def settings_of_peers(metric, n_columns):
    """For each peer, its ways of building an index from (rows, k, metric, threads)."""
    algorithms = ["brute"] if metric == "cosine" else ["brute", "kd_tree"]
    return {
        "scikit-learn": [
            partial(_like_scikit_learn, NearestNeighbors, algorithm=name) for name in algorithms
        ],
        "intelex": [partial(_like_scikit_learn, IntelNeighbors, algorithm=name) for name in algorithms],
        "faiss": [partial(_faiss, by_matrix_products=choice) for choice in (True, False)],
        "pykdtree": [
            partial(_pykdtree, leafsize=size)
            for size in (16, 32, 64)
            if metric != "manhattan" and n_columns < 128
        ],
        "SciPy": [
            partial(_scipy, leafsize=size, compact_nodes=compact)
            for size in (16, 48)
            for compact in (False, True)
        ],
    }


def limited_to(threads):
    return _POOLS.limit(limits=threads)
