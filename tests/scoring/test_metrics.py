import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from rarekin.scoring.metrics import BinaryMetrics, score_predictions


@given(st.integers(0, 10_000), st.integers(2, 40), st.integers(1, 8))
def test_binary_scores_match_scikit_learn_with_tied_scores(seed, n, levels):
    rng = np.random.default_rng(seed)
    truth = np.append([True, False], rng.random(n) < 0.3)
    scores = rng.integers(0, levels, len(truth)) / levels
    flagged = scores > 0.5
    assert BinaryMetrics(truth, flagged, scores).scores() == pytest.approx(
        (
            metrics.roc_auc_score(truth, scores),
            metrics.average_precision_score(truth, scores),
            metrics.f1_score(truth, flagged),
            metrics.accuracy_score(truth, flagged),
            metrics.precision_score(truth, flagged, zero_division=0),
            metrics.recall_score(truth, flagged),
        )
    )


def test_macro_averages_match_scikit_learn():
    rng = np.random.default_rng(0)
    classes = np.array(["a", "b", "c"])
    truth, shares = rng.choice(classes, 200, p=[0.7, 0.2, 0.1]), rng.dirichlet([1, 1, 1], 200)
    predicted = classes[shares.argmax(axis=1)]
    found = score_predictions(truth, predicted, shares, classes)
    assert found.auc == pytest.approx(metrics.roc_auc_score(truth, shares, multi_class="ovr"))
    assert found.ap == pytest.approx(metrics.average_precision_score(truth, shares))
    assert found.f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))


def test_the_rare_label_may_sort_first():
    truth = ["fraud", "ok", "fraud", "ok", "ok"]
    fraud = np.array([0.9, 0.6, 0.5, 0.2, 0.1])
    found = score_predictions(truth, truth, np.column_stack([fraud, 1 - fraud]), ["fraud", "ok"], "fraud")
    assert (found.auc, found.ap) == pytest.approx((5 / 6, 5 / 6))


def test_rows_of_one_class_have_no_auc():
    found = BinaryMetrics([False, False], [False, True], [0.1, 0.9]).scores()
    assert np.isnan([found.auc, found.ap, found.recall]).all()
    assert found.accuracy == 0.5


def test_a_label_the_model_never_saw_scores_as_chance():
    found = score_predictions(["a", "b", "c"], ["a", "b", "b"], np.eye(2)[[0, 1, 1]], ["a", "b"], "c")
    assert (found.auc, found.recall) == (0.5, 0)
