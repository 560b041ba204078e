import importlib.util

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs

from rarekin import DNNClassifier, RarekinError, datasets, load, read_table, save
from rarekin.engine import thinning
from rarekin.estimators.kde_kernels import KERNELS
from tests.engine.oracles import log_kernel


def plain_space(X, y, queries, kernel="gaussian", adaptive=False, scale="minmax", density_scale="linear"):
    """The rows' and the queries' density coordinates, and their distances, with no logs and no shortcuts."""
    origin, unit = (
        (X.min(axis=0), np.ptp(X, axis=0)) if scale == "minmax" else (X.mean(axis=0), X.std(axis=0))
    )
    X, queries, (n, d) = (X - origin) / unit, (queries - origin) / unit, X.shape
    widths, same = np.full(n, (4 / ((d + 2) * n)) ** (1 / (d + 4))), y[:, None] == y
    if adaptive:
        pilot = np.log((np.exp(log_kernel(kernel, cdist(X, X) / widths)) * same).sum(axis=1))
        widths = widths * np.exp((same @ pilot / same.sum(axis=1) - pilot) / 2)
    own, asked = (
        np.exp(log_kernel(kernel, cdist(points, X) / widths)) / widths**d for points in (X, queries)
    )
    members, counted = np.eye(y.max() + 1)[y], 1 - np.diag(same.sum(axis=1) > 1)
    own, asked = (own * counted) @ members / (counted @ members), asked @ members / members.sum(axis=0)
    if density_scale == "log":
        own, asked = np.log(own), np.log(asked)
    distances = cdist(queries, X)
    for query, twins in enumerate(distances == 0):
        asked[query] = own[twins].mean(axis=0) if twins.any() else asked[query]
    ranges = np.where(np.ptp(own, axis=0) > 0, np.ptp(own, axis=0), own.max(axis=0) + (own.max(axis=0) == 0))
    return own / ranges, asked / ranges, distances / distances.max(axis=1, keepdims=True)


def walk(mapped, positive):
    """The rows met, in order, before the first negative that follows a positive."""
    met = []
    for row in np.argsort(mapped, kind="stable"):
        if not positive[row] and positive[met].any():
            break
        met.append(row)
    return met


def plain_probabilities(X, y, queries, **options):
    own, asked, distances = plain_space(X, y, queries, **options)
    mapped, n = cdist(asked, own, "sqeuclidean") + distances**2, len(X)
    walks = [[y[walk(row, y == label)] == label for label in np.unique(y)] for row in mapped]
    shares = np.array([[(met.sum() + 1 / n) / (len(met) + 2 / n) for met in row] for row in walks])
    return (
        np.column_stack([1 - shares[:, 1], shares[:, 1]])
        if y.max() == 1
        else shares / shares.sum(axis=1)[:, None]
    )


def blobs(sizes, seed=0):
    X, y = make_blobs(sizes, n_features=3, cluster_std=4, random_state=seed)
    return X, y, np.random.default_rng(seed).normal(X.mean(axis=0), 6, (25, 3))


OPTIONS = [
    *({"kernel": kernel} for kernel in KERNELS),
    {"adaptive": True},
    {"adaptive": True, "kernel": "epanechnikov"},
    {"scale": "standard", "density_scale": "log"},
]


@settings(max_examples=60)
@given(
    st.sampled_from([[70, 9], [150, 2], [40, 1], [40, 20, 5]]), st.integers(0, 999), st.sampled_from(OPTIONS)
)
def test_it_equals_a_sorted_walk(sizes, seed, options):
    X, y, queries = blobs(sizes, seed)
    queries[:3] = X[:3]
    found = DNNClassifier(rtol=0, **options).fit(X, y).predict_proba(queries)
    assert_allclose(found, plain_probabilities(X, y, queries, **options), atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"adaptive": True, "scale": "standard"}, {"merge_classes": True}])
