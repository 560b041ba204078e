import numpy as np
import polars as pl
import pytest

from rarekin.comparison import study
from rarekin.comparison.results import Comparison
from rarekin.estimators.methods import resolve_methods


def test_the_methods_have_the_papers_settings():
    built = {
        c.name: c.build(None, 0).get_params() for c in resolve_methods(study.METHODS, study.SETTINGS, True)
    }
    assert list(built) == ["dnn", "krnn", "pnn", "smote-knn", "smote-c45", "metacost-knn", "metacost-c45"]
    assert (built["krnn"]["model__n_neighbors"], built["pnn"]["model__n_neighbors"]) == (1, 3)
    assert (
        built["smote-knn"].items() >= {"model__estimator__n_neighbors": 3, "model__percentage": 300}.items()
    )
    assert built["metacost-knn"].items() >= {"model__estimator__n_neighbors": 3, "model__cost": None}.items()
    assert built["metacost-c45"].items() >= {"estimator__pruned": False, "estimator__min_leaf": 1}.items()
    trees = {"estimator__pruned": False, "estimator__min_leaf": 1}
    assert built["smote-c45"].items() >= {**trees, "percentage": 300, "k_neighbors": 5}.items()


def verdicts(scores):
    table = pl.DataFrame(dict.fromkeys(study.REPORTED_MEANS, scores.ravel()))
    sets = pl.DataFrame({"dataset": list(map(str, range(len(scores))))})
    comparison = Comparison(table, table, sets, dict.fromkeys(study.METHODS, ""), [], 1, 0)
    return [claim.holds for claim in study.judge_claims(comparison, study.iris_example())]


@pytest.mark.parametrize(
    ("dnn", "n_sets", "expected"),
    [
        (0.99, 15, [True] * 9),
        (0.01, 15, [False] * 6 + [True, False, True]),
        (0.99, 9, [None] * 8 + [True]),
        (np.nan, 15, [None] * 8 + [True]),
    ],
)
def test_verdicts_follow_the_scores(dnn, n_sets, expected):
    scores = np.random.default_rng(0).uniform(0.5, 0.9, (n_sets, 7))
    scores[:, 0] = dnn
    assert verdicts(scores) == expected
