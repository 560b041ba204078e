"""The sharded estimators against the single-process ones, for any sharding."""

import doctest
import pickle

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import rarekin
from rarekin import RarekinError, RarekinWarning
from rarekin.cluster import (
    ShardedKernelDensity,
    ShardedKNeighborsClassifier,
    ShardedKNeighborsRegressor,
    ShardedNearestNeighbors,
    base,
)
from rarekin.cluster.reductions import NearestVotes, Shard

pytestmark = pytest.mark.usefixtures("in_this_process")


def by_rank(distances):
    return np.arange(distances.shape[1], 0, -1) / (1 + distances)


def cut(values, random):
    """Up to 12 partitions, of which some are likely to be empty."""
    cuts = random.integers(len(values) + 1, size=random.integers(6)).repeat(random.integers(1, 3))
    return da.from_array(values, (tuple(np.diff([0, *sorted(cuts), len(values)])), *values.shape[1:]))


@st.composite
def cases(draw):
    """A generator, rows and queries that are full of ties or have none, and weights of each kind."""
    random = np.random.default_rng(draw(st.integers(0, 1 << 30)))
    n_rows, n_columns = random.integers(12, 300), random.integers(1, 5)
    shape = n_rows + 15, n_columns
    points = random.integers(4, size=shape) * 1.0 if draw(st.booleans()) else random.normal(size=shape)
    weights = {
        "none": None,
        "whole": np.append(random.integers(4, size=n_rows - 8), np.ones(8)),
        "fractional": random.random(n_rows) ** 3,
        "none at first": (np.arange(n_rows) >= n_rows // 3) * 1.0,
    }
    return random, points[:n_rows], points[n_rows - 3 :], weights[draw(st.sampled_from(list(weights)))]


votings = st.fixed_dictionaries(
    {
        "n_neighbors": st.sampled_from([1, 2, 5, 8, "sqrt", "all"]),
        "weights": st.sampled_from(["uniform", "distance", "inverse", by_rank]),
        "metric": st.sampled_from(["euclidean", "euclidean", "canberra"]),
    }
)


def both(single, kind, parameters, X, y, weights, random):
    in_parts = [None if values is None else cut(values, random) for values in (X, y, weights)]
    return single(**parameters).fit(X, y, weights), kind(**parameters).fit(*in_parts)


@settings(max_examples=30)
@given(cases(), st.sampled_from(["euclidean", "manhattan", "cosine", "canberra"]), st.integers(1, 12))
def test_the_same_neighbours(case, metric, k):
    random, X, queries, _ = case
    expected = rarekin.NearestNeighbors(n_neighbors=k, metric=metric).fit(X).kneighbors(queries)
    found = ShardedNearestNeighbors(n_neighbors=k, metric=metric).fit(cut(X, random)).kneighbors(queries)
    assert_array_equal(found, expected)


@settings(max_examples=60)
@given(cases(), votings, st.sampled_from([None, "balanced", {"rare": 7}]))
def test_the_same_votes_when_most_shards_have_no_rare_row(case, voting, class_weight):
    random, X, queries, weights = case
    y = random.choice(["ok", "usual"], len(X))
    y[-2:] = "rare"
    kinds = rarekin.KNeighborsClassifier, ShardedKNeighborsClassifier
    single, shards = both(*kinds, voting | {"class_weight": class_weight}, X, y, weights, random)
    expected = single.predict_proba(queries)
    assert_array_equal(shards.classes_, single.classes_)
    assert shards.n_neighbors_ == single.n_neighbors_
    assert_allclose(shards.predict_proba(queries), expected, atol=1e-12)
    # Votes that aren't whole numbers can be level but for a rounding.
    is_exact = voting["weights"] == "uniform" and class_weight != "balanced" and weights is None
    clear = is_exact | (np.diff(np.sort(expected))[:, -1] > 1e-12)
    assert_array_equal(shards.predict(queries)[clear], single.predict(queries)[clear])
    assert_array_equal(shards.kneighbors(queries, 3), single.kneighbors(queries, 3))


@settings(max_examples=30)
@given(cases(), votings, st.sampled_from([((), False), ((1,), False), ((3,), False), ((3,), True)]))
def test_the_same_means(case, voting, targets):
    (random, X, queries, weights), (shape, normalize) = case, targets
    kinds, y = (rarekin.KNeighborsRegressor, ShardedKNeighborsRegressor), random.random((len(X), *shape))
    single, shards = both(*kinds, voting | {"normalize": normalize}, X, y, weights, random)
    assert_allclose(shards.predict(queries), single.predict(queries), atol=1e-12, strict=True)


@settings(max_examples=30)
@given(
    cases(),
    st.sampled_from(["gaussian", "exponential", "tophat", "epanechnikov"]),
    st.sampled_from([0.3, "scott", "silverman"]),
    st.sampled_from(["euclidean", "manhattan"]),
    st.sampled_from([0, 1e-4]),
)
def test_the_same_densities(case, kernel, bandwidth, metric, rtol):
    random, X, queries, weights = case
    parameters = {"kernel": kernel, "bandwidth": bandwidth, "metric": metric, "rtol": rtol}
    single, shards = both(rarekin.KernelDensity, ShardedKernelDensity, parameters, X, None, weights, random)
    assert shards.bandwidth_ == pytest.approx(single.bandwidth_, rel=1e-12)
    assert_allclose(shards.score_samples(queries), single.score_samples(queries), rtol=1e-9, atol=rtol + 1e-9)


def test_densities_in_single_precision_keep_their_tolerance():
    random = np.random.default_rng(0)
    X, queries = random.normal(size=(4000, 3)), random.normal(size=(40, 3)) * np.geomspace(1, 50, 40)[:, None]
    expected = logsumexp(-cdist(queries, X, "sqeuclidean") / 2, axis=1) - np.log(4000 * (2 * np.pi) ** 1.5)
    model = ShardedKernelDensity().fit(da.from_array(X, (1000, 2)))
    assert_allclose(model.score_samples(queries), expected, rtol=1e-6, atol=1e-4)
    assert model.score(da.from_array(queries, 7)) == pytest.approx(expected.sum(), rel=1e-5)


def test_rows_tied_across_shards_share_the_last_place():
    X = da.from_array(np.array([[0.5], *[[1.0]] * 3, *[[-1.0]] * 1000, [9.0]]), ((2, 0, 2, 1000, 1), 1))
    y = ["near", *["right"] * 3, *["left"] * 1000, "far"]
    model = ShardedKNeighborsClassifier(2).fit(X, y)
    assert model.classes_.tolist() == ["far", "left", "near", "right"]
    assert_allclose(model.predict_proba([[0]]), [[0, 1000 / 2006, 0.5, 3 / 2006]])
    assert model.n_shards_ == 4


def test_a_state_stays_small_however_many_rows_tie():
    single = rarekin.KNeighborsClassifier().fit(np.zeros((5000, 1)), np.arange(5000) % 2)
    votes = NearestVotes(5, "uniform", single._index.metric, 2)
    state = votes.merge([votes.scan(Shard(0, single._index, single._accumulator), np.ones((1, 1)))] * 3)
    assert state.values.tolist() == [[[7500, 7500, 15000]]]


@settings(max_examples=15)
@given(cases(), st.sampled_from([(0, 1), (1e9, 1), (0, 1e-200), (-3e200, 1e200)]))
def test_scaling_is_the_same_to_the_last_bit_for_any_sharding(case, units):
    (random, X, queries, weights), (offset, unit) = case, units
    plain = np.column_stack([X, np.full(len(X), 0.1)])
    X, queries = plain * unit + offset, np.column_stack([queries, np.full(len(queries), 0.1)]) * unit + offset
    y = random.random(len(X))
    one, other = (ShardedKNeighborsRegressor(scale="standard").fit(cut(X, random), y, weights) for _ in "12")
    assert_array_equal([one.mean_, one.scale_], [other.mean_, other.scale_])

    mean = np.average(plain, 0, weights)
    deviation = np.sqrt(np.average((plain - mean) ** 2, 0, weights))
    assert_allclose(one.mean_, mean * unit + offset, rtol=1e-12, atol=1e-12 * unit)
    assert_allclose(one.scale_, [*deviation[:-1] * unit, 1], rtol=1e-6)
    single = rarekin.KNeighborsRegressor().fit((X - one.mean_) / one.scale_, y, weights)
    assert_allclose(other.predict(queries), single.predict((queries - one.mean_) / one.scale_))


def test_a_bandwidth_rule_sees_the_scaled_rows():
    X = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1000, 0]
    model = ShardedKernelDensity(bandwidth="scott", scale="standard").fit(da.from_array(X, 70))
    scaled = (X - X.mean(axis=0)) / [*X.std(axis=0)[:2], 1]
    single = rarekin.KernelDensity(bandwidth="scott").fit(scaled)
    assert_allclose(model.score_samples(X), single.score_samples(scaled))


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    columns = {"a": random.normal(size=90), "b": random.integers(9, size=90), "c": random.random(90) > 0.5}
    return pd.DataFrame(columns | {"label": random.choice(["ok", "fault"], 90)})