def test_weights_are_repeats_and_order_changes_no_digit(options):
    X, y, queries = blobs([700, 60, 30])
    X, rng = X.round(), np.random.default_rng(0)
    repeats = rng.integers(3, size=len(X))
    written = rng.permutation(np.repeat(np.arange(len(X)), repeats))
    assert_array_equal(
        DNNClassifier(**options).fit(X, y, repeats).predict_proba(queries.round()),
        DNNClassifier(**options, n_jobs=1).fit(X[written], y[written]).predict_proba(queries.round()),
    )


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(thinning, "_SMALL_TABLE", 1000)
    monkeypatch.setattr(thinning, "_FIRST_SIZE", 256)


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("options", [{}, {"kernel": "epanechnikov"}, *OPTIONS[-3::2], {"kernel": "tophat"}])
def test_thinned_densities_are_near_the_exact_ones_and_no_tolerance_thins_nothing(options):
    X, y, queries = blobs([1500, 40])
    own = plain_space(X, y, queries[:1], **options)[0][:, ::-1]
    errors = [
        (DNNClassifier(rtol=rtol, **options).fit(X, y).mapping(queries[0]).rows[:, :2] - own)
        .std(axis=0)
        .max()
        for rtol in (1e-4, 0)
    ]
    assert errors[0] < 0.012
    assert errors[1] < 1e-12
    assert options or errors[0] > 1e-4  # The default kernel is wide enough to be thinned.


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("options", [{}, {"adaptive": True, "merge_classes": True}])
def test_a_thinned_model_ignores_row_order_and_is_saved_whole(options, tmp_path, monkeypatch):
    X, y, queries = blobs([1500, 1100, 30])
    model, order = DNNClassifier(**options).fit(X, y), np.random.default_rng(0).permutation(len(y))
    shuffled = DNNClassifier(**options, n_jobs=1).fit(X[order], y[order])
    save(model, tmp_path / "a.rarekin")
    monkeypatch.undo()
    for other in shuffled, load(tmp_path / "a.rarekin"):
        assert_array_equal(other.predict_proba(queries), model.predict_proba(queries))
        assert_array_equal(other.mapping(queries[0]).query, model.mapping(queries[0]).query)


def test_a_large_table_is_thinned_and_still_gets_the_exact_rules_classes():
    X, y = make_blobs([20_000, 200], n_features=3, centers=[[0, 0, 0], [2, 2, 2]], random_state=0)
    queries = np.random.default_rng(0).normal(1, 1, (500, 3))
    thinned, whole = (DNNClassifier(rtol=rtol).fit(X, y) for rtol in (1e-4, 9e-5))
    assert 1e-4 < np.abs(thinned.mapping(X[0]).rows - whole.mapping(X[0]).rows).max() < 0.01
    assert np.mean(thinned.predict(queries) == whole.predict(queries)) > 0.98


def test_the_iris_example():
    iris, rows = load_iris(), [*range(10), *range(50, 60)]
    model = DNNClassifier().fit(iris.data[rows], iris.target_names[iris.target[rows]])
    assert model.predict([[5.5, 4.2, 1.4, 0.2]]).tolist() == ["setosa"]


def test_one_rare_row_flags_only_what_is_beside_it():
    X = np.vstack([np.random.default_rng(0).standard_normal((300, 2)), [[5, 5]]])
    model = DNNClassifier().fit(X, ["ok"] * 300 + ["fault"])
    assert model.pos_label_ == "fault"
    assert (
        model.predict([[5.1, 4.9], [5, 5], [0, 0], [-5, -5], [-500, 0]]).tolist()
        == ["fault"] * 2 + ["ok"] * 3
    )


@pytest.mark.parametrize("labels", [("fault", "ok"), ("rare", "ok")])
def test_one_half_goes_to_the_negative_class(labels):
    model = DNNClassifier(pos_label=labels[0]).fit([[1.0], [1.0]], list(labels))
    assert_allclose(model.predict_proba([[1.0], [7.0]]), 0.5)
    assert model.predict([[1.0], [7.0]]).tolist() == ["ok", "ok"]


def test_the_mapping_is_the_space_that_is_walked():
    X, y, queries = blobs([70, 9])
    own, asked, distances = plain_space(X, y, queries[:1])
    mapping = DNNClassifier().fit(X, y).mapping(queries[0])
    assert_allclose(mapping.rows, np.column_stack([own[:, ::-1], distances[0]]))
    assert_allclose(mapping.query, [*asked[0, ::-1], 0])
    assert mapping.neighbourhood.tolist() == walk(((mapping.rows - mapping.query) ** 2).sum(axis=1), y == 1)


