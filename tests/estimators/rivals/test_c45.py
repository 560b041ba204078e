import datetime as dt
import re
from statistics import NormalDist

import numba
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from benchmarks import weka
from rarekin import RarekinError
from rarekin.engine.trees.c45.splits import _score_numeric
from rarekin.engine.trees.c45.tree import expected_errors
from rarekin.estimators.rivals.c45 import C45Classifier

OPTIONS = {"-U -M 1": {"pruned": False, "min_leaf": 1}, "-C 0.25 -M 2": {}}


def unpruned():
    return C45Classifier(pruned=False, min_leaf=1)


def test_a_gap_takes_both_branches_and_the_threshold_is_a_training_value():
    tree = unpruned().fit(np.c_[[1, 2, 3, 4, 8, 9, np.nan]], [0, 0, 0, 0, 1, 1, 1])
    assert tree.export_text() == "x0 <= 4: 0 (4.67/0.67)\nx0 > 4: 1 (2.33)"
    assert tree.predict_proba([[4], [4.5], [np.nan]])[:, 1] == pytest.approx([1 / 7, 1, 3 / 7])


def test_the_gain_and_ratio_of_a_numeric_cut_with_a_gap():
    score = numba.njit(lambda *arguments: _score_numeric(*arguments))  # Only compiled code can call it.
    values, codes = np.array([1.0, 2, 3, 4, 8, 9]), np.array([0, 0, 0, 0, 1, 1])
    found = score(
        values, np.arange(6), codes, np.ones(6), np.array([4.0, 2.0]), np.zeros(2), 7.0, 1.0, np.zeros(1)
    )
    assert found == pytest.approx((0.455407, 0.330296, 6), abs=1e-6)


def test_pruning_drops_a_branch_that_saves_one_row():
    X, y = pl.DataFrame({"v": ["a"] * 6 + ["b"] * 9 + ["c"]}), [0] * 15 + [1]
    assert (unpruned().fit(X, y).n_leaves_, C45Classifier().fit(X, y).n_leaves_) == (3, 1)
    assert C45Classifier().fit(X, y).export_text() == "0 (16/1)"


@pytest.mark.parametrize(
    ("n", "errors", "estimate"), [(6, 0, 1.237797), (9, 0, 1.284804), (1, 0, 0.75), (16, 1, 2.475715)]
)
def test_estimates_of_error(n, errors, estimate):
    leaf = np.array([[n - errors, errors]], dtype=float)
    assert expected_errors(leaf, 0.25, NormalDist().inv_cdf(0.75)) == pytest.approx(estimate, abs=1e-6)


def test_all_thirty_trees_equal_those_of_j48(testdata):
    oracle = pl.read_csv(testdata / "oracle" / "j48.csv", infer_schema_length=None)
    assert len(oracle) == 30
    for name, options, _, _, leaves, size, root, threshold, errors in oracle.rows():
        table = pl.read_csv(testdata / "data" / "paper" / f"{name}.csv", infer_schema_length=None)
        X, y = table.drop("class"), table["class"].to_numpy()
        tree = C45Classifier(**OPTIONS[options]).fit(X, y)
        column, cut = re.match(r"(.+) <= ([^:\n]+)", tree.export_text()).groups()
        found = (tree.n_leaves_, tree.n_nodes_, column, float(cut), (tree.predict(X) != y).sum())
        assert found == (leaves, size, root, pytest.approx(threshold, abs=1e-6), errors), (name, options)


def random_table(seed):
    """Codes and numbers with gaps, and a last column of classes that depends on them."""
    rng = np.random.default_rng(seed)
    n, n_classes = rng.integers(15, 400), rng.integers(2, 4)
    n_values = rng.choice([0, 0, 0, 2, 3, 5, 12], rng.integers(1, 7)).tolist()
    X = np.column_stack([rng.integers(0, v, n) if v else rng.normal(size=n).round(1) for v in n_values])
    signal = np.sin(X @ rng.normal(size=len(n_values))) + rng.normal(size=n) * rng.choice([0.1, 0.5])
    y = np.searchsorted(np.quantile(signal, [0.6, 0.85][: n_classes - 1]), signal)
    X = np.where(rng.random(X.shape) < rng.choice([0, 0.05, 0.25]), np.nan, X)
    return np.column_stack([X, y]), [*n_values, n_classes]


