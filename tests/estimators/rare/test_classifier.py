import copy
from itertools import product
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.metrics import average_precision_score, brier_score_loss, f1_score, recall_score
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from rarekin import RareClassifier, RarekinError, RarekinWarning, load, save


def blobs(sizes, seed=0, apart=4.0):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(size=(len(y), len(sizes))) + apart * np.eye(len(sizes))[y], y


@parametrize_with_checks([RareClassifier(goal="accuracy")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("RareClassifier", RareClassifier())


def test_it_finds_the_rare_class_and_foretells_how_well(fitted, claims):
    X, y = claims(3000, seed=1)
    found = f1_score(y, fitted.predict(X), pos_label="fraud")
    assert fitted.pos_label_ == "fraud"
    assert found > 0.8
    assert RareClassifier().fit(*claims(2000)).quality_.f1.value == pytest.approx(found, abs=0.06)
    assert (
        brier_score_loss(y == "fraud", fitted.predict_proba(X)[:, 0])
        < brier_score_loss(y == "fraud", np.full(len(y), 0.1)) / 2
    )
    assert set(X.columns[np.argsort(fitted.feature_importances_)[-2:]]) == {"amount", "channel"}


def test_the_threshold_decides_and_the_margin_agrees(fitted, claims):
    X, _ = claims(seed=1)
    flagged = fitted.predict(X) == "fraud"
    np.testing.assert_array_equal(flagged, fitted.predict_proba(X)[:, 0] > fitted.threshold_)
    np.testing.assert_array_equal(flagged, fitted.decision_function(X) < 0)


def test_row_order_threads_and_the_kind_of_frame_change_nothing(fitted, claims):
    (X, y), (new, _) = claims(), claims(50, seed=1)
    order = np.random.default_rng(0).permutation(len(y))
    other = RareClassifier(n_jobs=1).fit(pl.from_pandas(X.iloc[order]), y[order])
    np.testing.assert_array_equal(other.predict_proba(pa.table(new)), fitted.predict_proba(new))
    assert other.threshold_ == fitted.threshold_


def test_a_row_gets_the_same_answer_in_any_batch(fitted, claims):
    X, _ = claims(20, seed=1)
    alone = [fitted.predict_proba(X[row : row + 1])[0] for row in range(len(X))]
    np.testing.assert_array_equal(alone, fitted.predict_proba(X))


def test_copies_equal_weights_and_do_not_spoil_the_threshold(fitted, claims):
    (X, y), (new, truth) = claims(), claims(2000, seed=1)
    rare = y == "fraud"
    doubled = RareClassifier(auto=False).fit(pd.concat([X, X[rare]]), np.r_[y, y[rare]])
    weighted = RareClassifier().fit(X, y, sample_weight=1 + rare)
    np.testing.assert_array_equal(doubled.predict_proba(new), weighted.predict_proba(new))
    before, after = (f1_score(truth, model.predict(new), pos_label="fraud") for model in (fitted, doubled))
    assert after > before - 0.03


def test_oversampled_rare_rows_flag_no_more_but_weighted_common_rows_flag_fewer():
    (X, y), (new, _) = blobs([400, 60], apart=1), blobs([2000, 300], seed=1, apart=1)
    plain, oversampled, weighted = (
        RareClassifier(pos_label=1).fit(X, y, sample_weight=weights).predict(new).sum()
        for weights in (None, 1 + 5 * y, 10 - 9 * y)
    )
    assert oversampled == pytest.approx(plain, rel=0.1)
    assert weighted < 0.6 * plain


def test_one_telling_column_is_found_among_thousands():
    X = np.random.default_rng(0).normal(size=(400, 3000))
    y = X[:, 7] > 0.8
    assert np.mean(RareClassifier().fit(X[:120], y[:120]).predict(X[120:]) == y[120:]) > 0.9


def test_the_goal_changes_without_a_refit(fitted, claims):
    model, (X, y) = copy.deepcopy(fitted), claims(3000, seed=1)
    assert model.set_params(goal="cost=9").threshold_ == pytest.approx(0.1)
    assert recall_score(
        y, model.set_params(goal="recall=0.5").predict(X), pos_label="fraud"
    ) == pytest.approx(0.5, abs=0.15)
    assert model.goal_reached_
    np.testing.assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))


def test_on_noise_it_promises_nothing_and_says_when_a_goal_is_out_of_reach():
    random = np.random.default_rng(0)
    with pytest.warns(RarekinWarning, match="can't be reached"):
        model = RareClassifier(goal="precision=0.9").fit(random.normal(size=(400, 40)), np.arange(400) < 80)
    assert not model.goal_reached_
    assert model.quality_.auc.value == pytest.approx(0.5, abs=0.09)


