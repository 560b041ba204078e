from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from rarekin.scoring.shapley import choose_background, shapley_values


def sampled(model, queries, background):
    return shapley_values(
        *queries.shape,
        model(background),
        lambda block: queries[block, None] != background,
        lambda query, row, taken: model(np.where(taken, queries[query], background[row])),
    )


def enumerated(model, query, background):
    values, orders = np.zeros(len(query)), list(permutations(range(len(query))))
    for order in orders:
        hybrids = background.copy()
        for column in order:
            before = model(hybrids).mean()
            hybrids[:, column] = query[column]
            values[column] += model(hybrids).mean() - before
    return values / len(orders)


def pairwise(rows):
    return rows[:, 0] * rows[:, 1] - np.sin(rows[:, 1] + rows[:, 2]) + rows[:, 3] ** 2


def risk(rows):
    return expit(rows[:, 0] * rows[:, 1] * rows[:, 2] + 2 * rows[:, 3] - 3)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 4))
def test_interactions_of_two_columns_are_exact(seed, n_values):
    rows = np.random.default_rng(seed).integers(n_values, size=(7, 4)).astype(float)
    expected = [enumerated(pairwise, query, rows[2:]) for query in rows[:2]]
    np.testing.assert_allclose(sampled(pairwise, rows[:2], rows[2:]), expected, atol=1e-12)


def test_deeper_interactions_are_near_the_values_over_all_rows():
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    queries = rows[np.argsort(-risk(rows))[:200:20]]
    found = sampled(risk, queries, rows[choose_background(risk(rows), rows, 4)])
    assert np.abs(found - [enumerated(risk, query, rows) for query in queries]).mean() < 0.015


def test_values_add_up_spare_unused_columns_and_ignore_the_batch():
    rows = np.random.default_rng(1).normal(size=(216, 40)).round()
    queries, background = rows[16:], rows[:16]
    found = sampled(risk, queries, background)
    np.testing.assert_allclose(found.sum(axis=1), risk(queries) - risk(background).mean(), atol=1e-14)
    assert not found[:, 4:].any()
    np.testing.assert_array_equal(sampled(risk, queries[[150, 3]], background), found[[150, 3]])
    assert not sampled(risk, background[:1], background[:1]).any()
    assert sampled(risk, queries[:0], background).shape == (0, 40)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_a_few_columns_among_very_many_get_their_exact_values_and_the_rest_zero(seed):
    random = np.random.default_rng(seed)
    rows, used = random.normal(size=(18, 600)), random.choice(600, 4, replace=False)
    expected = np.zeros((2, 600))
    expected[:, used] = [enumerated(pairwise, query, rows[2:, used]) for query in rows[:2, used]]
    found = sampled(lambda hybrids: pairwise(hybrids[:, used]), rows[:2], rows[2:])
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_where_all_of_very_many_columns_count_the_scores_are_few_and_the_main_values_exact():
    random, n_scored = np.random.default_rng(0), []
    rows, slopes = random.normal(size=(19, 1200)), random.permutation(1 / np.arange(1, 1201))

    def linear(hybrids):
        n_scored.append(len(hybrids))
        return (hybrids * slopes).sum(axis=1)

    found, expected = sampled(linear, rows[:3], rows[3:]), (rows[:3] - rows[3:].mean(axis=0)) * slopes
    assert sum(n_scored) <= 3 * 16 * 2 * 192
    main = np.argsort(-np.abs(expected))[:, :20]
    np.testing.assert_allclose(*(np.take_along_axis(each, main, 1) for each in (found, expected)), atol=1e-12)
    np.testing.assert_allclose(found.sum(axis=1), expected.sum(axis=1), atol=1e-12)
    np.testing.assert_array_equal(sampled(linear, rows[1:2], rows[3:]), found[1:2])


def test_the_background_has_each_rare_value_as_often_as_the_table():
    random = np.random.default_rng(3)
    flags, scores = (random.random((4000, 6)) < 0.1) * 1.0, random.random(4000)
    chosen = choose_background(scores, flags, 6)
    np.testing.assert_allclose(flags[chosen].mean(axis=0), flags.mean(axis=0), atol=0.02)


@pytest.mark.parametrize("n_columns", [3, 100])
def test_the_background_has_the_weighted_mean_of_skewed_scores(n_columns):
    scores = np.random.default_rng(2).beta(0.1, 5, 5000)
    for weights in (None, np.where(scores > 0.05, 1.0, 10.0)):
        chosen = choose_background(scores, np.sin(np.arange(5000.0))[:, None], n_columns, weights)
        assert scores[chosen].mean() == pytest.approx(np.average(scores, weights=weights), rel=0.03)
