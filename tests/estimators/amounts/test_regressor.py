"""RareRegressor on simulated tables, whose true means and distributions are known."""

import zipfile
from functools import reduce

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from rarekin import RarekinError, RarekinWarning, RareRegressor, load, save
from rarekin.estimators.chunks import Chunk
from rarekin.estimators.protocols import TableLearner
from rarekin.estimators.rare import sampling
from rarekin.scoring.amounts import amount_scores

RATES = np.random.default_rng(0).lognormal(0, 0.6, 40)


def claims(n_rows, seed):
    """A table, its amounts, their true means, and the true chance of any claim."""
    random = np.random.default_rng(seed)
    age, value, region = random.uniform(0, 1, n_rows), random.uniform(1, 3, n_rows), random.choice(40, n_rows)
    chances, sizes = np.minimum(0.15 * RATES[region] * np.exp(1 - 2 * age), 0.9), 1000 * value
    y = (random.random(n_rows) < chances) * sizes * random.lognormal(-0.5, 1, n_rows)
    X = pl.DataFrame(
        {"age": age, "value": value, "region": [f"R{code}" for code in region], "noise": age[::-1]}
    )
    return X, y, chances * sizes, chances


@pytest.fixture(scope="module")
def past():
    return claims(5000, 1)


@pytest.fixture(scope="module")
def new():
    return claims(5000, 2)


@pytest.fixture(scope="module")
def model(past):
    return RareRegressor().fit(*past[:2])


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
@parametrize_with_checks([RareRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_predictions_are_near_the_true_means_and_the_estimate_holds(model, new):
    X, y, means, _ = new
    predicted = model.predict(X)
    assert r2_score(means, predicted) > 0.75
    assert predicted.sum() == pytest.approx(means.sum(), rel=0.1)
    found, quality = amount_scores(y, predicted), model.quality_
    for name in "gini", "deviance_explained":
        _, low, high = getattr(quality, name)
        assert 1.5 * low - 0.5 * high < found[name] < 1.5 * high - 0.5 * low
    assert (quality.basis, quality.n_rows) == ("rows", 5000)
    assert model.feature_importances_.argmin() == 3


def test_chances_are_near_the_true_ones_and_go_on_beyond_the_largest_amount(model, past, new):
    X, _, means, chances = new
    for amount, tolerance in (0, 0.05), (3000, 0.02):
        truth = chances * stats.lognorm.sf(amount, 1, scale=means / chances * np.exp(-0.5))
        assert np.abs(model.predict_exceedance(X, amount) - truth).mean() < tolerance
    assert (model.predict_exceedance(X[:50], -1) == 1).all()
    beyond = np.array([model.predict_exceedance(X[:50], factor * past[1].max()) for factor in (1, 2, 10)])
    assert (beyond > 0).all()
    assert (np.diff(beyond, axis=0) < 0).all()
    assert 0.1 < beyond[0].mean() * 5000 < 5


def test_quantiles_cover_never_cross_and_undo_the_chances(model, new):
    X, y, *_ = new
    levels = np.array([1e-9, 0.3, 0.9, 0.95, 0.99, 0.9999, 1 - 1e-9])
    quantiles = model.predict_quantiles(X, levels)
    assert (np.diff(quantiles) >= 0).all()
    assert (quantiles[:, 0] == 0).all()
    assert 0.04 < (y > quantiles[:, 3]).mean() < 0.06
    assert 0.005 < (y > quantiles[:, 4]).mean() < 0.015
    np.testing.assert_allclose(model.predict_exceedance(X, quantiles[:, 5]), 1e-4, rtol=0.2)


def test_counts_get_whole_quantiles_and_their_own_chances():
    random = np.random.default_rng(0)
    X = random.uniform(-2, 1.5, (3000, 1))
    model = RareRegressor().fit(X, random.poisson(np.exp(X[:, 0])))
    for count in 0, 1, 1.5, 4:
        assert (
            np.abs(model.predict_exceedance(X, count) - stats.poisson.sf(count, np.exp(X[:, 0]))).mean()
            < 0.02
        )
    quantiles = model.predict_quantiles(X, [0.9, 1 - 1e-7])
    assert (quantiles % 1 == 0).all()
    assert (quantiles[:, 0] == stats.poisson.ppf(0.9, np.exp(X[:, 0]))).mean() > 0.8


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-3, 1e6), (-1e100, 0)])
def test_a_symmetric_target_gets_its_mean_and_its_varying_spread(unit, shift):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (2500, 3))
    means, spreads = 3 * X[:, 0] * X[:, 1] + X[:, 0], np.where(X[:, 2] > 0, 0.6, 0.2)
    y = shift + unit * random.normal(means, spreads)
    model = RareRegressor().fit(X[:1500], y[:1500])
    assert r2_score(means[1500:], (model.predict(X[1500:]) - shift) / unit) > 0.96
    low, high = model.predict_quantiles(X[1500:], [0.05, 0.95]).T
    for side in X[1500:, 2] > 0, X[1500:, 2] <= 0:
        assert 0.84 < ((low <= y[1500:]) & (y[1500:] <= high))[side].mean() < 0.96


