import pickle
import zipfile
from copy import copy
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logit
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score, roc_auc_score

import rarekin
from rarekin import RareClassifier, RareDetector, RarekinError, RarekinWarning
from rarekin.core.state import SavedState
from rarekin.estimators.chunks import Chunk
from rarekin.estimators.detector import learner, sampling
from rarekin.estimators.protocols import TableLearner

WORDS = ["pump", "valve", "seal", "motor", "checked", "cleaned", "noisy", "the", "was", "and", "belt", "oil"]


def claims(n_rows, seed):
    """The positives are no outliers: they have a word in their remark, and a somewhat high speed."""
    random = np.random.default_rng(seed)
    y, country = random.random(n_rows) < 0.08, random.choice(["fr", "us", "uk"], n_rows)
    last_words = np.where(y, "leaking", random.choice(["dry", "fine", "worn", "new", "loose"], n_rows))
    columns = {
        "claim": [f"C{seed}-{number:05}x" for number in range(n_rows)],
        "serial": 7_654_321 + np.arange(n_rows),
        "size": pl.Series(random.lognormal(size=n_rows)).scatter(range(0, n_rows, 9), None),
        "speed": random.normal(size=n_rows) + y,
        "country": country,
        "currency": [{"fr": "EUR", "us": "USD", "uk": "GBP"}[own] for own in country],
        "shop": [f"shop {number}" for number in random.integers(40, size=n_rows)],
        "day": np.datetime64("2024-01-01") + random.integers(300, size=n_rows),
        "remark": [" ".join([*random.choice(WORDS, 5), word]) for word in last_words],
    }
    return pl.DataFrame(columns), y * 1


def first_known(y, n_positives, n_negatives=0):
    known = np.full(len(y), -1)
    known[np.flatnonzero(y)[:n_positives]], known[np.flatnonzero(y == 0)[:n_negatives]] = 1, 0
    return known


def two_kinds(seed, n_rows=1500):
    """Harmless rows lie far out on one side, and the positives less far on another."""
    X = np.random.default_rng(seed).normal(size=(n_rows, 6))
    X[:300, 0] = 12 + X[:300, 0] / 4
    X[:300, 1:] = 3 + X[:300, 1:] / 4
    X[300:340, 3:5] -= 4
    return X, ((np.arange(n_rows) >= 300) & (np.arange(n_rows) < 340)) * 1


TABLE, Y = claims(600, 0)
NEW, NEW_Y = claims(300, 1)
STAGES = {
    "none": np.full(600, -1),
    "negatives": first_known(Y, 0, 10),
    "positives": first_known(Y, 5),
    "both": first_known(Y, 10, 30),
    "most": first_known(Y, 30, 400),
}


@pytest.fixture(scope="module", params=STAGES)
def fitted(request):
    return RareDetector().fit(TABLE, STAGES[request.param])


def test_suspicion_follows_score_samples_without_ties_even_far_out(fitted):
    far = NEW[[1] * 4].with_columns(speed=pl.Series([1e3, 1e5, 1e7, 1e9]))
    rows = pl.concat([NEW, far])
    suspicion = fitted.suspicion(rows)
    assert ((suspicion > 0) & (suspicion < 1)).all()
    assert len(np.unique(suspicion)) == len(rows)
    np.testing.assert_array_equal(suspicion.argsort(), (-fitted.score_samples(rows)).argsort())


def test_contributions_add_up_to_the_log_odds_and_ids_get_none(fitted):
    parts = fitted.contributions(NEW[:4])
    sums = parts["contribution"].to_numpy().reshape(4, -1).sum(axis=1)
    np.testing.assert_allclose(sums + fitted.expected_value_, logit(fitted.suspicion(NEW[:4])), atol=1e-5)
    assert not parts.filter(pl.col("column").is_in(["claim", "serial"]))["contribution"].to_numpy().any()


