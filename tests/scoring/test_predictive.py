import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, precision_score

from rarekin.scoring.metrics import BinaryMetrics
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.predictive import predictive_bounds


def drawn(random, n_rows, signal=2.0, group_size=1):
    truth = random.random(n_rows // group_size) < 0.1
    risk = expit(signal * truth + random.normal(size=len(truth)) - 2)
    return truth.repeat(group_size), risk.repeat(group_size)


def bounds_of(truth, risk, n_rows, top=None, **more):
    held_out = HeldOut(np.column_stack([1 - risk, risk]), truth.astype(int), np.ones(len(risk)), **more)
    return predictive_bounds(held_out, (risk > 0.4).astype(int), [1], n_rows, top)


def falls_short(bounds, truth, risk, top=None):
    return (np.array(BinaryMetrics(truth, risk > 0.4, risk).scores(top=top)) < bounds).any()


def test_the_promise_is_the_held_out_score_with_the_same_share_flagged():
    truth, risk = drawn(np.random.default_rng(0), 1000)
    promised = bounds_of(truth, risk, 200)[0]
    assert promised.ap == pytest.approx(average_precision_score(truth, risk))
    assert promised.precision == pytest.approx(precision_score(truth, risk > 0.4))
    assert bounds_of(truth, risk, 200, top=10)[0].precision == pytest.approx(
        truth[np.argsort(-risk)[:50]].mean()
    )


@pytest.mark.parametrize(("n_rows", "top", "group_size"), [(80, None, 1), (1000, 20, 1), (1000, None, 10)])
def test_batches_like_the_held_out_rows_rarely_fall_short(n_rows, top, group_size):
    random, short = np.random.default_rng(1), []
    groups = {"basis": "groups", "units": np.arange(2000) // group_size} if group_size > 1 else {}
    for _ in range(3):
        bounds = bounds_of(*drawn(random, 2000, group_size=group_size), n_rows, top, **groups)[1]
        short += [falls_short(bounds, *drawn(random, n_rows, group_size=group_size), top) for _ in range(40)]
    assert np.mean(short) <= 0.06


def test_a_weaker_signal_falls_short():
    random = np.random.default_rng(2)
    bounds = bounds_of(*drawn(random, 2000), 500)[1]
    assert all(falls_short(bounds, *drawn(random, 500, signal=1.0)) for _ in range(20))


def test_a_few_perfect_rows_do_not_promise_perfection():
    truth = np.arange(100) < 5
    assert bounds_of(truth, 0.1 + 0.8 * truth, 10_000)[1].recall < 0.6
