"""Codes, text, dates and repeated rows. Each table is made so that its true rates are known."""

import json
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from rarekin import RareClassifier, load, save
from rarekin.estimators.rare.cross_fitting import N_FOLDS, CrossFit
from rarekin.estimators.rare.text import Vectorizer

WORDS = [f"{a}{b}{c}" for a in "bdfgklmn" for b in "aeiou" for c in "prst"]


def orders(n, seed):
    """A risky merchant (a whole number) or the word "urgent" makes fraud likely. The rest is noise."""
    random = np.random.default_rng(seed)
    merchant, is_urgent = random.integers(0, 120, n), random.random(n) < 0.08
    remarks = [" ".join([*random.choice(WORDS, 6), "Urgent" * int(urgent)]) for urgent in is_urgent]
    table = pd.DataFrame(
        {
            "merchant": np.random.default_rng(0).permutation(10_000)[merchant],
            "remark": remarks,
            "order": [f"A{number:07d}" for number in random.permutation(10**6)[:n]],
            "amount": random.normal(size=n),
        }
    )
    risk = np.where(is_urgent | (merchant < 10), 0.7, 0.01)
    return table, random.random(n) < risk, risk


@pytest.fixture(scope="module")
def model():
    """New orders come from the same merchants, which the table alone can't show."""
    return RareClassifier(auto=False).fit(*orders(1500, 0)[:2])