def test_losses_written_as_negative_amounts_give_the_mirror_image(model, past, new):
    np.testing.assert_allclose(RareRegressor().fit(past[0], -past[1]).predict(new[0]), -model.predict(new[0]))


def test_a_few_refunds_lower_the_total_and_keep_the_order(model, past, new):
    X, y = past[0], np.where(np.arange(5000) % 200 == 0, -3000, past[1])
    other = RareRegressor().fit(X, y)
    assert other.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)
    assert stats.spearmanr(other.predict(new[0]), model.predict(new[0]))[0] > 0.97


def test_one_huge_loss_raises_the_total_and_keeps_the_order(model, past, new):
    X, y, means, _ = past
    y = np.where(means == means.min(), 1000 * y.sum(), y)
    with pytest.warns(RarekinWarning, match="100% of the total"):
        other = RareRegressor().fit(X, y)
    assert other.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)
    assert stats.spearmanr(other.predict(new[0]), model.predict(new[0]))[0] > 0.97


@pytest.mark.parametrize("unit", [1, 365])
def test_weights_serve_as_exposure(unit):
    random = np.random.default_rng(0)
    X, days = random.integers(2, size=(4000, 1)), random.integers(1, 366, 4000)
    counts = random.poisson(days / 365 * np.where(X[:, 0], 0.8, 0.2))
    model = RareRegressor().fit(X, counts * 365 / days, sample_weight=days / unit)
    observed = [counts[X[:, 0] == kind].sum() * 365 / days[X[:, 0] == kind].sum() for kind in (0, 1)]
    np.testing.assert_allclose(model.predict([[0], [1]]), observed, rtol=0.06)


def test_a_few_repeated_rows_are_each_learned():
    prices = {"a": 5.0, "b": 80.0, "c": 20.0, "d": 300.0}
    model = RareRegressor().fit([[name] for name in prices] * 50, list(prices.values()) * 50)
    np.testing.assert_allclose(model.predict([[name] for name in prices]), list(prices.values()), atol=3)


def test_copies_of_rows_and_codes_of_noise_promise_nothing():
    X, y, *_ = claims(1500, 3)
    X = X.with_columns(code=pl.Series([f"c{row % 400}" for row in range(1500)]))
    rows = np.r_[np.arange(1500), np.arange(0, 1500, 2)]
    quality = RareRegressor().fit(X[rows], np.random.default_rng(0).permutation(y)[rows]).quality_
    assert quality.gini.low < 0.03
    assert quality.deviance_explained.value < 0.02


def test_reasons_add_up_in_the_targets_unit(model, new):
    X = new[0][:20]
    parts = model.contributions(X)["contribution"].to_numpy().reshape(20, 4)
    np.testing.assert_allclose(parts.sum(axis=1) + model.expected_value_, model.predict(X), rtol=1e-6)
    assert np.corrcoef(parts[:, 0], X["age"])[0, 1] < -0.6
    assert isinstance(model, TableLearner)


