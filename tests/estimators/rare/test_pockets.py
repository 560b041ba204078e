import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from rarekin import RareClassifier, load, save
from rarekin.estimators.rare import sampling
from rarekin.estimators.rare.pockets import NeighborRates
from rarekin.estimators.rare.training_set import TrainingSet

CENTRES = np.random.default_rng(0).random((20, 2))


def squares(n, seed, line=None):
    """Twenty small squares in `u` and `v` are risky, on one line or on all."""
    random = np.random.default_rng(seed)
    X = pl.DataFrame(random.random((n, 4)), ["u", "x", "v", "z"])
    X = X.with_columns(line=random.choice([*"abc"], n))
    distances = np.abs(X["u", "v"].to_numpy()[:, None] - CENTRES).max(axis=2).min(axis=1)
    is_inside = distances < 0.025 if line is None else (distances < 0.04) & (X["line"] == line).to_numpy()
    risk = np.where(is_inside, 0.9, 0.01)
    return X, random.random(n) < risk, risk


@pytest.fixture(scope="module")
def model():
    return RareClassifier().fit(*squares(4000, 0)[:2])


def assert_near_the_truth(model, X, y, risk):
    found = average_precision_score(y, model.predict_proba(X)[:, 1])
    assert found > 0.75 * average_precision_score(y, risk)
    assert model.quality_.average_precision.value == pytest.approx(found, abs=0.1)


def test_pockets_are_found_and_the_estimate_holds(model):
    assert_near_the_truth(model, *squares(6000, 1))


def test_pockets_within_a_category_are_found_in_a_sampled_table(monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_KEPT", 2000)
    model = RareClassifier().fit(*squares(10_000, 0, "b")[:2])
    assert len(model._summary().positions) < 6000
    assert len(model._predictor.model.pockets.pockets[0].features) == 5
    assert_near_the_truth(model, *squares(6000, 1, "b"))


def test_reasons_and_similar_rows_show_the_pocket(model):
    X, new = squares(4000, 0)[0], squares(20, 1)[0].with_columns(u=CENTRES[:, 0], v=CENTRES[:, 1])
    parts = model.contributions(new[:5])["contribution"].to_numpy().reshape(5, 5)
    np.testing.assert_allclose(model.expected_value_ + parts.sum(axis=1), model.predict_proba(new[:5])[:, 1])
    assert parts[:, [0, 2]].sum() > 0.8 * np.abs(parts).sum()
    assert model.feature_importances_[[0, 2]].sum() > 0.7
    query, row = model.explain(new, n=3).filter(label=True)["query", "row"].to_numpy().T
    assert np.mean(np.abs(X["u", "v"].to_numpy()[row] - CENTRES[query]).max(axis=1) < 0.05) > 0.9


def test_saving_and_the_batch_change_nothing(model, tmp_path):
    new = squares(50, 1)[0]
    save(model, tmp_path / "model.rarekin")
    loaded = load(tmp_path / "model.rarekin")
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))
    np.testing.assert_array_equal(loaded.predict_proba(new[7])[0], model.predict_proba(new)[7])
    assert loaded.explain(new[:3]).equals(model.explain(new[:3]))
    skops = pytest.importorskip("skops.io")
    saved = skops.dumps(model)
    loaded = skops.loads(saved, trusted=skops.get_untrusted_types(data=saved))
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))


def test_a_groups_own_rows_make_no_pocket():
    random, who = np.random.default_rng(0), np.repeat(np.arange(400), 5)
    X = random.random((400, 2))[who] + random.normal(0, 1e-3, (2000, 2))
    model = RareClassifier().fit(X, who % 8 == 0, groups=who)
    assert model._predictor.model.pockets is None
    assert model.quality_.auc.value < 0.62


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000))
def test_rates_agree_with_a_full_sort_and_ignore_the_own_fold(seed):
    random = np.random.default_rng(seed)
    points, y = np.tile(random.random((80, 2), np.float32), 2), np.arange(80) % 4 == 0
    folds, queries = random.integers(10, size=80), np.tile(random.random((5, 2), np.float32), 2)

    def rates(y):
        return NeighborRates(TrainingSet(points, y.astype(np.int64), np.ones(80), folds), np.arange(2), 1)

    nearest = ((queries[:, None] - points.astype(float)) ** 2).sum(axis=2).argsort(axis=1)[:, :32]
    kernel = np.exp(-np.arange(32) / 4)
    expected = (y[nearest] @ kernel + 0.25) / (kernel.sum() + 1)
    np.testing.assert_allclose(rates(y).rates(queries, 1)[:, 2], expected)
    changed, own = y.copy(), folds == folds[0]
    changed[own] = y[own][::-1]
    np.testing.assert_allclose(*(rates(labels).out_of_fold(folds, 1)[own] for labels in (y, changed)))
