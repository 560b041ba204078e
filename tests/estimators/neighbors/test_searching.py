import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as reference
from sklearn.metrics.pairwise import nan_euclidean_distances

from rarekin import KNeighborsRegressor, NearestNeighbors, RarekinError, load, save
from rarekin.engine.neighbors import NeighborIndex
from tests.engine.oracles import reduced_distances, tables

RNG = np.random.default_rng(0)
ROWS, QUERIES = RNG.random((200, 4)), RNG.random((15, 4))
SINGULAR = np.diag([1.0, 1.0, 1.0, 0.0])

METRICS = [
    ({}, {"metric": "euclidean"}),
    ({"metric": "l1"}, {"metric": "cityblock"}),
    ({"p": np.inf}, {"metric": "chebyshev"}),
    ({"p": 3}, {"metric": "minkowski", "p": 3}),
    ({"p": 0.5}, {"metric": "minkowski", "p": 0.5}),
    ({"metric_params": {"w": np.arange(1.0, 5)}}, {"metric": "minkowski", "w": np.arange(1.0, 5)}),
    ({"metric": "cosine"}, {"metric": "cosine"}),
    ({"metric": "canberra"}, {"metric": "canberra"}),
    (
        {"metric": "mahalanobis", "metric_params": {"V": 4 * np.eye(4)}},
        {"metric": "mahalanobis", "VI": np.eye(4) / 4},
    ),
    ({"metric": "mahalanobis", "metric_params": {"VI": SINGULAR}}, {"metric": "mahalanobis", "VI": SINGULAR}),
    (
        {"metric": "seuclidean", "metric_params": {"V": [1, 2, 3, 4]}},
        {"metric": "seuclidean", "V": [1, 2, 3, 4]},
    ),
    ({"metric": lambda a, b: abs(a[0] - b[0])}, {"metric": lambda a, b: abs(a[0] - b[0])}),
]


@pytest.mark.parametrize(("parameters", "arguments"), METRICS)
def test_every_kind_of_metric_matches_cdist(parameters, arguments):
    model, distances = NearestNeighbors(**parameters).fit(ROWS), cdist(QUERIES, ROWS, **arguments)
    found, rows = model.kneighbors(QUERIES)
    assert_array_equal(rows, distances.argsort()[:, :5])
    assert_allclose(found, np.sort(distances)[:, :5], atol=1e-14)
    # A radius that `kneighbors` gave includes the row that it came from.
    assert_array_equal(np.stack(model.radius_neighbors(QUERIES, found[:, -1], sort_results=True)[1]), rows)
    assert_array_equal(np.stack(model.radius_neighbors(QUERIES, found[:, -1])[1]), np.sort(rows))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "chebyshev"])
@pytest.mark.parametrize(
    ("rows_as", "queries_as"),
    [(sparse.csr_array, np.asarray), (np.asarray, sparse.coo_matrix), (sparse.csc_matrix, sparse.csr_array)],
)
def test_sparse_rows_give_the_dense_answers(metric, rows_as, queries_as):
    expected = NearestNeighbors(metric=metric).fit(ROWS).kneighbors(QUERIES)
    assert_allclose(
        NearestNeighbors(metric=metric).fit(rows_as(ROWS)).kneighbors(queries_as(QUERIES)), expected
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@settings(max_examples=60)
@given(tables(scales=(1.0, 1.0, 1e-170, 1e-9, 1e30, 1e160)), st.sampled_from([0, 0.3, 0.9, 1]), st.booleans())
def test_sparse_rows_are_as_exact_as_dense_ones(metric, table, share_of_zeros, has_near_copies):
    rng, (rows, queries) = np.random.default_rng(0), table
    rows, queries = (part * (rng.random(part.shape) >= share_of_zeros) for part in (rows[:700], queries))
    if has_near_copies:
        rows = queries[rng.integers(len(queries), size=len(rows))] * rng.normal(1, 1e-10, rows.shape)
    k, stored = min(4, len(rows)), sparse.csr_array(rows)
    dense, model = (NearestNeighbors(n_neighbors=k, metric=metric).fit(each) for each in (rows, stored))
    distances, found = model.kneighbors(sparse.csr_array(queries))
    assert_array_equal((distances, found), dense.kneighbors(queries))
    if metric == "euclidean":
        assert_array_equal(found, reduced_distances(queries, rows, 2).argsort(kind="stable")[:, :k])
    radii = np.where(np.isfinite(distances[:, -1]), distances[:, -1], 0)
    within, expected = (each.radius_neighbors(queries, radii)[1] for each in (model, dense))
    assert list(map(list, within)) == list(map(list, expected))


def test_sparse_rows_may_list_columns_in_any_order_and_twice():
    rows = sparse.csr_array(([1e9, 1, 2, 1e9, 0], [1, 0, 0, 1, 0], [0, 3, 5, 5]), shape=(3, 2))
    model = pickle.loads(pickle.dumps(NearestNeighbors(n_neighbors=3).fit(rows)))
    assert_array_equal(model.kneighbors([[1, 1e9]]), ([[1, 2, 1e9]], [[1, 0, 2]]))
    assert model.radius_neighbors([[5, 5]], 1)[1][0].size == 0
    assert rows.indices.tolist() == [1, 0, 0, 1, 0]


@pytest.mark.parametrize("offset", [0, 1e12])
@pytest.mark.parametrize("arguments", [{}, {"squared": True}])
def test_rows_with_gaps_keep_their_neighbours_at_any_offset(offset, arguments):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((60, 5)) < 0.3, np.nan, rng.integers(1000, size=(60, 5)))
    expected = nan_euclidean_distances(values[:9], values[9:], **arguments)
    model = NearestNeighbors(metric="nan_euclidean", metric_params=arguments).fit(values[9:] + offset)
    assert_allclose(model.kneighbors(values[:9] + offset)[0], np.sort(expected)[:, :5], rtol=1e-14)