@pytest.mark.parametrize(("sizes", "merge"), [([70, 9], False), ([40, 20, 5], False), ([40, 20, 9, 5], True)])
def test_a_classs_rows_share_its_probability(sizes, merge):
    X, y, queries = blobs(sizes)
    model = DNNClassifier(merge_classes=merge).fit(X, y)
    told, sums = model.explain(queries, n=None), np.zeros((len(queries), len(sizes)))
    np.add.at(sums, (told["query"].to_numpy(), y[told["row"]]), told["weight"].to_numpy())
    # A class with no row in the neighbourhood has only the smoothing.
    assert_allclose(sums, model.predict_proba(queries), atol=1 / sum(sizes[-2:]))
    assert_allclose(sums[sums > 0], model.predict_proba(queries)[sums > 0])
    assert model.explain(queries, n=2).group_by("query", "label").len()["len"].max() == 2


def test_classes_that_lie_together_are_merged_and_their_shares_multiply():
    X, y = make_blobs([30, 20, 40], centers=[[0, 0], [1, 0], [9, 9]], random_state=0)
    model, queries = DNNClassifier(merge_classes=True).fit(X, np.array(["a", "b", "far"])[y]), X + 0.1
    assert model.hierarchy_ == ("far", ("a", "b"))
    near, far = DNNClassifier().fit(X, y == 2).predict_proba(queries).T
    within = DNNClassifier().fit(X[y < 2], y[y < 2]).predict_proba(queries)
    assert_allclose(model.predict_proba(queries), np.column_stack([near[:, None] * within, far]))


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame, pa.table])
def test_text_and_gaps(frame):
    table = frame({"size": [1, 2, None, 8, 9], "colour": ["red", "red", "red", "blue", None]})
    model = DNNClassifier().fit(table, [0, 0, 0, 1, 1])
    queries = frame({"size": [8.0, 1.0, 1.5], "colour": ["blue", "red", "green"]})
    assert model.predict(queries)[:2].tolist() == [1, 0]
    assert np.isfinite(model.predict_proba(queries)).all()
    assert model.mapping(queries[:1]).rows.shape == (5, 3)


@pytest.mark.parametrize(
    "options", [{}, {"adaptive": True, "merge_classes": True, "kernel": "tophat", "density_scale": "log"}]
)
def test_a_saved_model_answers_and_explains_alike(options, tmp_path):
    X, y, queries = blobs([40, 20, 9, 5])
    model = DNNClassifier(**options).fit(X, y, np.arange(len(X)) % 4)
    save(model, tmp_path / "a.rarekin")
    loaded = load(tmp_path / "a.rarekin")
    assert_array_equal(loaded.predict_proba(queries), model.predict_proba(queries))
    assert loaded.explain(queries).equals(model.explain(queries))
    assert loaded.hierarchy_ == model.hierarchy_


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({}, [1, 1], "only one class"),
        ({"pos_label": "Bad"}, ["bad", "ok"], "Did you mean 'bad'"),
        ({"scale": "z"}, [0, 1], "scale"),
    ],
)
def test_mistakes_are_named(parameters, y, message):
    with pytest.raises(RarekinError, match=message):
        DNNClassifier(**parameters).fit([[0], [1]], y)


def test_queries_too_far_to_measure_still_get_an_answer():
    X, y, _ = blobs([70, 9])
    assert np.isfinite(DNNClassifier().fit(X * 1e-30, y).predict_proba(np.full((1, 3), 1e300))).all()


def test_copies_of_the_positives_are_flagged(testdata):
    table = read_table(testdata / "data/mixed/attrition.csv")
    model, copies = (
        DNNClassifier().fit(table.drop("class"), table["class"]),
        table.filter(pl.col("class") == "positive"),
    )
    assert model.predict(copies.drop("class")).tolist() == ["positive"] * 237


@pytest.mark.parametrize("name", [name for name in datasets.names() if name != "credit_data"])
def test_it_matches_the_reference_rule_on_real_sets(name, testdata):
    spec = importlib.util.spec_from_file_location("reference", testdata / "prototypes/dnn.py")
    spec.loader.exec_module(reference := importlib.util.module_from_spec(spec))
    table = read_table(datasets.path(name))
    X, y = table.drop("class").to_numpy().astype(float), (table["class"] == "positive").to_numpy().astype(int)
    held = np.arange(len(y)) % 5 == 0
    shares, calls = reference.dnn(X[~held], y[~held], X[held])
    model = DNNClassifier(rtol=0, pos_label=1).fit(X[~held], y[~held])
    assert_allclose(model.predict_proba(X[held])[:, 1], shares, atol=1e-12)
    assert_array_equal(model.predict(X[held]), calls)