def test_a_saved_detector_gives_the_same_answers_and_holds_no_id(fitted, tmp_path):
    rarekin.save(fitted, path := tmp_path / "m.rarekin")
    loaded = rarekin.load(path)
    assert isinstance(loaded, TableLearner)
    np.testing.assert_array_equal(loaded.decision_function(NEW), fitted.decision_function(NEW))
    np.testing.assert_array_equal(loaded._summary().oof, fitted._summary().oof)
    np.testing.assert_array_equal(loaded._diverse(NEW, 9), fitted._diverse(NEW, 9))
    assert loaded.explain(NEW[:3]).equals(fitted.explain(NEW[:3]))
    with zipfile.ZipFile(path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"C0-00" not in content
    assert b"76546" not in content
    assert not loaded._summary().columns["serial"].is_used


def test_a_score_depends_on_no_other_row_nor_on_the_library(fitted):
    scores = fitted.score_samples(NEW)
    np.testing.assert_allclose(fitted.score_samples(NEW.row(7, named=True)), scores[7], atol=1e-6)
    np.testing.assert_allclose(fitted.score_samples(NEW[:20].to_pandas()), scores[:20], atol=1e-6)


def test_the_order_of_the_training_rows_makes_no_difference():
    X, y = two_kinds(0)
    known = first_known(y, 4, 4)
    forwards, backwards = RareDetector().fit(X, known), RareDetector().fit(X[::-1], known[::-1])
    np.testing.assert_allclose(forwards.score_samples(X), backwards.score_samples(X), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "reasons"),
    [
        ({"country": "tv"}, {"country"}),
        ({"country": "fr", "currency": "USD"}, {"country", "currency"}),
        ({"speed": 40.0}, {"speed"}),
    ],
)
@pytest.mark.parametrize("is_in_training", [True, False])
def test_a_rare_value_or_combination_is_suspect_and_is_named(change, reasons, is_in_training):
    table, new = TABLE.drop("remark"), NEW.drop("remark")
    odd = new[1:4].with_columns(**{name: pl.lit(value) for name, value in change.items()})
    detector = RareDetector().fit(pl.concat([table, odd[:1]]) if is_in_training else table)
    assert detector.suspicion(odd).min() > np.quantile(detector.suspicion(new), 0.97)
    assert detector.contributions(odd[:1]).sort("contribution")["column"][-1] in reasons


def test_an_average_hides_neither_one_wild_value_nor_a_mismatch_between_large_groups():
    random = np.random.default_rng(0)
    X, group = random.normal(size=(2000, 30)), random.integers(3, size=2000)
    X[range(5), range(5)] = 10
    assert set(RareDetector().fit(X).score_samples(X).argsort()[:5]) == set(range(5))
    other = (group + (np.arange(2000) < 5)) % 3
    table = pl.DataFrame({"x": X[:, -1], "a": np.take(list("abc"), group), "b": np.take(list("xyz"), other)})
    assert set(RareDetector().fit(table).score_samples(table).argsort()[:5]) == set(range(5))


def test_a_short_tables_wild_value_is_not_hidden_by_lesser_ones():
    X = np.random.default_rng(1).normal(size=(300, 20))
    X[:3, 0] = -20, 5, 5.5
    assert RareDetector().fit(X).score_samples(X).argmin() == 0


def test_a_later_date_is_not_suspect():
    detector, later = RareDetector().fit(TABLE), NEW.with_columns(pl.col("day") + pl.duration(weeks=200))
    assert (detector.predict(later) == -1).mean() < 0.2


@pytest.mark.parametrize("n_known", [0, 6])
def test_training_rows_score_as_new_ones_do(n_known):
    X, new = np.random.default_rng(0).normal(size=(2, 300, 12))
    known = np.where(np.arange(300) < n_known, 1, -1)
    detector = RareDetector().fit(X, known)
    scores = np.r_[detector.suspicion(X[n_known:]), detector.suspicion(new)]
    assert roc_auc_score(np.arange(len(scores)) < 300 - n_known, scores) == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(detector._summary().oof[n_known:, 0], scores[: 300 - n_known], atol=1e-5)


