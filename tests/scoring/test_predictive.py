import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import betabinom
from sklearn.metrics import average_precision_score, precision_score

from rarekin.scoring.metrics import BinaryMetrics
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.predictive import predictive_bounds


def drawn(random, n_rows, signal=2.0):
    truth = random.random(n_rows) < 0.1
    return truth, expit(signal * truth + random.normal(size=n_rows) - 2)


def bounds_of(truth, risk, n_rows, top=None, **more):
    held_out = HeldOut(np.column_stack([1 - risk, risk]), truth.astype(int), np.ones(len(risk)), **more)
    return predictive_bounds(held_out, (risk > 0.4).astype(int), [1], n_rows, top)


def falls_short(bounds, truth, risk):
    return (np.array(BinaryMetrics(truth, risk > 0.4, risk).scores()) < bounds).any()


def test_the_promise_is_the_held_out_score_with_the_same_share_flagged():
    truth, risk = drawn(np.random.default_rng(0), 1000)
    promised = bounds_of(truth, risk, 200)[0]
    assert promised.ap == pytest.approx(average_precision_score(truth, risk))
    assert promised.precision == pytest.approx(precision_score(truth, risk > 0.4))
    assert bounds_of(truth, risk, 200, top=10)[0].precision == pytest.approx(
        truth[np.argsort(-risk)[:50]].mean()
    )


def test_the_bounds_are_the_beta_binomial_ones():
    truth, risk = drawn(np.random.default_rng(1), 2000)
    tp, fn = (truth & (risk > 0.4)).sum(), (truth & (risk <= 0.4)).sum()
    recall = betabinom(tp + fn, tp, fn + 1).ppf(0.01) / (tp + fn)
    assert bounds_of(truth, risk, 2000)[1].recall == pytest.approx(recall, abs=0.03)
    tp = truth[np.argsort(-risk)[:100]].sum()
    precision = betabinom(100, tp, 101 - tp).ppf(0.01) / 100
    assert bounds_of(truth, risk, 2000, top=100)[1].precision == pytest.approx(precision, abs=0.05)


def test_a_group_of_equal_rows_is_one_piece_of_evidence():
    truth, risk = drawn(np.random.default_rng(1), 400)
    grouped = bounds_of(truth.repeat(5), risk.repeat(5), 2000, basis="groups", units=np.arange(2000) // 5)
    np.testing.assert_allclose(grouped, bounds_of(truth, risk, 400))


def test_only_a_weaker_signal_falls_short():
    random = np.random.default_rng(2)
    bounds = bounds_of(*drawn(random, 2000), 500)[1]
    assert all(falls_short(bounds, *drawn(random, 500, signal=1.0)) for _ in range(20))
    assert sum(falls_short(bounds, *drawn(random, 500)) for _ in range(100)) <= 8


def test_a_few_perfect_rows_do_not_promise_perfection():
    truth = np.arange(100) < 5
    assert bounds_of(truth, 0.1 + 0.8 * truth, 10_000)[1].recall < 0.6
