"""How faithful the reasons are, beside CatBoost's SHAP values, and what they cost.

python -m benchmarks.reasons faithful [TABLE...] [--rows N] [--trees N]
python -m benchmarks.reasons exact
python -m benchmarks.reasons wide
"""

import argparse
import math
import time
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from benchmarks import peers, protocol
from benchmarks.measuring import best_seconds, print_header, print_row
from rarekin import RareClassifier

N_RISKY, N_REASONS, N_DONORS = 50, 3, 100


def paths():
    return protocol.paths("mixed") | protocol.paths("field")


def split(name, max_rows=None):
    """Training rows, their labels and new rows: 70% and 30% of the table, or of `max_rows` of it."""
    X, y = protocol.load(paths()[name])
    rows = np.random.default_rng(0).permutation(len(X))[:max_rows]
    train, test = np.split(rows, [len(rows) * 7 // 10])
    return X.iloc[train], y[train], X.iloc[test]


def risks(model, rows):
    return model.predict_proba(rows)[:, 1]


def riskiest(model, rows, n=N_RISKY):
    return rows.iloc[np.argsort(-risks(model, rows), kind="stable")[:n]]


def hybrids(queries, donors, is_own):
    """Each query with each donor, whose values it takes where `is_own` (queries, columns) is false."""
    pool = pd.concat([queries, donors])
    query, donor = np.divmod(np.arange(len(queries) * len(donors)), len(donors))
    sources = np.where(is_own[query].T, query, len(queries) + donor)
    return pd.DataFrame({name: pool[name].iloc[at].array for name, at in zip(pool, sources, strict=True)})


def fall(model, queries, donors, strengths):
    """Of the way from the queries' mean risk to the donors', the share that their strongest columns cover."""
    is_own = np.argsort(np.argsort(-strengths, axis=1, kind="stable"), axis=1) >= N_REASONS
    before, after = risks(model, queries).mean(), risks(model, hybrids(queries, donors, is_own)).mean()
    return (before - after) / (before - risks(model, donors).mean())


def matrix(tidy, queries):
    """A frame of query, column and a value, as (queries, columns)."""
    values = np.zeros(queries.shape)
    values[tidy["query"], queries.columns.get_indexer(tidy["column"].to_list())] = tidy.to_series(2)
    return values


def faithful(tables, rows, trees):
    from catboost import Pool

    print_header("Table", "Reasons", "At random", "CatBoost's SHAP", "ms a row")
    results = []
    for name in tables or [name for name in paths() if split(name, 10)[0].shape[1] > N_REASONS]:
        X, y, new = split(name, rows)
        model, donors = RareClassifier().fit(X, y), X.sample(N_DONORS, random_state=0)
        queries = riskiest(model, new)
        model.contributions(queries[:1])
        start = time.process_time()
        reasons = matrix(model.contributions(queries), queries)
        cost = 1000 * (time.process_time() - start) / len(queries)
        random = np.random.default_rng(0).random(queries.shape)
        falls = [fall(model, queries, donors, strengths) for strengths in (reasons, random)]

        both, text = peers.prepared(X, new)
        X, new = both[: len(y)], both[len(y) :]
        peer = peers.new_catboost(cat_features=text, iterations=trees).fit(X, y)
        donors = X.sample(N_DONORS, random_state=0)
        queries = riskiest(peer, new)
        shap = peer.get_feature_importance(Pool(queries, cat_features=text), type="ShapValues")[:, :-1]
        results.append([*falls, fall(peer, queries, donors, shap)])
        print_row(f"`{name}`", *(f"{share:.0%}" for share in results[-1]), f"{cost:.1f}")
    print_row("Mean", *(f"{share:.0%}" for share in np.mean(results, axis=0)), "")


def exact():
    """On each table's six most important columns, against all 64 subsets and 500 training rows."""
    print_header("Table", "Mean error", "Largest error")
    subsets = np.array(list(product([False, True], repeat=6)))
    weights = np.array([1 / (6 * math.comb(5, size)) for size in range(6)])
    for name in ("credit_data", "mlc_churn", "vehicle_claims"):
        X, y, new = split(name, 5_000)
        columns = X.columns[np.argsort(-RareClassifier().fit(X, y).feature_importances_)[:6]]
        model, donors = RareClassifier().fit(X[columns], y), X[columns].sample(500, random_state=0)
        queries, expected = riskiest(model, new[columns], 100)[::20], []
        for query in range(len(queries)):
            means = risks(model, hybrids(queries.iloc[[query] * 64], donors, subsets)).reshape(64, -1).mean(1)
            expected.append(
                [weights[subsets[~has].sum(axis=1)] @ (means[has] - means[~has]) for has in subsets.T]
            )
        errors = np.abs(matrix(model.contributions(queries), queries) - expected)
        print_row(f"`{name}`", f"{errors.mean():.4f}", f"{errors.max():.4f}")


def wide():
    print_header("Columns of normal numbers", "Seconds a row")
    for n_columns in 150, 1500:
        X = np.random.default_rng(0).normal(size=(2000, n_columns))
        model = RareClassifier().fit(X, X[:, :5].sum(axis=1) > 3)
        print_row(n_columns, f"{best_seconds(partial(model.contributions, X[:1])):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["faithful", "exact", "wide"])
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--rows", type=int, help="Use only so many rows of each table.")
    parser.add_argument("--trees", type=int, help="For CatBoost, in place of its 1,000.")
    given = parser.parse_args()
    {"faithful": partial(faithful, given.tables, given.rows, given.trees), "exact": exact, "wide": wide}[
        given.part
    ]()
