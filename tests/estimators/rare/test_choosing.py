"""What `fit` decides by itself. Each table is made so that a careless estimate would be far off."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from rarekin import RareClassifier, RarekinError, load, save
from rarekin.estimators.chunks import Chunk, in_memory
from rarekin.estimators.rare import ensemble, sampling
from rarekin.estimators.rare.cross_fitting import CrossFit
from rarekin.estimators.rare.fading import Timeline
from rarekin.estimators.rare.fitting import FitProblem


@pytest.fixture(scope="module", autouse=True)
def two_members():
    """The choices don't depend on the members, and the others take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(ensemble.MEMBERS, "densities")
        patch.delitem(ensemble.MEMBERS, "deep")
        yield


def plain(n, seed=0):
    random = np.random.default_rng(seed)
    X = pl.DataFrame(random.normal(size=(n, 2)), ["a", "b"])
    return X, (X["a"] + X["b"]).to_numpy() + random.normal(size=n) > 2


def decided(model):
    return [(choice.code, *choice.columns) for choice in model.choices_]


def delivered(model, X, y):
    return average_precision_score(y, model.predict_proba(X)[:, 1])


def terminals(n=4000, seed=0):
    """Each month four other terminals are misused. Night payments are always risky."""
    random = np.random.default_rng(seed)
    hours, terminal = np.sort(random.integers(24 * 120, size=n)), random.integers(50, size=n)
    y = random.random(n) < np.select([terminal // 4 == hours // 720, hours % 24 < 2], [0.9, 0.5], 0.005)
    when = np.datetime64("2025-01-01", "ms") + hours.astype("timedelta64[h]")
    return pl.DataFrame({"when": when, "terminal": [f"T{t}" for t in terminal]}), y


@pytest.mark.parametrize("how", ["found", "given", "sampled"])
def test_a_dated_table_is_validated_forwards_and_old_misuse_is_forgotten(how, monkeypatch, tmp_path):
    (X, y), model = terminals(), RareClassifier()
    if how == "sampled":
        monkeypatch.setattr(sampling, "_MIN_KEPT", 1000)
        monkeypatch.setattr(sampling, "_PER_RARE_ROW", 3)
        model._fit_in_passes(in_memory(Chunk(X, y, None, None, None, np.arange(len(y)))))
        assert len(model._summary().positions) < 2500
    else:
        model.fit(X, y, time=X["when"] if how == "given" else None)
    assert (("time", "when") in decided(model)) == (how != "given")
    assert ("fading", "terminal") in decided(model)
    assert model.quality_.basis == "time"
    noon, night = dt.datetime(2025, 5, 2, 12), dt.datetime(2025, 5, 2, 1)
    new = pl.DataFrame({"when": [noon, noon, noon, night], "terminal": ["T1", "T30", "T13", "T30"]})
    once, never, lately, at_night = risks = model.predict_proba(new)[:, 1]
    assert max(once, never) < 0.1 < 0.3 < min(lately, at_night)
    assert "days" not in model.encoder_.treatments_["when"]
    save(model, tmp_path / "model.rarekin")
    loaded = load(tmp_path / "model.rarekin")
    np.testing.assert_array_equal(loaded.predict_proba(new)[:, 1], risks)
    assert loaded.quality_ == model.quality_
    np.testing.assert_equal(loaded._summary().choices, model.choices_)


def test_without_auto_nothing_is_chosen():
    model = RareClassifier(auto=False).fit(*terminals())
    assert (model.choices_, model.quality_.basis) == ([], "rows")


def test_no_model_learns_from_within_the_gap(monkeypatch):
    (X, y), latest, learn = plain(400), [], FitProblem.learn

    def spy(problem, weights):
        latest.append(problem.times[weights > 0].max())
        return learn(problem, weights)

    monkeypatch.setattr(FitProblem, "learn", spy)
    RareClassifier().fit(X, y, time=np.arange(400), gap=dt.timedelta(days=30))
    assert latest == [399, 200 - 30, 300 - 30]
    with pytest.raises(RarekinError, match="gap"):
        RareClassifier().fit(X, y, time=np.arange(400), gap=1000)


def test_a_faded_rate_is_that_of_exponential_weights_and_uses_no_later_label():
    random = np.random.default_rng(0)
    index, times, y = random.integers(5, size=300), random.random(300) * 100, random.random(300) < 0.3

    def encoded(y):
        fit = CrossFit(y.astype(np.int64), np.ones(300), np.ones(300), None, np.arange(300) % 10, [1])
        return Timeline(fit, times, gap=5).encode(index, half_life=20)

    weights = 0.5 ** ((times.max() - times) / 20)
    rate = (weights @ y + 10 * y.mean()) / (weights.sum() + 10)
    hits, misses = np.bincount(index, weights * y), np.bincount(index, weights * ~y)
    expected = np.log((hits / rate + 10) / (misses / (1 - rate) + 10))
    np.testing.assert_allclose(encoded(y).coef[:, 0], expected)
    shuffled = y.copy()
    shuffled[times > 60] = random.permutation(y[times > 60])
    np.testing.assert_allclose(encoded(shuffled).oof[times < 65], encoded(y).oof[times < 65])


def customers(n, first=0):
    """Six near copies of each customer, who has one outcome."""
    (X, y), who = plain(n, first), np.repeat(np.arange(n), 6)
    rows = X.to_numpy()[who] + np.random.default_rng(0).normal(0, 0.01, (6 * n, 2))
    return pl.DataFrame(rows, ["a", "b"]).with_columns(customer=first + 7919 * who % n), y[who]


@pytest.mark.parametrize("how", ["number", "text", "candidate"])
def test_without_a_date_the_promise_is_for_new_customers(how):
    (X, y), (new, truth) = customers(300), customers(1000, first=5000)
    if how == "candidate":
        model, new = RareClassifier().fit(X.drop("customer"), y, candidate_groups=X["customer"]), new[:, :2]
    else:
        X, new = (
            own.with_columns(pl.format("C{}", "customer")) if how == "text" else own for own in (X, new)
        )
        model = RareClassifier().fit(X, y)
        assert delivered(model, X, y) > 0.9
    (choice,) = model.choices_
    assert (choice.code, choice.columns) == ("new_groups", () if how == "candidate" else ("customer",))
    assert choice.values["known"] > 0.9
    assert choice.values["new"] == pytest.approx(model.quality_.average_precision.value)
    assert choice.values["new"] == pytest.approx(delivered(model, new, truth), abs=0.15)


@pytest.mark.parametrize("code", ["known_groups", "new_groups"])
def test_with_a_date_the_later_rows_show_whether_customers_return(code):
    X, y = customers(300)
    day = np.arange(1800) // 6 if code == "new_groups" else np.random.default_rng(0).integers(300, size=1800)
    model = RareClassifier().fit(X.with_columns(day=np.datetime64("2025-01-01") + day), y)
    assert decided(model) == [("time", "day"), (code, "customer")]
    assert (model.quality_.average_precision.value > 0.8) == (code == "known_groups")


def test_a_leak_and_a_serial_are_left_out_unless_kept():
    (X, y), (new, truth) = plain(500), plain(500, 1)
    refund = pl.Series(np.where(y & (np.arange(500) % 5 > 0), 100.0, np.nan))
    X = X.with_columns(refund=refund, claim=y.argsort().argsort())
    model = RareClassifier().fit(X, y)
    assert decided(model) == [("leak", "refund"), ("serial", "claim")]
    assert [use.is_used for use in model._summary().columns.values()] == [True, True, False, False]
    new = new.with_columns(refund=None, claim=500 + np.arange(500))
    assert delivered(model, new, truth) > 0.9 * average_precision_score(truth, new["a"] + new["b"])
    kept = RareClassifier(keep=["refund", "claim"]).fit(X, y)
    assert kept.choices_ == []
    assert kept.feature_importances_[2:].sum() > 0.5
    with pytest.raises(RarekinError, match="no column"):
        RareClassifier(keep=["refunds"]).fit(X, y)


@pytest.mark.parametrize("n_drawn", [150, 900])
def test_oversampled_copies_count_once(n_drawn):
    (X, y), new = plain(600), plain(2000, 1)[0]
    rows = np.r_[np.arange(600), np.random.default_rng(0).choice(np.flatnonzero(y), n_drawn)]
    once, copied = RareClassifier().fit(X, y), RareClassifier().fit(X[rows], y[rows])
    assert copied.choices_ == [("copies", (), {"rows": y.sum() + n_drawn, "distinct": y.sum()})]
    assert copied.pos_label_
    assert copied.quality_.n_positive == y.sum()
    np.testing.assert_allclose(*(m.predict_proba(new).mean(axis=0) for m in (once, copied)), atol=0.01)


def test_a_lone_code_promises_nothing():
    random = np.random.default_rng(8)
    X = pl.DataFrame({"shop": [f"k{shop}" for shop in random.integers(100, size=600)]})
    assert RareClassifier().fit(X, random.random(600) < 0.1).quality_.auc.value < 0.65


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_takes_all_of_a_common_row_or_none_and_says_so(seed):
    random = np.random.default_rng(seed)
    X = (random.random((1500, 2)) < [0.2, 0.1]).astype(float)
    y = random.random(1500) < np.where(X[:, 0], 0.25, 0.005)
    model = RareClassifier(goal="recall=0.5").fit(X, y)
    assert model.quality_.recall.value == pytest.approx(model.predict(X)[y].mean(), abs=0.04)
    assert model.quality_.recall.value >= 0.5