def cross_fit(y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return CrossFit(y.astype(np.int64), weights, weights, weights, np.arange(len(y)) % N_FOLDS, [1])


def test_codes_and_words_are_found_and_the_estimate_holds(model):
    X, y, risk = orders(4000, 1)
    found = average_precision_score(y, model.predict_proba(X)[:, 1])
    assert found > average_precision_score(y, risk) - 0.03
    assert model.quality_.average_precision.value == pytest.approx(found, abs=0.07)
    uses = [use.split(";")[0] for use in model.encoder_.treatments_.values()]
    assert uses == ["a code with 120 values", "free text", "left out: an id", "number"]
    assert model.feature_importances_[:2].sum() > 0.85
    assert model.feature_importances_[2] == 0


def test_unseen_and_missing_values_get_a_middling_risk(model):
    rows = [{"merchant": value, "remark": None, "order": None, "amount": 0.0} for value in (-5, None)]
    assert (model.predict_proba(rows)[:, 1] < 0.3).all()


def test_order_frame_threads_and_saving_change_nothing(model, tmp_path):
    (X, y, _), new = orders(1500, 0), orders(30, 1)[0]
    order = np.random.default_rng(0).permutation(len(y))
    other = RareClassifier(n_jobs=1, auto=False).fit(pl.from_pandas(X.iloc[order]), y[order])
    save(other, tmp_path / "model.rarekin")
    other = load(tmp_path / "model.rarekin")
    np.testing.assert_array_equal(other.predict_proba(new), model.predict_proba(new))
    np.testing.assert_array_equal(other.oof_proba_, model.oof_proba_[order])
    np.testing.assert_array_equal(model.predict_proba(new[7:8])[0], model.predict_proba(new)[7])
    assert other.contributions(new[:2]).equals(model.contributions(new[:2]))
    assert other.encoder_.treatments_ == model.encoder_.treatments_


def test_a_word_with_a_mark_inside_is_named_whole(model):
    row = orders(1, 0)[0].assign(remark="bap, non-urgent/w dep")
    assert model.explain_words(row, n=1)["word"][0] == "non-urgent/w"


def test_reasons_name_the_word_and_similar_rows_share_the_code(model):
    X, _, risk = orders(1500, 0)
    urgent = X[X["remark"].str.contains("Urgent")][:5].assign(merchant=X["merchant"][risk < 0.1].iloc[0])
    assert set(model.explain_words(urgent, n=1).filter(pl.col("weight") > 0)["word"]) == {"Urgent"}
    parts = model.contributions(urgent)["contribution"].to_numpy().reshape(5, 4)
    np.testing.assert_allclose(parts.sum(axis=1) + model.expected_value_, model.predict_proba(urgent)[:, 1])
    assert (parts.argmax(axis=1) == 1).all()
    assert not parts[:, 2].any()

    risky = X[(risk > 0.5) & ~X["remark"].str.contains("Urgent")][:10].assign(remark="bap dep")
    query, row = model.explain(risky, n=3).filter(label=True)["query", "row"].to_numpy().T
    assert np.mean(X["merchant"].to_numpy()[row] == risky["merchant"].to_numpy()[query]) > 0.7


def test_codes_too_long_for_a_float_are_told_apart():
    code = np.arange(600) % 40
    X = pl.DataFrame({"card": 2**60 + code, "noise": np.sin(np.arange(600.0))})
    assert RareClassifier(auto=False).fit(X, code % 5 == 0).quality_.auc.value > 0.95


def test_shuffled_labels_promise_nothing():
    X, y, _ = orders(1500, 0)
    model = RareClassifier().fit(X, np.random.default_rng(0).permutation(y))
    assert model.quality_.auc.value == pytest.approx(0.5, abs=0.06)


def test_the_folds_of_an_encoding_give_no_label_away(monkeypatch):
    """The codes are noise, and are encoded all the same. Each is known by its count, as in real tables."""
    monkeypatch.setattr("rarekin.estimators.rare.columns.SOME_GAIN", 0)
    monkeypatch.setattr(
        "rarekin.estimators.rare.encoding.SupervisedEncoder.leans_on_labels", lambda *_: False
    )
    promised = []
    for random in map(np.random.default_rng, range(3)):
        X = pd.DataFrame({name: [f"c{code}" for code in random.zipf(1.2, 1500) % 900] for name in "ab"})
        model = RareClassifier().fit(X.assign(amount=random.normal(size=1500)), random.random(1500) < 0.08)
        assert model.encoder_.treatments_["a"].startswith("a code")
        promised.append(model.quality_.auc.value)
    assert np.mean(promised) < 0.55


def batches_of_parts(n, seed):
    """Serial numbers, of which every twelfth run of 500 is faulty."""
    random = np.random.default_rng(seed)
    serial = random.integers(10**6, 10**6 + 120_000, n)
    risk = np.where(serial // 500 % 12 == 0, 0.7, 0.01)
    return pl.DataFrame({"serial": serial, "weight": random.normal(size=n)}), random.random(n) < risk, risk


@pytest.mark.parametrize("is_sampled", [False, True])
def test_bad_batches_of_serial_numbers_are_found(is_sampled, monkeypatch, tmp_path):
    monkeypatch.setattr("rarekin.estimators.rare.sampling._MIN_KEPT", 2000)
    monkeypatch.setattr("rarekin.estimators.rare.sampling._PER_RARE_ROW", 4 if is_sampled else 100)
    model = RareClassifier().fit(*batches_of_parts(8000, 0)[:2])
    new, truth, risk = batches_of_parts(4000, 1)
    assert (model._sample is not None) == is_sampled
    assert model.encoder_.treatments_["serial"].startswith("number, in ranges of")
    assert model.encoder_.treatments_["weight"] == "number"
    found = model.predict_proba(new)[:, 1]
    assert average_precision_score(truth, found) > 0.8 * average_precision_score(truth, risk)
    parts = model.contributions(new[:5])["contribution"].to_numpy().reshape(5, 2)
    np.testing.assert_allclose(model.expected_value_ + parts.sum(axis=1), found[:5], atol=1e-6)
    save(model, tmp_path / "parts.rarekin")
    np.testing.assert_array_equal(load(tmp_path / "parts.rarekin").predict_proba(new)[:, 1], found)


def test_a_number_with_one_sharp_threshold_stays_a_number():
    amount = np.random.default_rng(0).lognormal(size=(8000, 1))
    assert RareClassifier().fit(amount, amount[:, 0] > 9).encoder_.treatments_ == {"x0": "number"}


def test_a_code_of_each_group_teaches_nothing_about_new_groups():
    customer = np.repeat(np.arange(150), 6)
    X = pd.DataFrame({"customer": [f"name {c}" for c in customer], "noise": np.sin(np.arange(900.0))})
    assert RareClassifier(auto=False).fit(X, customer % 5 == 0).quality_.auc.value > 0.95
    assert RareClassifier().fit(X, customer % 5 == 0, groups=customer).quality_.auc.value < 0.65


def test_a_combination_is_found_whose_columns_tell_nothing_alone():
    random = np.random.default_rng(0)
    first, second = random.integers(0, 30, (2, 7000))
    y = random.random(7000) < np.where((7 * first + second) % 10 == 0, 0.8, 0.02)
    X = pd.DataFrame(
        {"a": [f"a{v}" for v in first], "b": [f"b{v}" for v in second], "c": random.random(7000)}
    )
    assert (
        roc_auc_score(y[5000:], RareClassifier().fit(X[:5000], y[:5000]).predict_proba(X[5000:])[:, 1]) > 0.86
    )


def test_each_of_several_classes_is_learned_from_text_without_spaces():
    random = np.random.default_rng(0)
    y, letters = random.choice(3, 700, p=[0.7, 0.2, 0.1]), list("的一是在不了有和人这中大为上个国我以要他")
    texts = [
        "".join([*random.choice(letters, 9), ["", "退款", "诈骗"][code], *random.choice(letters, 9)])
        for code in y
    ]
    X = pl.DataFrame({"text": texts})
    assert np.mean(RareClassifier().fit(X[:500], y[:500]).predict(X[500:]) == y[500:]) > 0.95


def test_a_wide_sparse_matrix_is_learned_saved_and_explained(tmp_path):
    X = sparse.random_array((1500, 600), density=0.02, format="csr", random_state=0).ceil()
    y = X[:, 100:110].sum(axis=1) > 0
    save(RareClassifier().fit(X[:1000], y[:1000]), tmp_path / "model.rarekin")
    model = load(tmp_path / "model.rarekin")
    risk = model.predict_proba(X[1000:])[:, 1]
    assert roc_auc_score(y[1000:], risk) > 0.95
    np.testing.assert_array_equal(model.predict_proba(X[1000:1005].toarray())[:, 1], risk[:5])
    assert len(set(np.argsort(-model.feature_importances_)[:10]) & set(range(100, 110))) >= 8
    total = model.contributions(X[1000:1001])["contribution"].sum() + model.expected_value_
    assert total == pytest.approx(risk[0])


def test_a_bad_day_is_learned_and_later_days_are_still_ranked():
    random = np.random.default_rng(0)
    day, size = (
        np.r_[random.integers(0, 100, 3000), random.integers(100, 130, 1000)],
        random.normal(size=4000),
    )
    is_storm = (day % 17 == 3) & (day < 100)
    y = random.random(4000) < expit(2 * size - 4 + 4 * is_storm)
    X = pd.DataFrame({"when": np.datetime64("2024-01-01") + day, "size": size})
    risk = RareClassifier(auto=False).fit(X[:2000], y[:2000]).predict_proba(X)[:, 1]
    assert roc_auc_score(y[2000:3000], risk[2000:3000]) > roc_auc_score(y[2000:3000], size[2000:3000]) + 0.02
    assert roc_auc_score(y[3000:], risk[3000:]) > roc_auc_score(y[3000:], size[3000:]) - 0.03


@pytest.mark.parametrize("seed", range(3))
def test_an_idle_date_and_a_serial_number_cost_later_rows_little(seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(3000, 3)), columns=list("abc"))
    y = X["a"] + X["b"] + 0.5 * random.normal(size=3000) > 2
    dated = X.assign(day=np.datetime64("2024-01-01") + np.arange(3000) // 3, number=np.arange(3000))
    plain, found = (
        f1_score(y[600:], RareClassifier().fit(T[:600], y[:600]).predict(T[600:])) for T in (X, dated)
    )
    assert found > plain - 0.05


def test_with_a_time_the_flagged_share_carries_over_to_later_rows():
    random = np.random.default_rng(0)
    day, size = np.sort(random.integers(0, 1095, 4500)), random.normal(size=4500)
    y = random.random(4500) < expit(size - 3 + np.where((day > 450) & (day < 550), -3, 0))
    X, past = pd.DataFrame({"size": size, "year": 1994 + day // 365, "day": day + 0.5}), day < 730
    model = RareClassifier().fit(X[past], y[past], time=day[past])
    promised = np.mean(model.held_out_.proba[:, 1] > model.threshold_)
    assert model.predict(X[~past]).mean() == pytest.approx(promised, abs=0.04)
    assert model.feature_importances_[0] == 1


@pytest.mark.parametrize("shape", [(5,), (6, 6)])
def test_cells_that_repeat_get_their_true_rates_and_a_narrow_interval(shape):
    random = np.random.default_rng(0)
    cells = np.indices(shape).reshape(len(shape), -1).T.astype(str).astype(object) + "x"
    rates = random.permutation(np.resize([0.5, 0.02, 0.6, 0.05, 0.02], len(cells)))
    cell = np.repeat(np.arange(len(cells)), 600)
    model = RareClassifier().fit(cells[cell], random.random(len(cell)) < rates[cell])
    np.testing.assert_allclose(model.predict_proba(cells)[:, 1], rates, atol=0.08)
    assert model.quality_.auc.high - model.quality_.auc.low < 0.03


def test_rare_rows_drawn_again_at_random_are_not_taken_for_natural_repeats():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 4, (600, 6)), np.arange(600) < 60
    rows = np.r_[np.arange(600), random.integers(0, 60, 300)]
    assert RareClassifier(pos_label=True).fit(X[rows], y[rows]).quality_.auc.value < 0.65


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 12))
def test_a_samples_log_odds_ignore_its_own_folds_labels(seed, n_values):
    random = np.random.default_rng(seed)
    index, y = np.unique(random.integers(0, n_values, 200), return_inverse=True)[1], np.arange(200) % 7 == 0
    fit = cross_fit(y, random.integers(1, 4, 200).astype(float))
    oof, rate = fit.log_odds(index).oof[:, 0], fit.rates[0]
    others = (index[:, None] == index) & (fit.folds[:, None] != fit.folds)
    hits, misses = others @ (fit.weights * y) / rate, others @ (fit.weights * ~y) / (1 - rate)
    # One prior, of at most 20 samples, must explain every value.
    priors = ((hits - np.exp(oof) * misses) / np.expm1(oof + 1e-300))[np.abs(oof) > 1e-3]
    np.testing.assert_allclose(priors, priors[:1].repeat(len(priors)), rtol=1e-6)
    assert ((priors > 1.49) & (priors < 20.01)).all()


def test_the_logistic_folds_agree_with_scikit_learn():
    matrix = sparse.random_array((400, 50), density=0.1, format="csr", random_state=0, dtype=np.float32)
    y = matrix @ np.linspace(-3, 3, 50) + np.random.default_rng(0).logistic(size=400) > 1
    fit, expected = cross_fit(y), np.empty(400)
    for fold in range(N_FOLDS):
        own = fit.folds == fold
        expected[own] = LogisticRegression(C=1.0).fit(matrix[~own], y[~own]).decision_function(matrix[own])
    found = fit.logistic(matrix, np.arange(400), 1.0).oof[:, 0]
    np.testing.assert_allclose(found - found.mean(), expected - expected.mean(), atol=0.08)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text("abBé ,.7", max_size=12), min_size=2, max_size=8))