def test_frames_with_an_emptied_partition(table, monkeypatch):
    monkeypatch.setattr(base, "_MAX_QUERIES", 7)
    frame = dd.from_pandas(table.assign(row=table.index), npartitions=3)
    frame = frame[(frame.row < 30) | (frame.row >= 60)]
    kept, features = frame.compute(), ["a", "b", "c"]
    single = rarekin.KNeighborsClassifier().fit(kept[features], kept.label)
    model = ShardedKNeighborsClassifier().fit(frame[features], frame.label)
    assert model.feature_names_in_.tolist() == features
    assert_allclose(model.predict_proba(table[features]), single.predict_proba(table[features]))

    labels = model.predict(frame[features])
    assert labels.chunks == ((30, 0, 30),)
    assert_array_equal(labels.compute(), single.predict(kept[features]))
    assert model.score(frame[features], frame.label) == single.score(kept[features], kept.label)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a", "c"]])


def test_arrays_of_unknown_length_and_split_columns():
    X = np.random.default_rng(0).normal(size=(80, 4)).astype(np.float32)
    rows = da.from_array(X, (25, 3))
    rows, X = rows[rows[:, 0] > 0], X[X[:, 0] > 0]
    found = ShardedNearestNeighbors().fit(rows).kneighbors(rows, 2, return_distance=False)
    assert_array_equal(found.compute(), rarekin.NearestNeighbors().fit(X).kneighbors(X, 2, False))


