"""Large tables, with the limits lowered so that a small one is sampled."""

import pickle
from functools import reduce

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

from rarekin import RareClassifier, load, save
from rarekin.estimators.chunks import Chunk
from rarekin.estimators.rare import ensemble, sampling

N_ROWS = 30_000


def payments(n, seed):
    random = np.random.default_rng(seed)
    size, shop = random.normal(size=n), random.integers(0, 300, n)
    risk = expit(2 * size - 7.5 + 3 * (shop % 15 == 0))
    table = pl.DataFrame({"size": size, "noise": random.normal(size=n), "shop": [f"shop {s}" for s in shop]})
    return table, random.random(n) < risk, risk


@pytest.fixture(scope="module", autouse=True)
def low_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_MIN_KEPT", 2000)
        patch.setattr(ensemble, "_MIN_GATED_SAMPLES", 1000)
        patch.setattr(ensemble, "_GATE_TOLERANCE", (0.01, 0.01))
        patch.delitem(ensemble.MEMBERS, "densities")
        yield


@pytest.fixture(scope="module")
def model():
    return RareClassifier().fit(*payments(N_ROWS, 0)[:2])


def in_chunks(X, y, size, **columns):
    def passes(function, merge, title):
        function = pickle.loads(pickle.dumps(function))
        whole = Chunk(X, y, None, columns.get("groups"), columns.get("time"), np.arange(len(y)))
        starts = range(0, len(y), size)[::-1]
        return reduce(merge, (function(whole.take(np.arange(at, min(at + size, len(y))))) for at in starts))

    return passes


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([25_000, 500], None),
        ([200_000, 500], [20_000, 500]),
        ([200_000, 3000], [30_000, 3000]),
        ([20_000_000, 200_000], [60_000, 60_000]),
        ([10**6, 10**6, 50], [59_975, 59_975, 50]),
    ],
)
def test_the_rows_kept_are_bounded(sizes, kept, monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_KEPT", 20_000)
    found = sampling.budgets(np.array(sizes))
    assert kept == (found if found is None else found.tolist())


def test_risks_and_estimates_are_right_for_the_whole_table(model):
    (_, past, _), (X, y, true_risk) = payments(N_ROWS, 0), payments(60_000, 1)
    sample, risk = model._summary().positions, model.predict_proba(X)[:, 1]
    assert len(sample) < N_ROWS / 8
    assert past[sample].sum() == past.sum()
    assert risk.mean() == pytest.approx(past.mean(), rel=0.1)
    found = average_precision_score(y, risk)
    assert found > average_precision_score(y, true_risk) - 0.06
    assert model.quality_.n_rows == N_ROWS
    assert model.quality_.average_precision.value == pytest.approx(found, abs=0.07)
    assert average_precision_score(past, model.oof_proba_[:, 1]) == pytest.approx(found, abs=0.07)


def test_categories_are_counted_in_all_rows(model):
    counts = np.expm1(model._predictor.encoder.singles.values[:, 1])
    expected = payments(N_ROWS, 0)[0]["shop"].value_counts()["count"]
    np.testing.assert_allclose(np.sort(counts), np.sort(expected), rtol=1e-5)


def test_similar_rows_are_positions_in_the_whole_table_after_saving(model, tmp_path):
    X, y, _ = payments(N_ROWS, 0)
    save(model, tmp_path / "model.rarekin")
    loaded = load(tmp_path / "model.rarekin")
    pairs = loaded.explain(X[:3])
    np.testing.assert_array_equal(y[pairs["row"]], pairs["label"])
    np.testing.assert_array_equal(loaded.predict_proba(X[:500]), model.predict_proba(X[:500]))
    np.testing.assert_array_equal(loaded.oof_proba_, model.oof_proba_)


def test_a_row_passes_the_gate_alone_as_in_a_batch(model):
    X = payments(5000, 1)[0].sort("size")
    assert model._predictor.model.ensemble.gate is not None
    rows = [0, 2500, 4990, 4999]
    np.testing.assert_array_equal(
        [model.predict_proba(X[row])[0] for row in rows], model.predict_proba(X)[rows]
    )


def test_shuffled_chunks_give_the_same_model(model):
    (X, y, _), new, other = payments(N_ROWS, 0), payments(200, 1)[0], RareClassifier()
    order = np.random.default_rng(0).permutation(N_ROWS)
    kept = other._fit_in_passes(in_chunks(X[order], y[order], 7000))
    np.testing.assert_array_equal(np.sort(order[kept.rows]), model._summary().positions)
    np.testing.assert_array_equal(other.predict_proba(new), model.predict_proba(new))


@pytest.mark.parametrize("basis", ["groups", "time"])
def test_rows_that_were_not_kept_leak_nothing_across_groups_or_time(basis):
    shop = np.arange(N_ROWS) // 100
    random = np.random.default_rng(0)
    y = random.random(N_ROWS) < np.where(random.random(300) < 0.2, 0.05, 0)[shop]
    X, model = (
        pl.DataFrame({"shop": [f"{s}x" for s in shop], "noise": random.random(N_ROWS)}),
        RareClassifier(),
    )
    model._fit_in_passes(in_chunks(X[np.arange(N_ROWS)], y, 10_000, **{basis: shop.astype(float)}))
    assert model.quality_.basis == basis
    assert model.quality_.auc.value < 0.7


def test_cells_that_repeat_keep_their_rates():
    cell = np.arange(N_ROWS) % 4
    rates = np.array([0.001, 0.002, 0.01, 0.03])
    y = np.random.default_rng(0).random(N_ROWS) < rates[cell]
    model = RareClassifier().fit(cell[:, None], y)
    assert model._summary().positions is not None
    np.testing.assert_allclose(model.predict_proba([[0], [1], [2], [3]])[:, 1], rates, atol=0.005)
