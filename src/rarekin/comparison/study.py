"""Wang and Yang's study of DNN: its settings, what it reports, and whether a run bears that out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.datasets import load_iris

from rarekin import datasets
from rarekin.comparison.compare import compare
from rarekin.comparison.results import LEVEL, Comparison, Leaderboard
from rarekin.core.arrays import Integers
from rarekin.core.formatting import format_all
from rarekin.estimators.dnn import DNNClassifier

METHODS = ("dnn", "krnn", "pnn", "smote-knn", "smote-c45", "metacost-knn", "metacost-c45")
# MetaCost's default cost is the class ratio, as in the paper.
SETTINGS = {"n_neighbors": 3, "krnn.n_neighbors": 1, "pruned": False, "min_leaf": 1, "percentage": 300}

# What the paper reports for DNN.
REPORTED_SETS = 15
REPORTED_MEANS = {"auc": 0.9235, "f1": 0.7031, "accuracy": 0.9436}
REPORTED_WINS = {"auc": 12, "f1": 13, "accuracy": 14}
REPORTED_CHI_SQUARE = 63.64

# On fewer sets, means say more about the sets than about the methods, and the rank tests have little power.
FEWEST_SETS = 10

IRIS_QUERY = (5.5, 4.2, 1.4, 0.2)


class Claim(NamedTuple):
    statement: str
    reported: str
    found: str
    holds: bool | None  # None if this run can't tell.

    @property
    def verdict(self) -> str:
        return {True: "holds", False: "does not hold", None: "not tested"}[self.holds]


class IrisExample(NamedTuple):
    labels: list[str]
    codes: Integers
    query: tuple[float, ...]
    mapping: Any
    prediction: str
    probability: float


@dataclass(frozen=True)
class Study:
    comparison: Comparison
    iris: IrisExample
    claims: list[Claim]

    caveat: ClassVar[str] = (
        "The paper names only 4 of its 15 data sets, and its formulas and tables were not available. So "
        "the sets, the folds and some steps differ from the authors', and a claim that fails here may hold "
        "on theirs."
    )

    def conclusion(self) -> str:
        if any(claim.holds is None for claim in self.claims):
            return (
                f"To test the paper's claims, all its methods must run on at least {FEWEST_SETS} data sets."
            )
        held = sum(bool(claim.holds) for claim in self.claims)
        return f"This run bears out {held} of the paper's {len(self.claims)} claims."


def reproduce(tables: Sequence[Path] | None = None, **options: Any) -> Study:
    """Run the paper's methods on `tables`, or on the bundled sets. `options` are those of `compare`."""
    comparison = compare(tables or bundled_sets(), METHODS, settings=SETTINGS, **options)
    iris = iris_example()
    return Study(comparison, iris, judge_claims(comparison, iris))


def bundled_sets() -> list[Path]:
    return [datasets.path(name) for name in datasets.names() if name != "credit_data"]


def iris_example() -> IrisExample:
    """Which 20 rows of setosa and versicolor the paper trains on is unknown. Take the first ten of each."""
    iris = load_iris()
    rows, labels = np.r_[0:10, 50:60], iris.target_names[:2]
    model = DNNClassifier(pos_label="setosa").fit(iris.data[rows], labels[iris.target[rows]])
    query = np.array([IRIS_QUERY])
    prediction, probability = str(model.predict(query)[0]), float(model.predict_proba(query).max())
    return IrisExample(
        labels.tolist(), iris.target[rows], IRIS_QUERY, model.mapping(query[0]), prediction, probability
    )


def judge_claims(comparison: Comparison, iris: IrisExample) -> list[Claim]:
    boards = [comparison.standing(score) for score in REPORTED_MEANS]
    claims = [
        *map(_reaches_the_mean, boards),
        *map(_wins_as_often, boards),
        *_rank_claims(boards[0]),
    ]
    sets, methods = boards[0].complete
    if sets.sum() < FEWEST_SETS or not methods.all():
        claims = [claim._replace(holds=None) for claim in claims]
    return [
        *claims,
        Claim(
            "DNN classifies the Iris example as setosa",
            "setosa",
            iris.prediction,
            iris.prediction == "setosa",
        ),
    ]


def _reaches_the_mean(board: Leaderboard) -> Claim:
    reported, mean = REPORTED_MEANS[board.score], float(board.means[board.methods.index("dnn")])
    return Claim(
        f"DNN's mean {board.name} reaches the paper's",
        f"{100 * reported:.2f}",
        "DNN failed" if np.isnan(mean) else f"{100 * mean:.2f}",
        round(mean, 4) >= reported,
    )


def _wins_as_often(board: Leaderboard) -> Claim:
    """A shared first place counts, which favours the claim."""
    reported, n = REPORTED_WINS[board.score], int(board.best.any(axis=1).sum())
    wins = int(board.best[:, board.methods.index("dnn")].sum())
    return Claim(
        f"DNN is best on {board.name} as often",
        f"{reported} of {REPORTED_SETS}",
        f"{wins} of {n}",
        wins * REPORTED_SETS >= reported * n,
    )


def _rank_claims(auc: Leaderboard) -> list[Claim]:
    differ = Claim(
        "The methods differ in AUC (Friedman)", f"chi-square {REPORTED_CHI_SQUARE}", "too few sets", None
    )
    ahead = Claim("DNN's AUC is ahead of every rival's (Holm)", "all 6 rivals", "too few sets", None)
    test = auc.test_against("dnn")
    if test is None:
        return [differ, ahead]
    beaten = [str(method) for method, p in test.holm.items() if p < LEVEL and test.z[method] > 0]
    return [
        differ._replace(
            found=f"chi-square {test.statistic:.2f}, p = {test.pvalue:.2g}", holds=test.pvalue < LEVEL
        ),
        ahead._replace(
            found=f"{len(beaten)} of {len(test.holm)}" + (f": {format_all(beaten)}" if beaten else ""),
            holds=len(beaten) == len(METHODS) - 1,
        ),
    ]
