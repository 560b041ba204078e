"""The rules that hold for every rival."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from rarekin import KNeighborsClassifier, RarekinError, load, save
from rarekin.rivals import (
    C45Classifier,
    CCWClassifier,
    CostSensitiveKNN,
    KRNNClassifier,
    MetaCost,
    PNNClassifier,
    ResampledClassifier,
    WekaSMOTE,
)

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

CLASSIFIERS = [
    C45Classifier(),
    C45Classifier(pruned=False, min_leaf=1),
    CCWClassifier(),
    CCWClassifier(5, weights="distance", n_components=2),
    CostSensitiveKNN(smoothing=1),
    CostSensitiveKNN(5, method="distance"),
    KRNNClassifier(),
    MetaCost(n_estimators=3),
    MetaCost(KNeighborsClassifier(3), n_estimators=3, voting="hard", out_of_bag=True),
    PNNClassifier(),
    ResampledClassifier(),
    ResampledClassifier(KNeighborsClassifier(3), "under"),
    ResampledClassifier(KNeighborsClassifier(3), "hybrid", percentage=150),
]
every_classifier = pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)


@parametrize_with_checks([*CLASSIFIERS, WekaSMOTE()])
def test_scikit_learns_checks(estimator, check):
    version, name = tuple(map(int, sklearn.__version__.split(".")[:2])), check.func.__name__
    if (
        version < (1, 7)
        and "weight_equivalence" in name
        and isinstance(estimator, KRNNClassifier | PNNClassifier)
    ):
        pytest.skip("For a binary classifier, this version's check gives the two fits different labels.")
    if version < (1, 9) and name == "check_dtype_object" and getattr(estimator, "sampling", None) == "hybrid":
        pytest.skip("This version's check puts its bad cell in a row that the editing removes.")
    check(estimator)


@every_classifier
def test_column_names_are_checked(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


def tied_table(model, seed=0):
    """Small whole numbers, so that copies and equal distances abound, and the rare label sorts first."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 5, (120, 3)).astype(float)
    y = np.where(X.sum(axis=1) + rng.normal(size=len(X)) > 8, "fraud", "ok")
    if seed % 2 and get_tags(model).classifier_tags.multi_class:
        y[X[:, 0] == 0] = "late"
    return X, y, rng.integers(0, 10, (60, 3)) / 2, rng


@every_classifier
@pytest.mark.parametrize("seed", range(2))
def test_row_order_changes_nothing(model, seed):
    X, y, queries, rng = tied_table(model, seed)
    order = rng.permutation(len(X))
    weights = rng.random(len(X)) if seed and not isinstance(model, ResampledClassifier) else np.ones(len(X))
    first, second = clone(model).fit(X, y, weights), clone(model).fit(X[order], y[order], weights[order])
    np.testing.assert_array_equal(first.predict_proba(queries), second.predict_proba(queries))


@every_classifier
@pytest.mark.parametrize("seed", range(2))
def test_weights_are_repeats(model, seed):
    X, y, queries, rng = tied_table(model, seed)
    weights = rng.integers(0, 4, len(X))
    if "pos_label" in model.get_params():  # Two classes weigh the same, and then their rows would decide.
        model = clone(model).set_params(pos_label="fraud")
    weighted, repeated = (
        clone(model).fit(X, y, weights),
        clone(model).fit(X.repeat(weights, 0), y.repeat(weights)),
    )
    np.testing.assert_allclose(weighted.predict_proba(queries), repeated.predict_proba(queries), atol=1e-9)


@every_classifier
def test_explanations_name_training_rows_with_their_own_labels(model):
    X, y, queries, rng = tied_table(model, seed=1)
    weights = rng.integers(0, 3, len(X))
    model = clone(model).fit(X, y, weights)
    every, top = model.explain(queries, n=None), model.explain(queries, n=2)
    assert every.columns == ["query", "row", "label", "weight"]
    query, row, label, weight = (column.to_numpy() for column in every)
    assert (y[row] == label).all()
    assert weights[row].all()
    assert top.join(every, on=top.columns, how="anti").is_empty()
    sizes = [frame.group_by("query", "label").len().sort("query", "label")["len"] for frame in (top, every)]
    assert sizes[0].to_list() == sizes[1].clip(0, 2).to_list()

    sums = np.zeros((len(queries), len(model.classes_)))
    np.add.at(sums, (query, np.searchsorted(model.classes_, label)), weight)
    if isinstance(model, MetaCost):  # Its rows speak for their new labels.
        np.testing.assert_allclose(sums.sum(axis=1), 1)
    else:
        np.testing.assert_allclose(sums[sums > 0], model.predict_proba(queries)[sums > 0])


@every_classifier
def test_a_saved_model_answers_and_explains_alike(model, tmp_path):
    X, y, queries, rng = tied_table(model, seed=1)
    model = clone(model).fit(X, y, rng.integers(0, 3, len(X)))
    save(model, tmp_path / "model.rarekin")
    loaded = load(tmp_path / "model.rarekin")
    np.testing.assert_array_equal(loaded.predict_proba(queries), model.predict_proba(queries))
    assert loaded.predict(queries).tolist() == model.predict(queries).tolist()
    assert loaded.explain(queries).equals(model.explain(queries))


@pytest.mark.parametrize("rare", [[20], [20, 22]])
@pytest.mark.parametrize(
    "model",
    [
        C45Classifier(min_leaf=1),
        CCWClassifier(),
        CostSensitiveKNN(),
        KRNNClassifier(),
        MetaCost(KNeighborsClassifier(1)),
        PNNClassifier(),
        *(ResampledClassifier(KNeighborsClassifier(), sampling) for sampling in ("smote", "under", "hybrid")),
    ],
    ids=repr,
)
def test_one_or_two_rare_rows_are_enough(model, rare):
    model = clone(model).fit(np.c_[[*range(8), *rare]], [0] * 8 + [1] * len(rare))
    assert model.predict([[21], [3.2]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (C45Classifier(confidence=0.7), "confidence must be a number above 0 and at most 0.5"),
        (C45Classifier(categorical_features=["x"]), "no column. Did you mean 'x0'"),
        (CCWClassifier(weights="mi"), "weights must be one of"),
        (CostSensitiveKNN(miss_cost=-1), "miss_cost must be a number above 0"),
        (KRNNClassifier(0), "n_neighbors must be a whole number"),
        (KRNNClassifier(pos_label=7), "pos_label=7 is not one of the classes"),
        (MetaCost(cost=[[0, 1]]), "2 rows of 2 costs"),
        (PNNClassifier(alpha="high"), "alpha must be a number"),
        (ResampledClassifier(sampling="over"), "sampling must be one of"),
        (WekaSMOTE(percentage=np.nan), "percentage must be a number from 0 up"),
    ],
)
def test_a_bad_parameter_is_named(model, message):
    with pytest.raises(RarekinError, match=message):
        model.fit([[0], [1], [2], [3]], [0, 0, 1, 1])