def test_held_out_scores_know_nothing_of_random_labels():
    known = np.random.default_rng(5).choice([1, 0, -1], 600, p=[0.15, 0.25, 0.6])
    detector = RareDetector().fit(TABLE, known)
    assert roc_auc_score(known[known >= 0], detector.suspicion(TABLE)[known >= 0]) > 0.9
    assert roc_auc_score(known[known >= 0], detector._summary().oof[known >= 0, 0]) < 0.6


def test_leaving_a_row_out_in_closed_form_is_near_a_refit():
    random = np.random.default_rng(0)
    x, ones = random.normal(size=(40, 2)), np.ones(40)
    covariance, truth = 2 * x @ x.T + 1, x[:, 0] + random.normal(size=40) > 0
    duals, changes = learner._laplace(covariance, truth, ones, 0 * ones)
    np.testing.assert_allclose(duals, truth - 1 / (1 + np.exp(-covariance @ duals)), atol=0.01)
    for row in range(5):
        rest = np.arange(40) != row
        without, _ = learner._laplace(covariance[rest][:, rest], truth[rest], ones[1:], 0 * ones[1:])
        assert covariance[row] @ duals + changes[row] == pytest.approx(
            covariance[row, rest] @ without, abs=0.05
        )


def test_one_positive_teaches_what_is_wanted():
    X, y = two_kinds(0)
    X[340:400, 1] += 9
    before, after = (RareDetector().fit(X, first_known(y, n)).suspicion(X) for n in (0, 1))
    assert average_precision_score(y, after) > max(average_precision_score(y, before) + 0.2, 0.7)


def test_a_few_positives_teach_the_words():
    detector = RareDetector().fit(TABLE, STAGES["positives"])
    assert average_precision_score(NEW_Y, detector.suspicion(NEW)) > 0.85
    assert detector.explain_words(NEW.filter(NEW_Y == 1)[:1], 1)["word"][0] == "leaking"
    assert TABLE.columns[detector.feature_importances_.argmax()] == "remark"


def test_with_every_label_it_ranks_as_the_classifier_does():
    table, new = TABLE.drop("remark"), NEW.drop("remark")
    detector = RareDetector().fit(table, Y)
    seed = detector.classifier_.random_state
    risk = RareClassifier(random_state=seed).fit(table, Y).predict_proba(new)[:, 1]
    assert spearmanr(detector.suspicion(new), risk).statistic > 0.999


def test_a_list_spends_little_on_near_copies_and_the_loop_gets_past_harmless_oddities():
    X, y = two_kinds(0)
    X[:300] = X[0] + (X[:300] - X[0]) / 100
    known, lists = np.full(len(y), -1), []
    for _ in range(4):
        detector = RareDetector().fit(X, known)
        candidates = np.argsort(-np.where(known < 0, detector.suspicion(X), 0))[: 20 * detector._CANDIDATES]
        lists.append(listed := candidates[detector._diverse(X[candidates], 20)])
        known[listed] = y[listed]
    assert (lists[0] < 300).sum() <= 3
    assert len(np.unique(lists)) == 80
    assert (known == 1).sum() >= 36
    assert sorted(detector._diverse(X[:5], 20)) == list(range(5))


def test_similar_rows_are_found_by_numbers_and_by_words():
    detector = RareDetector().fit(TABLE, STAGES["both"])
    np.testing.assert_array_equal(detector._similar_rows(TABLE[40:45], 3)[:, 0], np.arange(40, 45))
    found = detector.explain(TABLE[:2], n=2)
    assert found["label"].to_list() == STAGES["both"][found["row"]].tolist()
    assert len(found) == 2 * 3 * 2
    texts = RareDetector().fit(TABLE[["remark"]])
    assert Y[texts._similar_rows(NEW.filter(NEW_Y == 1)[["remark"]], 3)].mean() > 0.4


