"""KRNN and PNN, against worked examples and against a walk over sorted rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, norm

from rarekin import RarekinError, RarekinWarning
from rarekin.rivals import KRNNClassifier, PNNClassifier
from rarekin.scoring.metrics import wilson_interval

LINE = np.arange(1.0, 41)[:, None]
RARE = np.isin(LINE[:, 0], [3, 4, 10, 30]).astype(int)


def close(expected):
    return pytest.approx(expected, abs=1e-6)


def neighbourhood(model, t):
    labels = model.explain([[t]], n=None)["label"].to_list()
    return labels.count(1), labels.count(0)


@pytest.mark.parametrize(
    ("t", "k", "a", "n", "lower", "p"),
    [
        (0, 1, 2, 2, 0.182400, 0.891198),
        (0, 3, 3, 7, 0.126877, 0.300995),
        (3.2, 1, 2, 0, 0.425031, 0.987805),
        (20.2, 1, 2, 19, 0.032033, 0.096200),
    ],
)
def test_krnn_on_a_line(t, k, a, n, lower, p):
    model = KRNNClassifier(k).fit(LINE, RARE)
    assert model.upper_share_ == close(0.178022)
    assert neighbourhood(model, t) == (a, n)
    assert wilson_interval(np.array(a), a + n, norm.ppf(0.95))[0] == close(lower)
    assert model.predict_proba([[t]])[0, 1] == close(p)


@pytest.mark.parametrize(
    ("t", "r", "error", "p"),
    [(3.2, 2, 0.450908, 1), (8.9, 10, 0.913763, 2 / 3), (20.2, 21, 0.959736, 2 / 21)],
)
def test_pnn_on_a_line(t, r, error, p):
    model = PNNClassifier().fit(LINE, RARE)
    assert model.upper_share_ == close(0.945856)
    assert neighbourhood(model, t) == (2, r - 2)
    assert wilson_interval(np.array(r - 2), r, norm.ppf(0.9))[1] == close(error)
    assert model.predict_proba([[t]])[0, 1] == close(p)


def wilson(count, n, level):
    return binomtest(int(count), int(n)).proportion_ci(level, "wilson")


def plain_krnn(distances, y, k):
    N, P = len(y), y.sum()
    kth = np.sort(distances[y])[min(k, P) - 1]
    border = distances[~y & (distances > kth)].min(initial=np.inf)
    a, n = (distances[y] < border).sum(), (distances[~y] <= kth).sum()
    unusual = wilson(a, a + n, 0.9).low > P / N + norm.ppf(0.95) * np.sqrt(P * (N - P) / N**3)
    odds_ratio = (a / n) / (P / (N - P)) if unusual and n else 1
    return (a + 1 / N) / (a + n / odds_ratio + 2 / N)


def plain_pnn(distances, y, k):
    h = min((k + 1) // 2, y.sum())
    inside = y[distances <= np.sort(distances[y])[h - 1]]
    fewer_negatives = wilson((~inside).sum(), len(inside), 0.8).high < wilson((~y).sum(), len(y), 0.8).high
    return (
        max(inside.mean(), h / (2 * h - 1)) if len(inside) > 2 * h - 1 and fewer_negatives else inside.mean()
    )


@settings(max_examples=25)
@pytest.mark.parametrize(("kind", "plain"), [(KRNNClassifier, plain_krnn), (PNNClassifier, plain_pnn)])
@given(seed=st.integers(0, 10_000), k=st.sampled_from([1, 3, 5, 41]), levels=st.sampled_from([2, 6, 1000]))
def test_counts_and_minima_equal_a_walk(kind, plain, seed, k, levels):
    rng = np.random.default_rng(seed)
    X, queries = rng.integers(0, levels, (150, 2)), rng.integers(-1, levels + 1, (8, 2))
    y = np.append([True, False], rng.random(148) < 0.3 * X[2:, 0] / levels)
    expected = [plain(((X - query) ** 2.0).sum(axis=1), y, k) for query in queries]
    assert kind(k).fit(X, y).predict_proba(queries)[:, 1] == close(expected)


@pytest.mark.parametrize("labels", [["common", "rare"], ["ok", "fraud"]])
def test_one_half_flags_nothing_however_the_labels_sort(labels):
    with pytest.warns(RarekinWarning, match="even n_neighbors"):
        model = PNNClassifier(4).fit(LINE, np.array(labels)[RARE])
    assert model.predict_proba([[8.9]])[0] == close([0.5, 0.5])
    assert model.predict([[8.9]]).tolist() == labels[:1]


@pytest.mark.parametrize("kind", [KRNNClassifier, PNNClassifier])
@pytest.mark.parametrize(("y", "message"), [([0, 1, 2], "target has 3"), ([1, 1, 1], "only one class")])
def test_only_two_classes_will_do(kind, y, message):
    with pytest.raises(RarekinError, match=message):
        kind().fit([[0], [1], [2]], y)


@pytest.mark.parametrize("kind", [KRNNClassifier, PNNClassifier])
def test_an_explanation_shows_the_nearest_rows_of_the_neighbourhood(kind):
    shown = kind().fit(LINE, RARE).explain([[20.2]], n=3).filter(label=0)
    assert LINE[shown["row"], 0].tolist() == [20, 21, 19]