@pytest.mark.parametrize(
    ("model", "method"),
    [(ShardedKNeighborsRegressor(), "predict"), (ShardedKernelDensity(), "score_samples")],
)
def test_a_shard_that_is_moved_or_spilled_leaves_its_index_and_answers_alike(model, method):
    X = np.random.default_rng(0).normal(size=(4000, 8))
    expected = getattr(model.fit(da.from_array(X, (2000, 8)), X[:, 0]), method)(X[:9] / 2)
    pickles = list(map(cloudpickle.dumps, dask.compute(*model._shards)))
    assert sum(map(len, pickles)) < 1.3 * X.nbytes
    model._shards = [dask.delayed(pickle.loads)(pickled) for pickled in pickles]
    assert_array_equal(getattr(model, method)(X[:9] / 2), expected)


def test_saving_is_refused(tmp_path):
    with pytest.raises(RarekinError, match="ShardedNearestNeighbors"):
        rarekin.save(ShardedNearestNeighbors().fit(np.eye(9)), tmp_path / "model.rarekin")


@pytest.mark.parametrize("name", rarekin.cluster.__all__)
def test_the_docstring_example(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(getattr(rarekin.cluster, name))
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def test_no_queries_give_no_answers():
    model = ShardedKNeighborsClassifier(1).fit(np.eye(2), [0, 1])
    assert model.predict_proba(da.zeros((0, 2))).compute().shape == (0, 2)


def test_k_can_change_after_fitting_and_is_capped_by_the_rows():
    X = da.from_array(np.arange(4.0)[:, None], 2)
    with pytest.warns(RarekinWarning, match="only 4 rows"):
        model = ShardedKNeighborsRegressor(9).fit(X, [0, 1, 2, 5])
    assert model.predict([[0]]) == 2
    assert model.set_params(n_neighbors=2).predict([[0]]) == 0.5
    with pytest.raises(RarekinError, match="5 neighbours among 4 rows"):
        model.kneighbors([[0]], 5)
    with pytest.raises(NotFittedError):
        clone(model).predict([[0]])


ROWS, LABELS = da.from_array(np.arange(12.0).reshape(6, 2), 2), np.arange(6) % 2


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, (ROWS, LABELS[:5]), "X has 6 rows, and y has 5"),
        ({}, (ROWS, None), "requires y"),
        ({}, (ROWS[:0], LABELS[:0]), "no rows"),
        ({}, (ROWS[:, 0], LABELS), "2 dimensions"),
        ({}, (da.where(ROWS == 9, np.nan, ROWS), LABELS), "NaN"),
        ({}, (ROWS, LABELS + 0.5), "continuous"),
        ({}, (ROWS, np.c_[LABELS, LABELS]), "1d array"),
        ({}, (ROWS, LABELS, np.zeros(6)), "all zero"),
        (
            {},
            (ROWS, LABELS, [1, 1, 1, -1, 1, 1]),
            "at row 1. Rows are counted within the partition that starts at row 2",
        ),
        ({"n_neighbors": "auto"}, (ROWS, LABELS), "'sqrt', 'all'"),
        ({"metric": "precomputed"}, (ROWS, LABELS), "can't be sharded"),
        ({"scale": "robust"}, (ROWS, LABELS), "scale must be"),
    ],
)
def test_mistakes_are_named(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        ShardedKNeighborsClassifier(**parameters).fit(*arguments)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [5e-324, 0.1, 1e15, 1e200, 1.7e308])
def test_huge_and_tiny_weights_count_as_in_one_process(size):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(40, 2)), np.arange(40) % 5 == 0, np.full(40, size)
    weights[:10], weights[30:] = 0, size / 2
    rows, options = da.from_array(X, (10, 2)), {"class_weight": "balanced"}
    np.testing.assert_allclose(
        ShardedKNeighborsClassifier(**options).fit(rows, y.astype(object), weights).predict_proba(X),
        rarekin.KNeighborsClassifier(**options).fit(X, y, weights).predict_proba(X),
        atol=1e-12,
    )
    np.testing.assert_allclose(
        ShardedKernelDensity(bandwidth="scott").fit(rows, None, weights).score_samples(X),
        rarekin.KernelDensity(bandwidth="scott").fit(X, None, weights).score_samples(X),
    )


def test_columns_named_by_integers_may_come_in_any_order():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=[2023, 2024])
    model, swapped = ShardedNearestNeighbors(n_neighbors=1).fit(dd.from_pandas(frame, 2)), frame.iloc[:, ::-1]
    for queries in swapped, dd.from_pandas(swapped, 2):
        assert np.asarray(model.kneighbors(queries, return_distance=False)).ravel().tolist() == list(
            range(30)
        )
