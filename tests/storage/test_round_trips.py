import datetime as dt
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from scipy.sparse import issparse
from sklearn.base import clone

import rarekin
from rarekin import (
    KernelDensity,
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    load,
    rivals,
    save,
)
from rarekin.core.registry import ESTIMATORS, estimator_class
from tests.storage.keeping import invented_log

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
RARE = X[:, 0] + RANDOM.normal(size=60) / 2 > 0.8
QUERIES = RANDOM.normal(size=(15, 3))


@pytest.fixture
def reloaded(tmp_path):
    def run(model):
        save(model, tmp_path / "m.rarekin")
        return load(tmp_path / "m.rarekin")

    return run


def assert_same_answers(one, other, queries=QUERIES):
    names = ("predict", "predict_proba", "decision_function", "transform", "score_samples", "kneighbors")
    methods = [name for name in names if hasattr(one, name)]
    assert methods
    for name in methods:
        answers = (getattr(model, name)(queries) for model in (one, other))
        np.testing.assert_array_equal(*(each.toarray() if issparse(each) else each for each in answers))


def test_every_public_estimator_is_on_the_list():
    public = [getattr(module, name) for module in (rarekin, rivals) for name in module.__all__]
    names = {kind.__name__ for kind in public if hasattr(kind, "fit") and not hasattr(kind, "fit_resample")}
    assert names <= set(ESTIMATORS)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "HistoryEncoder"])
def test_each_estimator_comes_back_whole_and_can_be_saved_and_fitted_again(name, reloaded):
    model = estimator_class(name)().fit(X, RARE.astype(int))
    copy = reloaded(reloaded(model))
    assert repr(copy) == repr(model)
    assert {key for key in vars(model) if key.endswith("_") and not key.startswith("_")} <= set(dir(copy))
    assert_same_answers(model, copy)
    assert_same_answers(model, clone(copy).fit(X, RARE.astype(int)))


@pytest.mark.parametrize(
    "labels",
    [RARE, RARE * 1.0, RARE.astype(np.int8), np.where(RARE, "né", "ok"), pd.Series(np.where(RARE, "a", "b"))],
    ids=["bool", "float", "int8", "text", "pandas"],
)
def test_labels_keep_their_type(labels, reloaded):
    model = KNeighborsClassifier().fit(X, labels)
    assert reloaded(model).predict(QUERIES).dtype == model.predict(QUERIES).dtype
    assert_same_answers(model, reloaded(model))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KNeighborsClassifier("auto", class_weight={0: 1, 1: 4.0}, weights="distance"), RARE * 1),
        (KNeighborsClassifier(np.int64(3), p=np.inf), np.column_stack([RARE, X[:, 1] > 0]) * 1),
        (KNeighborsRegressor(metric="cosine", normalize=True), np.abs(X)),
        (NearestNeighbors(metric="mahalanobis", metric_params={"VI": np.eye(3)}), None),
        (KernelDensity(bandwidth="scott", adaptive=True), None),
        (rivals.MetaCost(KNeighborsClassifier(3), random_state=np.random.RandomState(0)), RARE),
    ],
    ids=lambda value: type(value).__name__,
)
def test_settings_of_every_kind_survive(model, y, reloaded):
    assert_same_answers(model.fit(X, y), reloaded(model))


def test_a_pipeline_loses_only_its_resampling(reloaded):
    pipeline = make_pipeline(rarekin.TableEncoder(), rivals.WekaSMOTE(), KNeighborsClassifier()).fit(X, RARE)
    copy = reloaded(pipeline)
    assert list(copy.named_steps) == ["tableencoder", "kneighborsclassifier"]
    assert_same_answers(copy, pipeline)


def test_a_saved_model_holds_nothing_that_an_upgrade_could_break(reloaded, tmp_path, monkeypatch):
    x, y = np.array([0, 1, 2, 3, 4, 5, 6, 7, 20, 22.0])[:, None], [0] * 8 + [1, 1]
    save(KNeighborsClassifier(3).fit(x, y), tmp_path / "old.rarekin")
    with zipfile.ZipFile(tmp_path / "old.rarekin") as archive:
        manifest = json.dumps(json.loads(archive.read("manifest.json")))
    assert not [name for name in ("sklearn", "numpy", "numba", "polars") if name in manifest]
    monkeypatch.setattr("sklearn.base.__version__", "99.0")
    assert load(tmp_path / "old.rarekin").predict_proba([[21.0]])[0, 1] == pytest.approx(2 / 3)


@pytest.mark.parametrize("delay", [dt.timedelta(hours=6), pd.Timedelta(hours=6), np.timedelta64(6, "h")])
def test_a_span_of_time_is_saved_as_a_parameter(delay, reloaded):
    log = invented_log(60, 1)
    encoder = rarekin.HistoryEncoder("time", "machine", delay).fit(log["time", "machine"], log["label"])
    assert reloaded(encoder).label_delay == dt.timedelta(hours=6)
