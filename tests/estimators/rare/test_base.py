"""The classifier, the regressor and the detector take the same tables, and are saved in the same ways."""

import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

from rarekin import RareClassifier, RareDetector, RareRegressor
from rarekin.estimators.protocols import TableLearner

N_ROWS = 240
FORMS = {
    "pandas": pl.DataFrame.to_pandas,
    "arrow": pl.DataFrame.to_arrow,
    "records": pl.DataFrame.to_dicts,
    "columns": lambda frame: frame.to_dict(as_series=False),
}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    size, is_urgent = random.normal(size=N_ROWS), random.random(N_ROWS) < 0.15
    words = [a + b for a in "abcdefgh" for b in ("an", "el", "ix", "op", "um")]
    notes = [" ".join([*random.choice(words, 4), "urgent" if own else "later"]) for own in is_urgent]
    X = pl.DataFrame(
        {
            "order": [f"A{number}" for number in random.permutation(10**5)[:N_ROWS] + 10**5],
            "size": size,
            "shop": random.choice(["north", "south", None], N_ROWS).tolist(),
            "note": notes,
            "office": "Head office",
            "empty": None,
        }
    )
    return X, (is_urgent | (size > 1.5)).astype(int)


def fitted(kind, X, y):
    if kind is RareDetector:
        # Enough labels for its classifier to have a share.
        y = np.where(np.arange(N_ROWS) < 150, y, -1)
    return kind().fit(X, y * np.linspace(5, 9, N_ROWS) if kind is RareRegressor else y)


def scores(model, X):
    method = {RareClassifier: "predict_proba", RareRegressor: "predict", RareDetector: "suspicion"}
    return getattr(model, method[type(model)])(X)


@pytest.fixture(scope="module", params=[RareClassifier, RareRegressor, RareDetector])
def model(request, table):
    return fitted(request.param, *table)


def test_it_is_a_table_learner_that_says_when_it_is_not_fitted(model, table):
    assert isinstance(model, TableLearner)
    for name in "contributions", "explain_words", "explain":
        with pytest.raises(NotFittedError):
            getattr(type(model)(), name)(table[0])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_answers(model, table, form):
    (X, y), convert = table, FORMS[form]
    np.testing.assert_array_equal(scores(fitted(type(model), convert(X), y), X), scores(model, X))
    np.testing.assert_array_equal(scores(model, convert(X)), scores(model, X))
    for name in "contributions", "explain_words", "explain":
        assert getattr(model, name)(convert(X[:2])).equals(getattr(model, name)(X[:2]))


def test_one_row_may_be_a_dict(model, table):
    X = table[0]
    np.testing.assert_array_equal(scores(model, X.row(3, named=True)), scores(model, X[3]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [None, "?"])
def test_unused_columns_may_hold_anything(model, table, form, value):
    X, unused = table[0][:20], [name for name, use in model._summary().columns.items() if not use.is_used]
    assert unused == ["order", "office", "empty"]
    changed = X.with_columns(pl.lit(value).alias(name) for name in unused)
    np.testing.assert_array_equal(scores(model, FORMS[form](changed)), scores(model, X))


@pytest.mark.parametrize("library", ["pickle", "skops"])
def test_pickle_and_skops_keep_the_answers(model, table, library):
    X = table[0][:3]
    # Asked first, so that what the model caches is saved too.
    reasons, similar, importances = model.contributions(X), model.explain(X), model.feature_importances_
    if library == "pickle":
        loaded = pickle.loads(pickle.dumps(model))
    else:
        skops = pytest.importorskip("skops.io")
        saved = skops.dumps(model)
        loaded = skops.loads(saved, trusted=skops.get_untrusted_types(data=saved))
    np.testing.assert_array_equal(scores(loaded, X), scores(model, X))
    np.testing.assert_array_equal(loaded.feature_importances_, importances)
    assert loaded.contributions(X).equals(reasons)
    assert loaded.explain(X).equals(similar)