def test_texts_are_as_alike_as_under_scikit_learns_tf_idf(texts):
    def characters(text):
        padded = f" {text.lower()} "
        return [padded[at : at + n] for n in range(1, 5) for at in range(len(padded) - n + 1)]

    def words(text):
        found = re.findall(r"\w+", text.lower())
        return found + [" ".join(pair) for pair in pairwise(found)]

    expected = np.zeros((len(texts), len(texts)))
    for analyzer in characters, words:
        if max(Counter(gram for text in texts for gram in set(analyzer(text))).values(), default=0) > 1:
            part = TfidfVectorizer(analyzer=analyzer, min_df=2, sublinear_tf=True).fit_transform(texts)
            expected += (part @ part.T).toarray() / 2
    matrix = Vectorizer.fit(texts, np.ones(len(texts)))[0].transform(texts)
    np.testing.assert_allclose((matrix @ matrix.T).toarray(), expected, atol=1e-5)


@pytest.mark.parametrize(("first", "word"), [(0x4E00, "漏油"), (0x0E01, "รั่วไหล")])
def test_a_late_word_in_a_long_text_without_spaces_is_learned_and_named(first, word):
    random, y = np.random.default_rng(0), np.arange(400) % 4 == 0
    others = ["".join(chr(first + at) for at in random.integers(46, size=len(word))) for _ in range(60)]
    texts = [
        "".join([*random.choice(others, 320 // len(word)), word if is_rare else others[0], others[1]])
        for is_rare in y
    ]
    X = pl.DataFrame({"note": texts})
    model = RareClassifier().fit(X[:300], y[:300])
    assert roc_auc_score(y[300:], model.predict_proba(X[300:])[:, 1]) > 0.9
    named = model.explain_words(X[300])["word"][0]
    assert len(named) <= 5
    assert len(set(named) & set(word)) >= 2


def test_an_unused_column_leaves_no_value_behind_and_may_hold_anything():
    X, y, _ = orders(1500, 0)
    X = X.assign(
        mail=[f"person{row % 700}@example.org" for row in range(1500)],
        phone=np.random.default_rng(0).permutation(1500) * 7 + 5_550_000_001,
        office="Head office",
    )
    model = RareClassifier().fit(X, y)
    unused = [name for name, use in model._summary().columns.items() if not use.is_used]
    assert unused == ["order", "mail", "phone", "office"]
    kept = json.dumps(model.encoder_._export_state(), default=np.ndarray.tolist)
    assert not [part for part in (X["order"][0], "example.org", "55500", "Head office") if part in kept]
    for other in None, "?":
        changed = X[:20].assign(**dict.fromkeys(unused, other))
        np.testing.assert_array_equal(model.predict_proba(changed), model.predict_proba(X[:20]))
