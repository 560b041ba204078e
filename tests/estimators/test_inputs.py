"""Frames that arrive differently than at fit, extreme weights and global settings, in every estimator."""

import multiprocessing
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import rarekin
from rarekin import DNNClassifier, KNeighborsClassifier, RarekinError, rivals
from rarekin.core import notes

pytestmark = pytest.mark.filterwarnings("error")

N = 90
RNG = np.random.default_rng(0)
Y = (np.arange(N) % 6 == 0).astype(int)
X = (RNG.normal(size=(N, 2)) + np.outer(Y, [2, 0])).round(2) * [1, 5]

TAKE_TABLES = [
    DNNClassifier(),
    rivals.C45Classifier(),
    rivals.MetaCost(n_estimators=2),
    rivals.ResampledClassifier(),
    rivals.ResampledClassifier(DNNClassifier(), "hybrid"),
]
KNN_RIVALS = [
    rivals.KRNNClassifier(),
    rivals.PNNClassifier(),
    rivals.CCWClassifier(),
    rivals.CostSensitiveKNN(),
]
WEIGHTED = [
    *TAKE_TABLES,
    *KNN_RIVALS,
    DNNClassifier(adaptive=True, scale="standard"),
    rivals.CCWClassifier(n_components=2),
    rivals.MetaCost(KNeighborsClassifier(), n_estimators=2),
    KNeighborsClassifier("auto", class_weight="balanced", scoring="f1", max_neighbors=4),
    KNeighborsClassifier("all", weights="distance"),
    rarekin.KNeighborsRegressor("sqrt"),
    rarekin.KernelDensity(bandwidth="scott", adaptive=True),
]
EVERY = [*WEIGHTED, rarekin.NearestNeighbors()]


def answers(model, X):
    method = next(
        name for name in ("predict_proba", "predict", "score_samples", "kneighbors") if hasattr(model, name)
    )
    return getattr(model, method)(X)


def reloaded(model, tmp_path):
    rarekin.save(model, tmp_path / "model")
    return rarekin.load(tmp_path / "model")


@pytest.mark.parametrize("estimator", EVERY, ids=repr)
@pytest.mark.parametrize("names", [[2023, 2024], [0, 1], [("paid", "sum"), ("paid", "max")]], ids=str)
def test_columns_named_by_integers_or_tuples_may_come_in_any_order(estimator, names, tmp_path):
    frame = pd.DataFrame(dict(zip(names, X.T, strict=True)))
    model = clone(estimator).fit(frame, Y)
    for fitted in model, reloaded(model, tmp_path):
        assert_array_equal(answers(fitted, frame.iloc[:, ::-1]), answers(model, X))
    if names[0]:
        with notes.collected() as said:
            answers(model, frame.set_axis([7, 8], axis=1))
        assert "taken by position" in said[0]


TYPED = pd.DataFrame(
    {
        "amount": (X[:, 0] * 400).round() + 3000,
        "wait": pd.to_timedelta(RNG.integers(0, 50, N) + 30 * Y, unit="h"),
        "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.permutation(N) + 40 * Y, unit="D"),
        "code": [f"0{code}" for code in np.where(Y & (RNG.random(N) < 0.7), 9, RNG.integers(1, 4, N))],
        "flag": RNG.random(N) < 0.2 + 0.5 * Y,
    }
)
AS_TEXT = TYPED.assign(amount=TYPED["amount"].map("${:,.2f}".format), opened=TYPED["opened"].astype(str))


@pytest.mark.parametrize("estimator", TAKE_TABLES, ids=repr)
def test_numbers_and_dates_held_as_text_give_the_same_model(estimator, tmp_path):
    typed, from_text = clone(estimator).fit(TYPED, Y), clone(estimator).fit(AS_TEXT, Y)
    expected = typed.predict_proba(TYPED)
    assert np.ptp(expected[:, 1]) > 0.5
    other_types = TYPED.astype({"code": int, "flag": int, "opened": "datetime64[s]"})
    for model in typed, from_text, reloaded(from_text, tmp_path):
        for frame in TYPED, AS_TEXT, other_types, pl.from_pandas(AS_TEXT):
            assert_array_equal(model.predict_proba(frame), expected)


@pytest.mark.parametrize("estimator", TAKE_TABLES, ids=repr)
def test_a_lost_time_zone_is_noted_and_an_empty_column_may_gain_text(estimator):
    zoned = TYPED.assign(opened=TYPED["opened"].dt.tz_localize("Asia/Tokyo"), remark=np.nan)
    model = clone(estimator).fit(zoned, Y)
    assert_array_equal(model.predict_proba(zoned.assign(remark="late")), model.predict_proba(zoned))
    with pytest.warns(rarekin.RarekinWarning, match="'opened'"):
        model.predict(TYPED.assign(remark=np.nan))