def as_frame(table, n_values):
    columns = zip(table.T[:-1], n_values, strict=False)
    return pd.DataFrame(
        {f"x{i}": pd.Categorical(x, range(n)) if n else x for i, (x, n) in enumerate(columns)}
    )


@pytest.mark.skipif(not weka.is_installed(), reason="Weka or a JDK is not installed")
def test_trees_with_nominal_columns_and_gaps_equal_those_of_j48():
    options = OPTIONS | {"-C 0.1 -M 5": {"confidence": 0.1, "min_leaf": 5}}
    cases = [(*random_table(seed), flags) for seed in range(60) for flags in options]
    jobs = [weka.Job(f"weka.classifiers.trees.J48 {flags}", t[10:], t, n) for t, n, flags in cases]
    for (table, n_values, flags), theirs in zip(cases, weka.run(jobs), strict=True):
        X = as_frame(table, n_values)
        tree = C45Classifier(**options[flags]).fit(X[10:], table[10:, -1].astype(int))
        assert (tree.n_leaves_, tree.n_nodes_) == (theirs.leaves, theirs.nodes)
        np.testing.assert_allclose(tree.predict_proba(X), theirs.probabilities[:, tree.classes_], atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_explanations_add_up_to_the_probabilities(seed):
    table, n_values = random_table(seed)
    X, y = as_frame(table, n_values), table[:, -1].astype(int)
    tree = unpruned().fit(X[10:], y[10:])
    query, row, label, weight = (column.to_numpy() for column in tree.explain(X, n=None))
    sums = np.zeros((len(X), len(tree.classes_)))
    np.add.at(sums, (query, label), weight)
    np.testing.assert_allclose(sums, tree.predict_proba(X), atol=1e-5)
    assert (y[10:][row] == label).all()


WORDS = {"colour": ["red"] * 4 + ["blue"] * 2 + [None], "size": [1, 2, None, 2, 1, 2, 1]}


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame, pa.table])
def test_an_unseen_value_counts_as_missing(kind):
    tree = unpruned().fit(kind(WORDS), ["ok"] * 4 + ["bad"] * 3)
    queries = kind({"colour": ["blue", "green", None], "size": [1, 1, 1]})
    assert tree.predict_proba(queries)[:, 0] == pytest.approx([1, 3 / 7, 3 / 7])


def test_a_declared_value_without_rows_is_a_leaf_that_answers_as_its_parent():
    kind = pl.Enum(["red", "green", "blue"])
    tree = unpruned().fit(pl.DataFrame({"c": ["red"] * 4 + ["blue"] * 2}, {"c": kind}), [0, 0, 0, 0, 1, 1])
    assert tree.export_text() == "c = red: 0 (4)\nc = green: 0 (0)\nc = blue: 1 (2)"
    green = pl.DataFrame({"c": ["green"]})
    assert tree.predict_proba(green)[0, 1] == pytest.approx(1 / 3)
    assert tree.explain(green)["weight"].to_list() == pytest.approx([1 / 6] * 6)


@pytest.mark.parametrize("named", [[0], ["x0"], [True]])
def test_codes_can_be_named_as_nominal(named):
    X, y = np.repeat([[1.0], [2], [3]], 3, axis=0), np.repeat([0, 1, 0], 3)
    assert C45Classifier(categorical_features=named).fit(X, y).n_nodes_ == 4


def test_dates_are_cut_like_numbers():
    X = pl.DataFrame({"day": [dt.date(2024, 1, day) for day in (1, 2, 20, 21)]})
    assert C45Classifier().fit(X, [0, 0, 1, 1]).export_text().startswith("day <= 2024-01-02: 0")


def test_a_tree_deeper_than_pythons_stack_limit():
    x = np.arange(1100)
    tree = C45Classifier(min_leaf=1).fit(x[:, None], x % 2, sample_weight=np.full(len(x), 30))
    assert tree.n_leaves_ == len(x)
    assert (tree.predict(x[:, None]) == x % 2).all()


def test_an_infinite_value_is_named():
    with pytest.raises(RarekinError, match="'size' holds an infinite value in row 1"):
        C45Classifier().fit(pl.DataFrame({"size": [1.0, np.inf]}), [0, 1])
