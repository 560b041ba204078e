import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import rarekin
from rarekin import RarekinError, cluster, datasets, rivals

pytestmark = [pytest.mark.usefixtures("in_this_process"), pytest.mark.filterwarnings("error::FutureWarning")]

X = np.random.default_rng(0).normal(size=(120, 4))
Y = np.where(X[:, 0] + X[:, 1] > 1, "fault", "ok")
QUERIES = da.from_array(X[::3] + 0.1, ((0, 25, 0, 1, 14), (3, 1)))


@pytest.mark.parametrize(
    ("estimator", "y", "method"),
    [
        (rarekin.RareClassifier(), Y, "predict_proba"),
        (rarekin.DNNClassifier(), Y, "predict"),
        (rarekin.KNeighborsClassifier(), np.c_[Y, Y[::-1]], "predict_proba"),
        (rarekin.KNeighborsRegressor(), X[:, :2], "predict"),
        (rarekin.NearestNeighbors(), None, "kneighbors"),
        (rarekin.KernelDensity(adaptive=True), None, "score_samples"),
        (rarekin.TableEncoder(), None, "transform"),
        (rivals.KRNNClassifier(), Y, "predict_proba"),
        (rivals.PNNClassifier(), Y, "predict_proba"),
        (rivals.CCWClassifier(), Y, "predict_proba"),
        (rivals.CostSensitiveKNN(), Y, "predict_proba"),
        (rivals.C45Classifier(), Y, "predict_proba"),
        (rivals.MetaCost(rivals.C45Classifier()), Y, "predict"),
        (LogisticRegression(), Y, "predict"),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_every_estimator_gives_its_own_answers(estimator, y, method):
    expected = getattr(estimator.fit(X, y), method)(QUERIES.compute())
    found = cluster.predict(estimator, QUERIES, method)
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for lazy, answers in pairs:
        assert (lazy.shape, lazy.dtype, lazy.chunks[0]) == (answers.shape, answers.dtype, QUERIES.chunks[0])
        assert_array_equal(lazy.compute(), answers)


@pytest.fixture(scope="module")
def credit():
    table = pd.read_csv(datasets.path("credit_data")).sample(300, random_state=0).sort_index()
    model = make_pipeline(rarekin.TableEncoder(), rarekin.KNeighborsClassifier())
    return table, model.fit(table.drop(columns="class"), table["class"])


def test_a_frame_keeps_its_index_and_the_columns_asked_for(credit):
    table, model = credit
    frame = dd.from_pandas(table[table.columns[::-1]].assign(row=table.index), npartitions=4)
    table = table[table.index > 2000]
    found = cluster.predict(model, frame[frame.row > 2000], "predict_proba", keep=["Age"])
    names = [f"p_{label}" for label in model.classes_]
    expected = pd.DataFrame(model.predict_proba(table.drop(columns="class")), table.index, names)
    assert list(found.columns) == ["Age", *names]
    assert_frame_equal(found.compute(), table[["Age"]].join(expected))


def test_a_kept_column_is_told_from_the_answers(credit):
    table, model = credit
    found = cluster.predict(model, dd.from_pandas(table.assign(prediction=1), 2), keep="prediction").compute()
    assert list(found.columns) == ["prediction (input)", "prediction"]
    assert_array_equal(found.prediction, model.predict(table.drop(columns="class")))


@pytest.mark.parametrize(
    ("estimator", "method", "names"),
    [
        (rarekin.NearestNeighbors(n_neighbors=2), "kneighbors", "distance_1 distance_2 row_1 row_2"),
        (rarekin.KNeighborsRegressor(), "predict", "prediction_1 prediction_2"),
        (rarekin.KernelDensity(), "score_samples", "score_samples"),
        (rarekin.TableEncoder(), "transform", "a b c d"),
    ],
)
def test_the_names_of_the_answers(estimator, method, names):
    table = pd.DataFrame(X, columns=list("abcd"))
    found = cluster.predict(estimator.fit(table, X[:, :2]), dd.from_pandas(table, 2), method).compute()
    assert list(found.columns) == names.split()


def test_a_later_refit_changes_nothing():
    model = rarekin.KNeighborsRegressor().fit(X, np.ones(len(X)))
    lazy = cluster.predict(model, QUERIES)
    later = cluster.predict(model.fit(X, np.zeros(len(X))), QUERIES)
    assert (lazy - later).compute().tolist() == [1] * len(QUERIES)


def test_mistakes_are_named(credit):
    table, model = credit
    frame = dd.from_pandas(table, 2)
    with pytest.raises(RarekinError, match=r"no column 'Age'\. Did you mean 'age'"):
        cluster.predict(model, frame.rename(columns={"Age": "age"}))
    with pytest.raises(RarekinError, match="Did you mean 'predict_proba'"):
        cluster.predict(model, frame, "predict_probs")
    with pytest.raises(RarekinError, match="must be a Dask array"):
        cluster.predict(model, table)
    with pytest.raises(RarekinError, match="no rows"):
        cluster.predict(model, frame[frame.Age < 0])
    with pytest.raises(RarekinError, match="X is an array"):
        cluster.predict(model, QUERIES, keep=["id"])
    with pytest.raises(RarekinError, match="own method"):
        cluster.predict(cluster.ShardedKNeighborsClassifier().fit(X, Y), QUERIES)
    with pytest.raises(NotFittedError):
        cluster.predict(rarekin.DNNClassifier(), frame)