def test_groups_are_held_out_whole():
    random = np.random.default_rng(0)
    customer = np.repeat(np.arange(80), 4)
    X, y = random.normal(size=(80, 4))[customer] + random.normal(0, 0.01, (320, 4)), customer < 20
    assert RareClassifier().fit(X, y).quality_.auc.value > 0.95
    quality = RareClassifier().fit(X, y, groups=[f"c{number}" for number in customer]).quality_
    assert quality.basis == "groups"
    assert quality.auc.value < 0.7


@pytest.mark.parametrize("groups", [np.arange(400) % 2, np.maximum(np.arange(400), 350)])
def test_a_few_large_groups_cost_the_model_nothing(fitted, claims, groups):
    model, (new, truth) = RareClassifier().fit(*claims(), groups=groups), claims(2000, seed=1)
    found, plain = (
        average_precision_score(truth == "fraud", m.predict_proba(new)[:, 0]) for m in (model, fitted)
    )
    assert found > plain - 0.03
    assert model.quality_.basis == "groups"


def test_rare_rows_in_one_group_give_the_full_model_and_no_estimate(claims, tmp_path):
    (X, y), (new, truth) = claims(), claims(2000, seed=1)
    with pytest.warns(RarekinWarning, match="no estimate"):
        model = RareClassifier().fit(X, y, groups=np.where(y == "fraud", -1, np.arange(len(y))))
    assert f1_score(truth, model.predict(new), pos_label="fraud") > 0.8
    save(model, tmp_path / "model.rarekin")
    assert model.quality_ is load(tmp_path / "model.rarekin").quality_ is None


def test_scikit_learns_output_setting_changes_nothing(fitted, claims):
    X, y = claims()
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_array_equal(RareClassifier().fit(X, y).predict_proba(X), fitted.predict_proba(X))


def test_weights_too_large_to_be_counts_equal_weights_of_one(fitted, claims):
    assert RareClassifier().fit(*claims(), sample_weight=np.full(400, 1e200)).quality_ == fitted.quality_


def test_with_a_time_the_estimate_sees_drift():
    X, day = np.random.default_rng(0).normal(size=(400, 2)), np.arange(400)
    y = np.where(day < 300, X[:, 0], X[:, 1]) > 1
    quality = RareClassifier().fit(X, y, time=np.datetime64("2024-01-01") + day).quality_
    assert (quality.basis, quality.n_rows) == ("time", 200)
    assert quality.auc.low < 0.7 < 0.9 < quality.auc.high


@pytest.mark.parametrize("n_rare", [1, 2])
def test_one_or_two_rare_rows_flag_what_is_beside_them_and_nothing_far(n_rare):
    X, y = blobs([200, n_rare], apart=5)
    model = RareClassifier().fit(X, y)
    assert model.predict(X[y == 1] + 0.2).all()
    assert not model.predict(np.r_[blobs([200, 0], seed=1, apart=5)[0], [[-40, 60], [1e30, 0]]]).any()
    assert model.quality_ is None


def test_many_classes_and_a_tiny_one_among_them():
    (X, y), (new, truth) = blobs([120, 40, 10, 1]), blobs([120, 40, 10, 0], seed=1)
    model = RareClassifier().fit(X, y)
    assert model.threshold_ is None
    assert np.mean(model.predict(new) == truth) > 0.95
    assert model.predict(X[-1:] + 0.1) == [3]
    np.testing.assert_allclose(model.predict_proba(new).sum(axis=1), 1)
    with pytest.raises(RarekinError, match="pos_label"):
        model.set_params(goal="recall=0.9").predict(new)


@pytest.mark.parametrize("sizes", [[80, 12], [50, 1], [50, 20, 2]])
def test_the_explaining_rows_add_up_to_the_probability(sizes):
    X, y = blobs(sizes, apart=2)
    X, y, weights = np.r_[X, X[:5]], np.r_[y, y[:5]], np.r_[0, 3, np.ones(len(y) + 3)]
    model, queries = RareClassifier().fit(X, y, sample_weight=weights), np.r_[X[-9:] + 0.3, X[:1] * 1e9]
    query, row, label, weight = (column.to_numpy() for column in model.explain(queries, n=None))
    sums = np.zeros((len(queries), len(sizes)))
    np.add.at(sums, (query, label), weight)
    np.testing.assert_allclose(sums, model.predict_proba(queries), atol=1e-12)
    np.testing.assert_array_equal(label, y[row])
    assert 0 not in row
    heaviest = model.explain(queries, n=None).filter(pl.int_range(pl.len()).over("query", "label") < 2)
    assert model.explain(queries, n=2).equals(heaviest)


