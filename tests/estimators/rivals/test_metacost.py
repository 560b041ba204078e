from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

from rarekin import RarekinError, datasets, load, save
from rarekin.estimators.rivals.c45 import C45Classifier
from rarekin.estimators.rivals.meta import MetaCost


class Echo(ClassifierMixin, BaseEstimator):
    """Gives a row's first column as its probability of class 1."""

    sizes: ClassVar = []

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.sizes.append(len(X))
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])

    def predict(self, X):
        return (X[:, 0] > 0.5).astype(int)


CHANCES, LABELS = np.tile([0.3, 0.2, 0.25, 0.9], 20)[:, None], np.tile([0, 0, 0, 1], 20)


@pytest.mark.parametrize("cost", [[[0, 1], [3, 0]], 3, None])
def test_rows_get_the_cheapest_label_and_a_tie_goes_to_the_negative(cost):
    model = MetaCost(Echo(), cost).fit(CHANCES, LABELS)
    assert model.cost_.tolist() == [[0, 1], [3, 0]]
    assert model.relabelled_[:4].tolist() == [1, 0, 0, 1]
    assert model.predict_proba([[0.3]])[0] == pytest.approx([0.7, 0.3]), "costs are not applied again"


def test_hard_votes_ignore_the_probabilities():
    assert MetaCost(Echo(), voting="hard").fit(CHANCES, LABELS).relabelled_[:4].tolist() == [0, 0, 0, 1]


def test_the_number_and_size_of_the_samples():
    Echo.sizes.clear()
    MetaCost(Echo(), n_estimators=4, max_samples=0.5).fit(CHANCES, LABELS)
    assert Echo.sizes == [40, 40, 40, 40, 80]


def test_out_of_bag_a_row_cannot_vouch_for_itself():
    X, y = np.arange(30)[:, None], np.arange(30) == 15
    memoriser = KNeighborsClassifier(1)
    assert MetaCost(memoriser).fit(X, y).relabelled_[15]
    assert not MetaCost(memoriser, out_of_bag=True).fit(X, y).relabelled_[15]


def test_if_one_label_is_left_it_is_always_predicted():
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 4 == 0
    model = MetaCost(LinearDiscriminantAnalysis(), cost=1e9).fit(X, y)
    assert model.predict(X).all()
    assert model.predict_proba(X[:1]).tolist() == [[0, 1]]
    assert not hasattr(model, "explain")


def test_a_learner_without_weights_takes_only_whole_ones():
    with pytest.raises(RarekinError, match="Echo can take a weight only by repeating"):
        MetaCost(Echo()).fit(CHANCES, LABELS, np.linspace(1, 2, 80))


def test_it_raises_the_recall_of_a_tree_on_a_table_with_text_and_gaps():
    table = pl.read_csv(datasets.path("credit_data"))
    X, y = table.drop("class"), table["class"].to_numpy()
    recalls = [
        (model.fit(X[::4], y[::4]).predict(X[1::4])[y[1::4] == "positive"] == "positive").mean()
        for model in (C45Classifier(), MetaCost(cost=5))
    ]
    assert recalls[1] > recalls[0] + 0.1


class PlainTree(C45Classifier):
    """Not C45Classifier itself, so each sample goes through `fit`."""


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_trees_grown_on_the_encoded_table_relabel_as_fitted_ones_do(voting):
    table = pl.read_csv(datasets.path("credit_data"))[::8]
    X, y = table.drop("class"), table["class"]
    X = X.cast(
        {name: pl.Enum(X[name].drop_nulls().unique().sort()) for name in X.select(pl.col(str)).columns}
    )
    quick, plain = (MetaCost(kind(), voting=voting).fit(X, y) for kind in (C45Classifier, PlainTree))
    assert quick.relabelled_.tolist() == plain.relabelled_.tolist() != y.to_list()


def test_a_saved_model_must_know_the_origin_of_each_row_that_its_learner_saw(tmp_path):
    model = MetaCost(n_estimators=2).fit(np.arange(20.0)[:, None], np.arange(20) > 14)
    model._origins = model._origins[:-1]
    save(model, tmp_path / "m.rarekin")
    with pytest.raises(RarekinError, match="origins"):
        load(tmp_path / "m.rarekin")