def test_similar_rows_come_with_their_amounts(model, past):
    X, y, *_ = past
    found = model.explain(X[:30], n=3)
    assert found.columns == ["query", "row", "amount", "weight"]
    assert found["amount"].to_list() == y[found["row"]].tolist()
    assert np.abs(X["age"][found["row"]] - X["age"][found["query"]]).mean() < 0.1
    assert model._similar_rows(X[:30], 3).ravel().tolist() == found["row"].to_list()
    assert model.explain(X[:1], n=None)["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize("sign", [1, -1])
def test_words_are_named_by_what_they_do_to_the_amount(sign):
    random = np.random.default_rng(0)
    words = random.choice([f"w{number}x" for number in range(60)], (400, 5))
    is_gold = random.random(400) < 0.3
    texts = [" ".join([*own, "gold"] if gold else own) for own, gold in zip(words, is_gold, strict=True)]
    y = sign * random.lognormal(3 * is_gold, 0.5)
    found = RareRegressor().fit(pl.DataFrame({"gift": texts}), y).explain_words({"gift": "w1x gold w2x"})
    word, weight = found.select("word", "weight").row(0 if sign > 0 else -1)
    assert (word, np.sign(weight)) == ("gold", sign)


def test_the_model_depends_neither_on_row_order_nor_threads_nor_the_batch(model, past, new):
    other = RareRegressor(n_jobs=2).fit(past[0][::-1], past[1][::-1])
    np.testing.assert_array_equal(other.predict(new[0][7:9]), model.predict(new[0])[7:9])
    np.testing.assert_array_equal(other.predict_quantiles(new[0][7:9]), model.predict_quantiles(new[0])[7:9])


def test_a_saved_model_gives_every_answer_and_keeps_no_unused_value(tmp_path):
    X, y, *_ = claims(600, 4)
    X = X.with_columns(ssn=pl.Series([f"{row * 7919 + 10**8}-x" for row in range(600)]))
    model = RareRegressor().fit(X, y)
    save(model, tmp_path / "m.rarekin")
    copy = load(tmp_path / "m.rarekin")
    for method in "predict", "predict_quantiles", "contributions", "explain":
        np.testing.assert_array_equal(getattr(copy, method)(X[:5]), getattr(model, method)(X[:5]))
    assert copy.quality_ == model.quality_
    np.testing.assert_array_equal(copy._summary().oof, model._summary().oof)
    assert not copy._summary().columns["ssn"].is_used
    with zipfile.ZipFile(tmp_path / "m.rarekin") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(value.encode() in content for value in X["ssn"])


def test_a_wide_sparse_matrix_is_learned_from():
    X = sparse.random_array((900, 300), density=0.03, rng=0, format="csr")
    y = np.exp(2 * X[:, :60].sum(axis=1))
    assert amount_scores(y[700:], RareRegressor().fit(X[:700], y[:700]).predict(X[700:]))["gini"] > 0.6


def test_a_long_table_is_sampled_alike_in_memory_and_in_passes(monkeypatch, past, new):
    monkeypatch.setattr(sampling, "MAX_KEPT", 2000)
    X, y, *_ = past
    chunks = [
        Chunk(X[rows], y[rows], None, None, None, rows, pl.DataFrame({"id": rows}))
        for rows in np.array_split(np.arange(5000), 3)
    ]
    whole, streamed = RareRegressor().fit(X, y), RareRegressor()
    kept = streamed._fit_in_passes(lambda function, merge, _: reduce(merge, map(function, chunks)))
    assert len(kept.rows) < 2200
    assert set(np.argsort(y)[-400:]) <= set(kept.rows)
    assert kept.extra.to_dict(as_series=False) == {"id": kept.rows.tolist()}
    summary = streamed._summary()
    assert summary.targets.tolist() == kept.y.tolist() == y[summary.positions].tolist()
    assert summary.weights @ summary.oof[:, 0] == pytest.approx(y.sum(), rel=0.03)
    np.testing.assert_allclose(streamed.predict(new[0]), whole.predict(new[0]))
    assert r2_score(new[2], streamed.predict(new[0])) > 0.7


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([7] * 50, "Every row has the amount 7"),
        ([0] * 41 + [5] * 9, "Only 9 of the amounts are not zero"),
        ([*range(49), "pending"], "row 49 holds text: 'pending'"),
        ([*range(48), None, 3], "gaps: 1, the first at row 48"),
        ([*range(49), np.inf], "infinity"),
        (np.arange(50).astype("datetime64[D]"), "dates"),
    ],
)
def test_unusable_amounts_are_refused(y, message):
    with pytest.raises(RarekinError, match=message):
        RareRegressor().fit(np.arange(50.0)[:, None], y)


def test_unusable_questions_are_refused(model, new):
    for levels in [95], [], [0], "high", [[0.5]]:
        with pytest.raises(RarekinError, match="above 0 and below 1"):
            model.predict_quantiles(new[0][:3], levels)
    for amount in np.nan, [1, 2], "much":
        with pytest.raises(RarekinError, match="one number"):
            model.predict_exceedance(new[0][:3], amount)