def test_a_long_table_is_sampled_alike_in_chunks_and_keeps_every_label(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_DRAWN", 200)
    known, table = STAGES["both"], TABLE.drop("claim")
    whole = Chunk(table, known, None, None, None, np.arange(600))
    chunks, streamed = [whole.take(rows) for rows in np.array_split(whole.rows, 7)[::-1]], RareDetector()
    kept = streamed._fit_in_passes(lambda function, merge, _: reduce(merge, map(function, chunks)))
    summary = streamed._summary()
    assert set(np.flatnonzero(known >= 0)) <= set(kept.rows)
    assert len(kept.rows) <= 240
    assert kept.X.equals(table[summary.positions])
    assert summary.weights.sum() == pytest.approx(600)
    np.testing.assert_array_equal(streamed._similar_rows(table[kept.rows[-3:]], 1)[:, 0], kept.rows[-3:])
    in_memory, new = RareDetector().fit(table, known), NEW.drop("claim")
    np.testing.assert_allclose(streamed.score_samples(new), in_memory.score_samples(new), atol=1e-6)


@pytest.mark.parametrize(
    "y",
    [
        [1, None, 0, None],
        [1, np.nan, 0, -1],
        pd.Series([True, None, False, None], dtype="boolean"),
        pl.Series([1, None, 0, None]),
    ],
)
def test_an_unknown_label_may_be_a_gap(y):
    assert RareDetector().fit(np.eye(4), y)._summary().targets.tolist() == [1, -1, 0, -1]


def test_other_labels_are_not_guessed_at():
    with pytest.raises(RarekinError, match="1 for a positive row"):
        RareDetector().fit(np.eye(3), ["fraud", "ok", "ok"])
    with pytest.raises(RarekinError, match="one label a row"):
        RareDetector().fit(np.eye(3), [1, 0])
    with pytest.warns(RarekinWarning, match="y holds 2"):
        assert RareDetector().fit(np.eye(3), [1, 2, 2])._summary().targets.tolist() == [-1] * 3


def test_predict_flags_the_share_that_was_asked_for():
    X = two_kinds(0)[0]
    assert (RareDetector().fit_predict(X) == -1).sum() == 75
    assert (RareDetector(0.2).fit_predict(X) == -1).sum() == 300
    with pytest.raises(RarekinError, match="contamination"):
        RareDetector(0.7).fit(X)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_any_small_table_gets_finite_scores(data):
    values = st.sampled_from([0, 1, 2.5, -1e300, 1e300, 1e-300, np.nan])
    X = data.draw(arrays(float, st.tuples(st.integers(1, 6), st.integers(1, 3)), elements=values))
    y = data.draw(arrays(int, len(X), elements=st.sampled_from([1, 0, -1])))
    detector = pickle.loads(pickle.dumps(RareDetector().fit(X, y)))
    suspicion = detector.suspicion(np.vstack([X, np.full(X.shape[1], 1e300)]))
    assert ((suspicion > 0) & (suspicion < 1)).all()
    assert np.isfinite(detector._summary().oof).all()


def test_a_changed_model_file_gives_scores_or_an_error_of_ours():
    fitted = RareDetector().fit(TABLE[:150], first_known(Y[:150], 4, 4))
    state = fitted._export_state()
    parts = [state, state["encoder"], state["outliers"], state["learner"], *state["encoder"]["categories"]]
    changes = [lambda own: own[:-1], np.zeros_like, np.ones_like, lambda own: own[::-1], lambda own: own[:0]]
    outcomes = []
    for part, change in product(parts, changes):
        for name, array in [item for item in part.items() if isinstance(item[1], np.ndarray)]:
            part[name], changed = change(array), copy(fitted)
            try:
                changed._import_state(SavedState(state))
            except RarekinError:
                outcomes.append("refused")
            else:
                outcomes.append("scored" if np.isfinite(changed.score_samples(NEW[:2])).all() else name)
            part[name] = array
    assert set(outcomes) == {"refused", "scored"}
