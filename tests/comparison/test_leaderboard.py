import numpy as np
import pytest

from rarekin.comparison.results import Leaderboard


def leaderboard(values):
    values = np.array(values, dtype=float)
    return Leaderboard(
        "auc", [f"set{i}" for i in range(len(values))], list("ABCD"[: values.shape[1]]), values
    )


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (
            [[0.9, 0.8, 0.7], [0.9, 0.7, 0.8]] * 6,
            "Over 12 data sets A has the best AUC, significantly ahead of every",
        ),
        (
            [[0.9, 0.8, 0.1], [0.8, 0.9, 0.1]] * 6,
            "no single winner: A ranks first on AUC and is significantly ahead of C,",
        ),
        ([[0.5] * 3, [0.7] * 3, [0.9] * 3], "there is no winner"),
        ([[0.9, 0.8, 0.7]] * 2, "there is no winner"),
        ([[0.7, 0.9]], "B scored the highest AUC (90.00%), but the rank tests can name no winner"),
        ([[0.7], [0.9]], "Only A gave results, with a mean AUC of 80.00%"),
        ([[0.7, np.nan], [np.nan, 0.9]], "too many runs failed"),
        ([[np.nan, np.nan]], "every method failed"),
    ],
)
def test_a_winner_is_named_only_if_the_tests_find_one(values, words):
    assert words in leaderboard(values).conclusion()


def test_failures_cost_the_ranks_as_few_scores_as_they_can():
    one_failure = np.random.default_rng(0).random((6, 3))
    one_failure[0, 0] = np.nan
    assert leaderboard(one_failure).left_out == ["set0"]
    assert leaderboard(one_failure).means == pytest.approx(one_failure[1:].mean(axis=0))
    one_failure[:4, 0] = np.nan
    assert leaderboard(one_failure).test.methods == ("B", "C")


def test_scores_that_differ_by_rounding_alone_are_tied():
    found = leaderboard([[0.1 + 0.2, 0.3, np.nan], [1, 1, 0.5]])
    assert found.best.tolist() == [[True, True, False]] * 2
    assert found.record("A", "B") == (0, 2, 0)
