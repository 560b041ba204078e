import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

from rarekin.scoring.out_of_fold import HeldOut
from rarekin.workflow.evaluations import ClassEvaluation


def report_of(risk, truth, weights, threshold):
    scores = HeldOut(np.column_stack([1 - risk, risk]), truth.astype(np.int64), weights, "rows")
    return ClassEvaluation(
        labels=["ok", "bad"],
        scores=scores,
        predicted=(risk > threshold).astype(np.int64),
        rarest=1,
        threshold=threshold,
    )


@pytest.fixture(scope="module")
def calibrated():
    random = np.random.default_rng(0)
    risk = (random.random(20_000) ** 3).round(3)
    return report_of(
        risk, random.random(len(risk)) < risk, random.integers(1, 3, len(risk)).astype(float), 0.33
    )


def test_the_table_of_thresholds_counts_weighted_rows():
    report = report_of(
        np.array([0.95, 0.55, 0.35, 0.0]), np.array([1, 0, 1, 0]), np.array([2.0, 1, 1, 9]), 0.45
    )
    assert report.thresholds(1) == [
        (0.9, (2, 0, 1)),
        (0.5, (2, 1, 1)),
        (0.45, (2, 1, 1)),
        (0.3, (3, 1, 0)),
    ]


def test_the_curve_is_scikit_learns(calibrated):
    scores = calibrated.scores
    precision, recall, _ = precision_recall_curve(
        scores.codes, scores.proba[:, 1], sample_weight=scores.weights
    )
    np.testing.assert_allclose(calibrated.precision_recall(1), [recall[-2::-1], precision[-2::-1]])


def test_calibrated_probabilities_lie_on_the_diagonal(calibrated):
    predicted, observed, low, high = calibrated.calibration(1)
    assert len(predicted) == 12
    np.testing.assert_allclose(observed, predicted, atol=0.03)
    assert ((low < observed) & (observed < high)).all()


def test_gains_take_a_part_of_tied_and_of_weighted_rows():
    report = report_of(
        np.array([0.9, 0.5, 0.5, 0.1]), np.array([1, 1, 0, 1]), np.array([2.0, 3, 3, 22]), 0.45
    )
    assert [(gain.reviewed, gain.counts.tp) for gain in report.gains(1)] == [(5, 3.5), (10, 7), (20, 17)]
