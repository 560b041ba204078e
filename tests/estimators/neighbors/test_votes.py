"""Votes and means against a plain loop over float64 distances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as reference
from sklearn.metrics import average_precision_score, f1_score, mean_absolute_error, r2_score, roc_auc_score

from rarekin import KNeighborsClassifier, KNeighborsRegressor, RarekinError

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")


def softly(distances):
    return np.exp(-distances)


def plain_votes(distances, repeats, k, weights):
    """One query's vote for each row."""
    votes, left = np.zeros(len(distances)), k
    for distance in np.unique(distances[repeats > 0]):
        tied = (distances == distance) * repeats
        votes += tied * min(1, left / tied.sum())
        left -= tied.sum()
        if left <= 0:
            break
    if weights == "distance":
        exact = votes * (distances == 0)
        return exact if exact.any() else votes / np.where(votes > 0, distances, 1)
    return votes * {"uniform": 1, "inverse": 1 / (distances + 0.001), softly: softly(distances)}[weights]


@st.composite
def polls(draw):
    """Few distinct values, so that ties and copies abound."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_values = draw(st.sampled_from([4, 12, 90, 300])), draw(st.sampled_from([2, 4, 30]))
    rows, queries = (rng.integers(n_values, size=(count, 2)) / 4 for count in (n_rows, 9))
    repeats = draw(st.sampled_from([np.ones(n_rows), rng.integers(4, size=n_rows) * 1.0]))
    repeats[:3] = np.maximum(repeats[:3], 1)
    k = draw(st.sampled_from([1, 2, 3, 7, 40, "sqrt", "all"]))
    weights = draw(st.sampled_from(["uniform", "distance", "inverse", softly]))
    return rng, rows, None if draw(st.booleans()) else queries, repeats, k, weights


def plain_shares(rows, queries, repeats, k, weights):
    k = {"all": np.inf, "sqrt": round(repeats.sum() ** 0.5)}.get(k, k)
    own = np.eye(len(rows)) if queries is None else np.zeros((len(queries), len(rows)))
    distances = cdist(rows if queries is None else queries, rows, "cityblock")
    votes = [
        plain_votes(d, np.maximum(repeats - out, 0), k, weights)
        for d, out in zip(distances, own, strict=True)
    ]
    return votes / np.sum(votes, axis=1, keepdims=True)


def by_route(route, rows, queries):
    if route == "precomputed":
        given = cdist(rows, rows, "cityblock"), None if queries is None else cdist(queries, rows, "cityblock")
        return "precomputed", *given
    return "manhattan", sparse.csr_array(rows) if route == "sparse" else rows, queries


@settings(max_examples=150)
@given(polls(), st.sampled_from(["engine", "engine", "sparse", "precomputed"]))
def test_probabilities_and_means(poll, route):
    rng, rows, queries, repeats, k, weights = poll
    labels, targets = rng.permutation(len(rows)) % 3, rng.standard_normal((len(rows), 2))
    shares = plain_shares(rows, queries, repeats, k, weights)
    metric, rows, queries = by_route(route, rows, queries)
    classifier = KNeighborsClassifier(k, weights=weights, metric=metric).fit(rows, labels, repeats)
    assert_allclose(classifier.predict_proba(queries), shares @ np.eye(3)[labels], atol=1e-11)
    regressor = KNeighborsRegressor(k, weights=weights, metric=metric).fit(rows, targets, repeats)
    assert_allclose(regressor.predict(queries), shares @ targets, atol=1e-11)


def test_a_row_of_no_weight_hears_all_the_others():
    model = KNeighborsRegressor("all", weights=np.ones_like).fit(
        [[0], [1], [2], [3]], [9, 1, 2, 6], [0, 1, 1, 1]
    )
    assert_allclose(model.predict(None), [3, 4, 3.5, 1.5])


@settings(max_examples=40)
@given(polls())
def test_explanations_hold_every_vote(poll):
    rng, rows, queries, repeats, k, weights = poll
    queries, labels = rows[:5] if queries is None else queries, rng.permutation(len(rows)) % 2
    votes = plain_shares(rows, queries, repeats, k, weights) * np.where(labels, 3, 1)
    model = KNeighborsClassifier(k, weights=weights, p=1, class_weight={1: 3}).fit(rows, labels, repeats)
    told, found = model.explain(queries, n=None), np.zeros(votes.shape)
    found[told["query"], told["row"]] = told["weight"]
    assert_allclose(found, votes / votes.sum(axis=1, keepdims=True), atol=1e-12)
    assert_array_equal(told["label"], labels[told["row"]])


def test_explanations_keep_the_nearest_of_equal_votes():
    model = KNeighborsClassifier(4).fit([[9], [5], [1], [2]], ["a", "a", "a", "b"])
    assert model.explain([[0]], n=1).rows() == [(0, 2, "a", 0.25), (0, 3, "b", 0.25)]


def test_fractional_weights_are_rescaled_to_mean_one():
    model = KNeighborsClassifier(2).fit([[0], [1], [2], [9]], [1, 0, 0, 0], [0.05, 0.1, 0.15, 0.1])
    assert_allclose(model.predict_proba([[0]]), [[0.75, 0.25]])


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 3))
    return X, X[:, :2] + rng.standard_normal((150, 2)), rng.standard_normal((20, 3))


@pytest.mark.parametrize(
    "weights", ["distance", lambda d: 1.01 - d / d[:, -1:], lambda d: d * 0 + [3, 2, 1, 1, 1]]
)
def test_several_outputs_match_scikit_learn(table, weights):
    X, targets, queries = table
    ours, theirs = (
        kind(weights=weights).fit(X, np.where(targets > 0.5, "high", "low"))
        for kind in (KNeighborsClassifier, reference.KNeighborsClassifier)
    )
    assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    assert_allclose(ours.predict_proba(None), theirs.predict_proba(None))


def test_balanced_votes_are_divided_by_class_size():
    model = KNeighborsClassifier("all", class_weight="balanced").fit([[0], [1], [2], [9]], [0, 0, 0, 1])
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]


def test_distributions_are_normalised():
    model = KNeighborsRegressor(2, normalize=True).fit([[0], [1], [8], [9]], [[1, 1], [0, 2], [0, 0], [0, 0]])
    assert model.predict([[0], [9]]).tolist() == [[0.25, 0.75], [0, 0]]


@pytest.mark.parametrize("rare", ["fraud", "suspect"])
@pytest.mark.parametrize(
    ("scoring", "score"),
    [
        (None, lambda truth, chance, called: np.mean(truth == called)),
        ("f1", lambda truth, chance, called: f1_score(truth, called)),
        ("roc_auc", lambda truth, chance, called: roc_auc_score(truth, chance)),
        ("average_precision", lambda truth, chance, called: average_precision_score(truth, chance)),
    ],
)
def test_the_curve_is_leave_one_out_with_the_rare_class_positive(table, scoring, score, rare):
    X, truth = table[0], table[1][:, 0] > 1
    labels = np.where(truth, rare, "ok")
    model = KNeighborsClassifier("auto", max_neighbors=8, scoring=scoring).fit(X, labels)
    peers = [reference.KNeighborsClassifier(k).fit(X, labels) for k in range(1, 9)]
    curve = [
        score(truth, peer.predict_proba(None)[:, int(rare > "ok")], peer.predict(None) == rare)
        for peer in peers
    ]
    assert_allclose(model.k_scores_, curve)
    assert model.n_neighbors_ == np.argmax(curve) + 1
    assert model.classes_.tolist() == sorted([rare, "ok"])


@pytest.mark.parametrize(
    ("scoring", "score"),
    [(None, r2_score), ("neg_mean_absolute_error", lambda *pair: -mean_absolute_error(*pair))],
)
def test_the_regressors_curve(table, scoring, score):
    X, targets, _ = table
    model = KNeighborsRegressor("auto", weights="distance", max_neighbors=8, scoring=scoring).fit(X, targets)
    peers = [reference.KNeighborsRegressor(k, weights="distance").fit(X, targets) for k in range(1, 9)]
    assert_allclose(model.k_scores_, [score(targets, peer.predict(None)) for peer in peers])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors must be a whole number"),
        ({"n_neighbors": "best"}, "'sqrt', 'all', 'auto'"),
        ({"weights": "far"}, "'inverse'"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"metric": "mahalanobis"}, "needs 'VI'"),
        ({"p": 0}, "p must be"),
        ({"class_weight": {"yes": 2}}, "names 'yes'"),
        ({"class_weight": {0: 0, 1: 0}}, "zero weight"),
    ],
)
def test_mistakes_are_named(table, parameters, message):
    with pytest.raises(RarekinError, match=message):
        KNeighborsClassifier(**parameters).fit(table[0], np.arange(150) % 2).predict(table[2])