@pytest.mark.parametrize("metric", ["haversine", "hamming", "jaccard"])
def test_places_and_booleans_are_searched_by_the_engine_and_saved(metric, tmp_path):
    rows, queries = (part[:, :2] if metric == "haversine" else part > 0.5 for part in (ROWS, QUERIES))
    save(NearestNeighbors(metric=metric).fit(rows), tmp_path / "a.rarekin")
    model = pickle.loads(pickle.dumps(load(tmp_path / "a.rarekin")))
    assert isinstance(model._index, NeighborIndex)
    expected = reference.NearestNeighbors(n_neighbors=30, metric=metric).fit(rows).kneighbors(queries)[0]
    assert_allclose(model.kneighbors(queries, 30)[0], expected)


def test_zero_queries_tie_with_every_row_under_the_cosine():
    queries, weights = QUERIES * (np.arange(15) % 3 > 0)[:, None], np.arange(200) % 4
    model = KNeighborsRegressor(3, metric="cosine").fit(ROWS, ROWS[:, 0], weights)
    assert_array_equal(model.kneighbors(queries)[1][::3], [[1, 2, 3]] * 5)
    assert_allclose(model.predict(queries)[::3], np.average(ROWS[:, 0], weights=weights))
    assert_array_equal(model.predict(queries)[1::3], model.predict(queries[1::3]))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_brute_force_blocks_come_back_in_order(n_jobs, monkeypatch):
    monkeypatch.setattr("rarekin.estimators.distances._BLOCK_PAIRS", 400)
    model, distances = (
        NearestNeighbors(metric="canberra", n_jobs=n_jobs).fit(ROWS),
        cdist(QUERIES, ROWS, "canberra"),
    )
    assert_array_equal(model.kneighbors(QUERIES)[1], distances.argsort()[:, :5])
    assert_array_equal(model.radius_neighbors_graph(QUERIES, 0.8).toarray(), distances <= 0.8)


@pytest.mark.parametrize("queries", [QUERIES, None])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("graph", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graphs_match_scikit_learn(graph, mode, queries):
    ours, theirs = (
        getattr(kind(radius=0.3).fit(ROWS), graph)(queries, mode=mode)
        for kind in (NearestNeighbors, reference.NearestNeighbors)
    )
    assert type(ours) is type(theirs)
    assert_allclose(ours.toarray(), theirs.toarray())


def test_a_precomputed_graph_serves_while_it_lists_enough():
    graphs = reference.KNeighborsTransformer(n_neighbors=5).fit(ROWS)
    model = KNeighborsRegressor(metric="precomputed").fit(graphs.transform(ROWS), ROWS[:, 0])
    expected = KNeighborsRegressor().fit(ROWS, ROWS[:, 0]).predict(QUERIES)
    assert_allclose(model.predict(graphs.transform(QUERIES)), expected)
    with pytest.raises(RarekinError, match="7 neighbors per samples are required"):
        model.set_params(n_neighbors=7).predict(graphs.transform(QUERIES))


def test_a_graph_without_its_diagonal_leaves_one_out():
    model = NearestNeighbors(metric="precomputed").fit(sparse.csr_array([[0, 2, 0], [2, 0, 3], [0, 3, 0]]))
    assert model.kneighbors(n_neighbors=1)[1].tolist() == [[1], [0], [1]]
    with pytest.raises(RarekinError, match="are required"):
        model.kneighbors(n_neighbors=2)


@pytest.mark.parametrize("holder", [reference.KDTree, lambda rows: NearestNeighbors().fit(rows)])
def test_a_tree_or_a_fitted_search_stands_for_its_rows(holder):
    assert_array_equal(NearestNeighbors().fit(holder(ROWS)).kneighbors(ROWS, 1)[1].ravel(), np.arange(200))


def test_too_many_neighbours_are_refused():
    with pytest.raises(RarekinError, match="n_neighbors = 3, n_samples_fit = 3"):
        NearestNeighbors().fit(ROWS[:3]).kneighbors(n_neighbors=3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_queries_must_be_finite(value):
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        NearestNeighbors().fit(ROWS).kneighbors(np.full((1, 4), value))


@pytest.mark.parametrize("rows", [ROWS, ROWS.astype(np.float32), sparse.csr_array(ROWS)])
def test_saved_and_pickled_searches_answer_alike(rows, tmp_path):
    model = NearestNeighbors(metric="manhattan").fit(rows)
    save(model, tmp_path / "a.rarekin")
    for copy in load(tmp_path / "a.rarekin"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.kneighbors(QUERIES), model.kneighbors(QUERIES))
