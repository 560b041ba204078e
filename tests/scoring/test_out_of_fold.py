import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from rarekin.scoring.out_of_fold import HeldOut, quality_of


def scored(n, seed=0, n_classes=2):
    random = np.random.default_rng(seed)
    proba = random.dirichlet([3] + [1] * (n_classes - 1), n)
    return proba, (random.random((n, 1)) > proba.cumsum(axis=1)).sum(axis=1)


def test_weighted_scores_with_ties_match_scikit_learn():
    proba, codes = scored(300)
    proba, weights = proba.round(1), np.arange(300) % 3 + 1.0
    flagged = (proba[:, 1] > 0.3).astype(int)
    quality = quality_of(HeldOut(proba, codes, weights), flagged, 1)
    for estimate, score, given in [
        (quality.auc, metrics.roc_auc_score, proba[:, 1]),
        (quality.average_precision, metrics.average_precision_score, proba[:, 1]),
        (quality.precision, metrics.precision_score, flagged),
        (quality.recall, metrics.recall_score, flagged),
        (quality.f1, metrics.f1_score, flagged),
    ]:
        assert estimate.value == pytest.approx(score(codes, given, sample_weight=weights))
        assert estimate.low < estimate.value < estimate.high
    assert (quality.n_rows, quality.n_positive) == (600, weights @ codes)


def test_a_notebook_shows_the_quality_as_a_table():
    proba, codes = scored(100)
    shown = quality_of(HeldOut(proba, codes, np.ones(100)), proba.argmax(axis=1), 1)._repr_html_()
    assert f"<tr><th>auc</th><td>{metrics.roc_auc_score(codes, proba[:, 1]):.3f}</td>" in shown
    assert f"100 rows held out by rows, {codes.sum()} of them positive" in shown


def test_without_a_positive_class_the_scores_are_macro_averages():
    proba, codes = scored(300, n_classes=3)
    quality = quality_of(HeldOut(proba, codes, np.ones(300)), proba.argmax(axis=1), None)
    assert quality.f1.value == pytest.approx(metrics.f1_score(codes, proba.argmax(axis=1), average="macro"))
    assert quality.auc.value == pytest.approx(metrics.roc_auc_score(codes, proba, multi_class="ovr"))


def test_the_interval_covers_the_truth_about_nine_times_in_ten():
    proba, codes = scored(200_000)
    truth = metrics.roc_auc_score(codes, proba[:, 1])
    samples = (HeldOut(*scored(200, seed), np.ones(200)) for seed in range(1, 41))
    intervals = [quality_of(sample, sample.codes, 1).auc for sample in samples]
    assert 32 <= sum(low <= truth <= high for _, low, high in intervals) <= 39


def test_five_rare_rows_all_caught_prove_little():
    codes = (np.arange(100) < 5).astype(int)
    assert quality_of(HeldOut(np.eye(2)[codes], codes, np.ones(100)), codes, 1).recall.low < 0.6


def test_copies_within_a_group_do_not_narrow_the_interval():
    proba, codes = scored(200)
    copies = np.repeat(np.arange(200), 10)
    once = quality_of(HeldOut(proba, codes, np.ones(200)), codes, 1)
    grouped = quality_of(
        HeldOut(proba[copies], codes[copies], np.ones(2000), "groups", copies), codes[copies], 1
    )
    assert grouped.auc == pytest.approx(once.auc)


@pytest.mark.parametrize(("hits", "flagged", "rare"), [(1, 50, 1), (10, 40, 30), (5, 5, 60)])
def test_precision_has_about_the_exact_binomial_interval(hits, flagged, rare):
    rank = np.arange(1000)
    codes, risk = ((rank < hits) | (rank >= 1000 - rare + hits)).astype(int), 1 - rank / 1000
    held_out = HeldOut(np.column_stack([1 - risk, risk]), codes, np.ones(1000))
    found = quality_of(held_out, (rank < flagged).astype(int), 1).precision
    assert found[1:] == pytest.approx(tuple(binomtest(hits, flagged).proportion_ci(0.9)), abs=0.03)


def test_the_interval_widens_by_how_much_periods_differ():
    (proba, codes), periods = scored(6000), np.arange(6000) // 1000

    def width(codes, periods):
        auc = quality_of(HeldOut(proba, codes, np.ones(6000), "time", periods=periods), codes, 1).auc
        return auc.high - auc.low

    assert width(codes, periods) < 2.5 * width(codes, None)
    drifted = np.where(periods % 2, codes, codes[::-1])
    aucs = [metrics.roc_auc_score(drifted[periods == p], proba[periods == p, 1]) for p in range(6)]
    assert width(drifted, periods) == pytest.approx(3.29 * np.std(aucs, ddof=1) * np.sqrt(7 / 6), rel=0.15)
