"""Labels as people hold them, and the positive class under weights, in every estimator."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.utils.class_weight import compute_sample_weight

import rarekin
from rarekin import DNNClassifier, KNeighborsClassifier, RarekinError, rivals
from rarekin.core import notes
from rarekin.tables.labels import choose_positive

Y = (np.arange(60) % 6 == 0).astype(int)
X = np.random.default_rng(0).normal(size=(60, 2)) + 2 * Y[:, None]
WITH_POSITIVE = [
    DNNClassifier(),
    rivals.KRNNClassifier(),
    rivals.PNNClassifier(),
    rivals.CCWClassifier(),
    rivals.CostSensitiveKNN(miss_cost=4),
    rivals.MetaCost(cost=4, n_estimators=2),
    rivals.ResampledClassifier(),
]
CLASSIFIERS = [*WITH_POSITIVE, KNeighborsClassifier(), rivals.C45Classifier()]


@pytest.mark.parametrize(
    ("rows", "totals", "expected", "noted"),
    [
        ([10, 50], [10, 50], 0, False),
        ([10, 50], [50, 50], 0, False),
        ([50, 10], [50, 50.000001], 1, False),
        ([10, 50], [52, 50], 0, False),
        ([10, 50], [60, 50], 0, True),
        ([10, 50], [200, 50], 1, True),
        ([49, 51], [105, 100], 1, True),
        ([20, 20], [20, 20], 1, False),
        ([20, 20], [20, 21], 0, False),
        ([30, 5, 10], [7, 7, 7], 1, False),
        ([30, 5, 10], [7, 70, 7], 2, True),
        ([30, 5, 10], [70, 7.1, 7], 2, True),
        ([0, 5, 10], [0, 7, 7], 1, False),
        ([10, 50], [1e-310, 50], 0, False),
    ],
)
def test_the_positive_class_by_rows_and_weights(rows, totals, expected, noted):
    codes = np.repeat(np.arange(len(rows)), rows)
    weights = (np.array(totals) / np.maximum(rows, 1))[codes]
    with notes.collected() as said:
        assert choose_positive(np.array(list("abc"))[: len(rows)], codes, weights) == expected
    assert [f"{'abc'[expected]!r} is taken" in text and "pos_label=" in text for text in said] == [
        True
    ] * noted


@pytest.mark.parametrize("estimator", WITH_POSITIVE, ids=repr)
@pytest.mark.parametrize("rare", [0, 1])
def test_balanced_weights_keep_the_rare_class_positive(estimator, rare, tmp_path):
    y = np.where(Y, rare, 1 - rare)
    whole = isinstance(estimator, rivals.ResampledClassifier)
    for n in (55, 56, 60):
        weights = 1 + 4 * Y[:n] if whole else compute_sample_weight("balanced", y[:n])
        with notes.collected() as said:
            model = clone(estimator).fit(X[:n], y[:n], weights)
        assert whole or not said
        expected = clone(estimator).set_params(pos_label=rare).fit(X[:n], y[:n], weights).predict_proba(X)
        rarekin.save(model, tmp_path / "model")
        np.testing.assert_array_equal(model.predict_proba(X), expected)
        np.testing.assert_array_equal(rarekin.load(tmp_path / "model").predict_proba(X), expected)


@pytest.mark.parametrize("estimator", WITH_POSITIVE, ids=repr)
def test_weights_that_reverse_the_classes_are_noted_once(estimator):
    with notes.collected() as said:
        clone(estimator).fit(X, Y, 1 + 19 * Y)
        clone(estimator).set_params(pos_label=1).fit(X, Y, 1 + 19 * Y)
    assert len(said) == 1
    assert "0 is taken as the positive class. If you mean 1, give pos_label=1." in said[0]


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
def test_labels_held_as_objects_give_the_same_model(estimator):
    expected = clone(estimator).fit(X, Y).predict_proba(X)
    for y, kind in [
        (pd.Series(Y == 1, dtype=object), "b"),
        (pd.Series(Y == 1, dtype="boolean"), "b"),
        (pd.Series(Y == 1).astype("category"), "b"),
        (Y.astype(object), "i"),
        (pd.Series(Y, dtype="Int64"), "i"),
        (Y.astype(float).astype(object), "f"),
        (pd.Series(Y).astype("string"), "O"),
        (Y.astype(np.dtypes.StringDType()), "O"),
    ]:
        model = clone(estimator).fit(X, y)
        assert model.classes_.dtype.kind == kind
        np.testing.assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize("estimator", [*CLASSIFIERS, rivals.WekaSMOTE()], ids=repr)
def test_unusable_labels_are_named(estimator):
    words = np.where(Y, "bad", "ok").tolist()
    for missing in (None, np.nan, pd.NA):
        for y in (words, (Y == 1).tolist()):
            with pytest.raises(RarekinError, match="missing value, first in row 3"):
                clone(estimator).fit(X, [*y[:3], missing, *y[4:]])
    with pytest.raises(RarekinError, match="missing value, first in row 0"):
        clone(estimator).fit(X, pl.Series([None, *words[1:]]))
    for y, kinds in [([1, *words[1:]], "int, str"), (Y.astype("S"), "bytes"), ([Decimal(1)] * 60, "Decimal")]:
        with pytest.raises(RarekinError, match=f"objects of type {kinds}"):
            clone(estimator).fit(X, y)