@pytest.mark.parametrize("n_classes", [3, 40])
def test_a_far_class_is_shown_by_its_near_rows_and_not_by_its_first(n_classes):
    X, y = np.arange(20.0 * n_classes)[:, None], np.arange(20 * n_classes) // 20
    shown = RareClassifier().fit(X, y).explain(X[-1:], n=3).filter(label=0)
    assert shown["row"].min() >= 15
    assert shown["weight"].n_unique() == 3


def test_a_few_alike_rows_hold_much_of_the_vote_and_a_mislabelled_one_is_not_among_them():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 4))
    y = 3 * (X[:, 0] + X[:, 1]) + random.logistic(size=600) > 5
    X[0], y[0] = [-1, -1, 0, 0], True
    model, query = RareClassifier().fit(X, y), [[2, 1.5, 0, 0]]
    shown = model.explain(query).filter(label=True)
    assert np.abs(X[shown["row"].to_numpy(), :2] - [2, 1.5]).max() < 1
    assert shown["weight"].sum() > 0.25 * model.predict_proba(query)[0, 1]


def test_a_fraud_is_explained_by_like_frauds_and_by_the_columns_that_matter(fitted, claims):
    X, _ = claims()
    query = pd.DataFrame({"amount": [600.0], "age": [40.0], "channel": ["phone"], "region": ["north"]})
    shown = X.iloc[fitted.explain(query).filter(label="fraud")["row"].to_numpy()]
    assert (shown["channel"] == "phone").all()
    assert (shown["amount"] > 250).all()
    columns = fitted.explain_columns(query)
    assert set(columns["column"][:2]) == {"amount", "channel"}
    assert columns["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize("sizes", [[80, 12], [50, 1], [50, 20, 2]])
def test_a_saved_model_gives_the_same_answers(sizes, tmp_path):
    X, y = blobs(sizes, apart=2)
    model = RareClassifier().fit(X, y)
    save(model, tmp_path / "model.rarekin")
    loaded = load(tmp_path / "model.rarekin")
    np.testing.assert_array_equal(loaded.predict_proba(X + 0.1), model.predict_proba(X + 0.1))
    assert loaded.explain(X[:3]).equals(model.explain(X[:3]))
    assert loaded.quality_ == model.quality_
    assert loaded.set_params(goal="balanced").threshold_ == model.set_params(goal="balanced").threshold_


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_units_of_a_column_do_not_matter(scale):
    X, y = blobs([80, 12])
    assert np.mean(RareClassifier().fit(X * [scale, 1], y).predict(X * [scale, 1]) == y) > 0.97


@pytest.mark.parametrize("groups", [None, np.arange(40)])
def test_constant_columns_give_the_class_shares(groups):
    model = RareClassifier().fit(np.ones((40, 2)), np.arange(40) < 10, groups=groups)
    assert model.predict_proba([[1, 1]])[0, 1] == pytest.approx(0.25, abs=0.12)


def test_one_class_is_refused():
    with pytest.raises(RarekinError, match="only one class"):
        RareClassifier().fit([[0], [1], [2]], ["ok"] * 3)


def test_contributions_are_near_the_exact_shapley_values():
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(300, 5)), np.ones(300)])
    y = X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * X[:, 3] + 0.3 * random.normal(size=300) > 1.5
    model, masks = RareClassifier().fit(X, y), np.array(list(product([False, True], repeat=6)))
    queries = np.r_[X[y][:2], X[~y][:1]] + [0.1, 0, 0, 0, 0, 5]
    found = model.contributions(queries)["contribution"].to_numpy().reshape(3, 6)
    np.testing.assert_allclose(found.sum(axis=1) + model.expected_value_, model.predict_proba(queries)[:, 1])
    assert not found[:, 5].any()

    shares = np.array([1 / (6 * comb(5, size)) for size in range(6)] + [0])
    weights = np.where(masks, shares[masks.sum(axis=1, keepdims=True) - 1], -shares[masks.sum(axis=1), None])
    for query, own in zip(queries, found, strict=True):
        hybrids = np.where(masks[:, None], query, X).reshape(-1, 6)
        exact = model.predict_proba(hybrids)[:, 1].reshape(64, -1).mean(axis=1) @ weights
        assert np.abs(own - exact).mean() < 0.015