@pytest.mark.parametrize("estimator", KNN_RIVALS, ids=repr)
def test_the_knn_rivals_read_frames_of_numbers_by_the_same_rules(estimator, tmp_path):
    typed, text = TYPED[["amount", "flag"]], AS_TEXT[["amount", "flag"]]
    model = reloaded(clone(estimator).fit(text, Y), tmp_path)
    expected = clone(estimator).fit(typed.to_numpy(float), Y).predict_proba(typed.to_numpy(float))
    assert_array_equal(model.predict_proba(typed), expected)
    with pytest.warns(rarekin.RarekinWarning, match="'amount' are far larger"):
        model.predict(typed.assign(amount=typed["amount"] * 100))
    with pytest.raises(RarekinError, match="'amount' has a missing value"):
        model.predict(typed.assign(amount=np.nan))


@pytest.mark.parametrize("estimator", [KNN_RIVALS[0], *EVERY[-3:]], ids=repr)
@pytest.mark.parametrize(
    "frame", [TYPED[["amount", "opened"]], pl.DataFrame({"amount": Y, "opened": ["no"] * N})]
)
def test_estimators_of_numbers_name_the_other_columns(estimator, frame):
    with pytest.raises(RarekinError, match=r"something else: 'opened'\. Put a TableEncoder"):
        clone(estimator).fit(frame, Y)


def test_booleans_and_dates_as_categories_are_spelled_out():
    X = pd.DataFrame({"flag": [True, False] * 4, "day": pd.to_datetime(["2020-01-01", "2020-01-02"] * 4)})
    assert rivals.C45Classifier().fit(X[["flag"]], [0, 1] * 4).export_text().startswith("flag = False: 1")
    tree = rivals.C45Classifier(categorical_features=["day"]).fit(X[["day"]], [0, 1] * 4)
    assert tree.export_text().startswith("day = 2020-01-01: 0")


@pytest.mark.parametrize("estimator", WEIGHTED, ids=repr)
def test_only_the_ratios_of_huge_or_tiny_weights_count(estimator):
    expected = answers(clone(estimator).fit(X, Y), X)
    for size in 5e-324, 1e-200, 0.1, 1e15, 1e200, 1.7e308:
        assert_array_equal(answers(clone(estimator).fit(X, Y, np.full(N, size)), X), expected)
    if not isinstance(estimator, rivals.ResampledClassifier):
        uneven = RNG.uniform(0.5, 1, N)
        expected = answers(clone(estimator).fit(X, Y, uneven), X)
        for size in 2.0**-1000, 2.0**1023:
            assert_array_equal(answers(clone(estimator).fit(X, Y, uneven * size), X), expected)


@pytest.mark.parametrize("estimator", WEIGHTED, ids=repr)
@pytest.mark.parametrize(
    "weights",
    [
        np.full(N, 1e13),
        np.where(Y, 1e-300, 1),
        np.where(Y, 1e-310, 1),
        np.r_[1e300, np.ones(N - 1)],
        10.0 ** RNG.integers(-150, 150, N),
    ],
    ids=["huge counts", "a faint class", "a subnormal class", "one heavy row", "all sizes"],
)
def test_weights_of_any_spread_give_finite_answers(estimator, weights, tmp_path):
    if isinstance(estimator, rivals.ResampledClassifier):
        with notes.collected(), pytest.raises(RarekinError, match=r"whole numbers|limit is"):
            clone(estimator).fit(X, Y, weights)
        return
    with notes.collected():
        model = clone(estimator).fit(X, Y, weights)
        found = answers(model, X)
        assert np.isfinite(found).all()
        assert_array_equal(answers(reloaded(model, tmp_path), X), found)
        if hasattr(model, "predict_proba"):
            assert_allclose(found.sum(axis=1), 1)
            assert model.explain(X[:3])["weight"].is_finite().all()


SETTINGS = [
    {"transform_output": "pandas", "enable_metadata_routing": True},
    {
        "transform_output": "polars",
        "assume_finite": True,
        "working_memory": 1,
        "skip_parameter_validation": True,
    },
]


@pytest.mark.parametrize("estimator", WEIGHTED, ids=repr)
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: settings["transform_output"])
def test_scikit_learns_global_settings_change_nothing(estimator, settings):
    frame, weights = pd.DataFrame(X, columns=["a", "b"]), 1 + np.arange(N) // 50
    expected = answers(clone(estimator).fit(frame, Y, weights), frame)
    with sklearn.config_context(**settings):
        model = clone(estimator).fit(frame, Y, weights)
        assert_array_equal(answers(model, frame), expected)
        assert not hasattr(model, "explain") or len(model.explain(frame[:2]))
        with pytest.raises(ValueError, match="infinit"):
            answers(model, frame.assign(a=np.inf))


@pytest.mark.skipif(sys.platform != "linux", reason="Needs fork")
def test_explain_answers_in_a_forked_process():
    labels = np.where(Y, "fault", "ok")
    models = [clone(model).fit(X, labels) for model in (*TAKE_TABLES, *KNN_RIVALS, KNeighborsClassifier())]
    expected = [model.explain(X).sort("query", maintain_order=True).rows() for model in models]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit([model.explain(X).rows() for model in models] != expected), daemon=True
    )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of forking with threads.
        child.start()
    child.join(120)
    assert child.exitcode == 0
