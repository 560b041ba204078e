"""Small inputs on which other tools go wrong."""

import tracemalloc
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import FixedThresholdClassifier

from rarekin import KNeighborsClassifier, NearestNeighbors, RarekinWarning


def column(*values):
    return np.array(values, float)[:, None]


def chance(x, y, query, k, sample_weight=None, **parameters):
    model = KNeighborsClassifier(k, **parameters).fit(column(*x), y, sample_weight)
    return model.predict_proba([[query]])[0, 1]


def test_two_rare_rows():
    x, y = [0, 1, 2, 3, 4, 5, 6, 7, 20, 22], [0] * 8 + [1, 1]
    assert (chance(x, y, 21, 3), chance(x, y, 3.2, 3), chance(x, y, 21, 5)) == (2 / 3, 0, 2 / 5)


def test_one_rare_row_is_found_by_leaving_others_out():
    x, y = column(0, 1, 2, 3, 4, 5, 6, 7, 20, 22), [0] * 8 + [1, 1]
    assert_array_equal(KNeighborsClassifier(1).fit(x, y).predict(None), y)


def test_k_above_the_row_count_warns_and_uses_all_rows():
    with pytest.warns(RarekinWarning, match="is 5, but there are only 3 rows"):
        assert chance([0, 1, 5], [0, 0, 1], 4, 5) == 1 / 3


def test_timestamps_keep_their_digits():
    model = NearestNeighbors(n_neighbors=3).fit([[1700000000], [1700000003], [1700000007]])
    assert_array_equal(model.kneighbors([[1700000006]]), [[[1, 3, 6]], [[2, 1, 0]]])


@pytest.mark.parametrize("times", [1, 50, 100_000])
def test_float32_in_any_batch(times):
    rows = np.float32([[30000, 30000], [30001, 30000], [30003, 30000]])
    distances, found = (
        NearestNeighbors(n_neighbors=3).fit(rows).kneighbors(np.float32([[30002.5, 30000]] * times))
    )
    assert (distances == [0.5, 1.5, 2.5]).all()
    assert (found == [2, 1, 0]).all()


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_tie_for_the_last_place_is_shared(order):
    assert chance(np.take([4, 6, 9], order), np.take([0, 1, 0], order), 5, 1) == 1 / 2


@pytest.mark.parametrize("y", [[1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1]])
def test_more_copies_than_k(y):
    assert chance([2] * 6, y, 2, 3) == 1 / 3


def test_a_tied_vote_goes_to_the_first_class():
    model = KNeighborsClassifier(2).fit(column(1, 4, 9), ["fault", "ok", "ok"])
    assert model.predict_proba([[2]]).tolist() == [[0.5, 0.5]]
    assert model.predict([[2]]).tolist() == ["fault"]


def test_exact_matches_vote_alone():
    assert chance([3, 3, 3, 4, 8], [1, 1, 0, 0, 0], 3, 4, weights="distance") == 2 / 3


def test_a_row_is_left_out_and_its_twin_kept():
    distances, rows = NearestNeighbors(n_neighbors=1).fit(column(5, 5, 8)).kneighbors()
    assert (distances.ravel().tolist(), rows.ravel().tolist()) == ([0, 0, 3], [1, 0, 0])


def test_a_zero_row_is_at_cosine_distance_one():
    model = NearestNeighbors(n_neighbors=3, metric="cosine").fit([[0, 0], [3, 4], [-4, -3]])
    assert_allclose(model.kneighbors([[6, 8]]), [[[0, 1, 1.96]], [[1, 0, 2]]], atol=1e-15)


def test_weights_are_repeats():
    assert chance([0, 1, 3, 9], [0, 0, 1, 0], 1.4, 3, [1, 1, 4, 1]) == 1 / 3


def test_costs_move_the_cut():
    x, y = column(0, 1, 2, 3, 4, 20), [0, 0, 1, 0, 0, 0]
    cut = FixedThresholdClassifier(KNeighborsClassifier(), threshold=0.1).fit(x, y)
    assert (cut.predict_proba([[2]])[0, 1], cut.predict([[2]])[0]) == (0.2, 1)
    assert KNeighborsClassifier(class_weight={1: 9}).fit(x, y).predict([[2]])[0] == 1


def test_all_rows_give_the_honest_share():
    assert chance([1] * 10, [1] + [0] * 9, 1, "all") == 0.1


def test_every_k_from_one_search():
    model = KNeighborsClassifier("auto").fit(
        column(0, 1, 3, 7, 12, 20, 50, 54, 61), [0, 0, 0, 1, 0, 0, 1, 1, 1]
    )
    assert_allclose(model.k_scores_[[0, 2, 4]] * 9, [7, 8, 8])
    assert model.n_neighbors_ == model.k_scores_.argmax() + 1


def test_polars_frames_and_reordered_columns():
    table = pl.DataFrame({"a": [0, 1, 2, 8, 9], "b": [5, 5, 6, 1, 0]})
    model = KNeighborsClassifier(1).fit(table, pl.Series([0, 0, 0, 1, 1]))
    assert model.predict(pl.DataFrame({"a": [7], "b": [1]})).tolist() == [1]
    with pytest.raises(ValueError, match="same order"):
        model.predict(pl.DataFrame({"b": [1], "a": [7]}))


def traced_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_no_table_of_all_distances_is_held():
    x = np.arange(30_000.0)[:, None]
    model = NearestNeighbors(n_neighbors=1, n_jobs=2).fit(x)
    model.kneighbors(x[:1])
    (distances, rows), peak = traced_peak(lambda: model.kneighbors(x + 0.25))
    assert (distances == 0.25).all()
    assert_array_equal(rows.ravel(), x.ravel())
    assert peak < 20e6


def test_a_million_tied_rows_share_one_vote_in_little_memory():
    model = KNeighborsClassifier(3, n_jobs=2).fit(np.ones((1_000_000, 1)), np.arange(1_000_000) % 4 == 0)
    model.predict_proba([[1.0]])
    shares, peak = traced_peak(lambda: model.predict_proba(np.linspace(0, 2, 5000)[:, None]))
    assert_allclose(shares[:, 1], 0.25)
    assert peak < 20e6
