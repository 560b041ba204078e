import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as reference
from sklearn.cluster import DBSCAN
from sklearn.manifold import Isomap
from sklearn.pipeline import make_pipeline

from rarekin import (
    KNeighborsRegressor,
    KNeighborsTransformer,
    LocalOutlierFactor,
    RarekinError,
    RarekinWarning,
    load,
    save,
)

RNG = np.random.default_rng(0)
ROWS, QUERIES = RNG.standard_t(3, (300, 4)), RNG.standard_t(3, (25, 4))


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_graph_is_scikit_learns_entry_for_entry(mode):
    ours, theirs = (
        kind(mode=mode).fit(ROWS) for kind in (KNeighborsTransformer, reference.KNeighborsTransformer)
    )
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    for X in ROWS, QUERIES:
        found, expected = ours.transform(X), theirs.transform(X)
        assert type(found) is type(expected)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.data, expected.data)


@pytest.mark.filterwarnings("error")
def test_the_graph_feeds_estimators_that_take_precomputed_distances():
    graph = KNeighborsTransformer(n_neighbors=10)
    embedded = make_pipeline(graph, Isomap(n_neighbors=10, metric="precomputed")).fit_transform(ROWS)
    assert_allclose(abs(embedded), abs(Isomap(n_neighbors=10).fit_transform(ROWS)), atol=1e-6)
    clusters = make_pipeline(KNeighborsTransformer(n_neighbors=80), DBSCAN(0.9, metric="precomputed"))
    assert_array_equal(clusters.fit_predict(ROWS), DBSCAN(0.9).fit_predict(ROWS))


def test_a_pipeline_through_the_graph_is_saved(tmp_path):
    pipeline = make_pipeline(KNeighborsTransformer(), KNeighborsRegressor(metric="precomputed"))
    save(pipeline.fit(ROWS, ROWS[:, 0]), tmp_path / "a.rarekin")
    expected = reference.KNeighborsRegressor().fit(ROWS, ROWS[:, 0]).predict(QUERIES)
    assert_allclose(load(tmp_path / "a.rarekin").predict(QUERIES), expected)


@pytest.mark.parametrize("parameters", [{}, {"contamination": 0.1, "p": 1}, {"metric": "canberra"}])
def test_outlier_factors_are_scikit_learns(parameters, tmp_path):
    kinds = LocalOutlierFactor, reference.LocalOutlierFactor
    assert_array_equal(*(kind(**parameters).fit_predict(ROWS) for kind in kinds))
    ours, theirs = (kind(novelty=True, **parameters).fit(ROWS) for kind in kinds)
    save(ours, tmp_path / "a.rarekin")
    for model in ours, load(tmp_path / "a.rarekin"):
        assert_allclose(model.negative_outlier_factor_, theirs.negative_outlier_factor_)
        assert_allclose(model.decision_function(QUERIES), theirs.decision_function(QUERIES))
        assert_array_equal(model.predict(QUERIES), theirs.predict(QUERIES))


def shares_of_k(distances, k):
    kth = np.sort(distances)[:, k - 1, None]
    inside, tied = distances < kth, distances == kth
    return (inside + tied * (k - inside.sum(1, keepdims=True)) / tied.sum(1, keepdims=True)) / k, kth[:, 0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [3, 20, 299])
def test_ties_share_their_places_so_row_order_changes_no_factor(k, form):
    rows, queries = ROWS[:, :3].round(), QUERIES[:, :3].round()
    among, to_queries = cdist(rows, rows), cdist(queries, rows)
    shares, kth = shares_of_k(among + np.diag(np.full(len(rows), np.inf)), k)
    query_shares = shares_of_k(to_queries, k)[0]
    densities, query_densities = (
        1 / ((part * np.maximum(distances, kth)).sum(1) + 1e-10)
        for part, distances in ((shares, among), (query_shares, to_queries))
    )
    model = LocalOutlierFactor(k, novelty=True).fit(form(rows))
    assert_allclose(model.negative_outlier_factor_, -shares @ densities / densities)
    assert_allclose(model.score_samples(form(queries)), -query_shares @ densities / query_densities)


def test_too_few_rows_too_many_duplicates_and_wrong_settings_are_named():
    with pytest.warns(RarekinWarning, match=r"n_neighbors \(20\) is greater"):
        assert LocalOutlierFactor().fit(ROWS[:5]).n_neighbors_ == 4
    with pytest.warns(RarekinWarning, match="Duplicate values"):
        LocalOutlierFactor(3).fit([[0.0]] * 9 + [[1.0]])
    with pytest.raises(RarekinError, match="contamination"):
        LocalOutlierFactor(contamination=0.6).fit(ROWS)
    assert not hasattr(LocalOutlierFactor(), "predict")
    assert not hasattr(LocalOutlierFactor(novelty=True), "fit_predict")
