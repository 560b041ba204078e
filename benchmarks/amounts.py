"""RareRegressor on amounts with rare extremes: python -m benchmarks.amounts [PART]...

The parts are `scores`, `totals`, `regression`, `catboost` and `lightgbm`; all are the default. Set
OMP_NUM_THREADS=1: times are CPU seconds.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor, early_stopping
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from benchmarks import peers, protocol
from benchmarks.measuring import data_folder, print_header, print_row
from rarekin import RarekinWarning, RareRegressor
from rarekin.scoring.amounts import amount_scores

FOLDS = KFold(3, shuffle=True, random_state=0)


def tables():
    """Each one's name, and its rows and amounts in a seeded random order."""
    for name, path in protocol.paths("amounts").items():
        table = protocol.read(path).sample(frac=1, random_state=0)
        yield name, table.drop(columns="amount"), table["amount"].to_numpy(float)


def figures_of(truth, predicted, seconds):
    """The Gini and the deviance explained times 100, the total's ratio, and CPU seconds."""
    found = amount_scores(truth, predicted)
    return [100 * found["gini"], 100 * found["deviance_explained"], found["total_ratio"], seconds]


def report(names, rows):
    print_header("Table", "Gini", "Deviance explained", "Total", "CPU s", *names)
    found = []
    for name, figures in rows:
        found.append(figures)
        print_row(name, *(f"{figure:.2f}" for figure in figures))
    print_row("Mean", *(f"{figure:.2f}" for figure in np.mean(found, axis=0)))
    print(f"\n{np.sum(found, axis=0)[3]:.1f} CPU seconds in all.")


def scores():
    """A row that equals its 95% quantile, as many zeros and counts do, doesn't pass it.

    With ties split, such a row counts for the share of its value's chance that lies in the top 5%.
    """

    def row(name, X, y):
        (X, y, new, truth), model, start = protocol.holdout(X, y), RareRegressor(), time.process_time()
        figures = figures_of(truth, model.fit(X, y).predict(new), time.process_time() - start)
        passed = (truth > model.predict_quantiles(new, [0.95])[:, 0]).mean()
        above, from_it = (model.predict_exceedance(new, own) for own in (truth, np.nextafter(truth, -np.inf)))
        split = ((0.05 - above) / (from_it - above + 1e-12)).clip(0, 1).mean()
        return name, [*figures, 100 * passed, 100 * split]

    report(["% over the 95% quantile", "With ties split"], (row(*table) for table in tables()))


def totals():
    print_header("Table", "Predicted over true total, in three folds")
    for name, X, y in tables():
        print_row(name, f"{cross_val_predict(RareRegressor(), X, y, cv=FOLDS).sum() / y.sum():.3f}")


def regression():
    print_header("R² in three folds", "RareRegressor", "CatBoost")
    for path in sorted((data_folder() / "data" / "regression").glob("*.csv")):
        table = pd.read_csv(path).to_numpy()
        models = RareRegressor(), CatBoostRegressor(verbose=0, allow_writing_files=False, thread_count=1)
        found = (cross_val_score(model, table[:, :-1], table[:, -1], cv=FOLDS).mean() for model in models)
        print_row(path.stem, *(f"{figure:.3f}" for figure in found))


def catboost(X, y, new, power):
    """A Tweedie loss, a slow rate and early stopping on a fifth of the rows, as an actuary would set it."""
    (both, text), cut = peers.prepared(X, new), len(y) * 4 // 5
    model = CatBoostRegressor(
        loss_function=f"Tweedie:variance_power={power}",
        learning_rate=0.03,
        cat_features=text,
        early_stopping_rounds=50,
        verbose=0,
        allow_writing_files=False,
        thread_count=1,
    )
    model.fit(both[:cut], y[:cut] / y.mean(), eval_set=(both[cut : len(y)], y[cut:] / y.mean()))
    return model.predict(both[len(y) :]) * y.mean()


def lightgbm(X, y, new, power):
    both, cut = peers.for_lightgbm(X, new), len(y) * 4 // 5
    model = LGBMRegressor(
        objective="tweedie",
        tweedie_variance_power=power,
        n_jobs=1,
        n_estimators=1000,
        learning_rate=0.03,
        num_leaves=15,
        min_child_samples=50,
        verbose=-1,
    )
    stopping = [early_stopping(50, verbose=False)]
    model.fit(both[:cut], y[:cut], eval_X=both[cut : len(y)], eval_y=y[cut:], callbacks=stopping)
    return model.predict(both[len(y) :])


def peer_scores(peer):
    def row(name, X, y, power):
        *split, truth = protocol.holdout(X, y)
        return name, figures_of(truth, *peers.stored(peer, {"power": power}, *split))

    for power in 1.2, 1.5:
        print(f"\n{peer.__name__}, with a Tweedie power of {power}\n")
        report([], (row(*table, power) for table in tables()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", RarekinWarning)
    # Loads the compiled code.
    RareRegressor().fit([[f"word {row % 30}"] for row in range(90)], np.arange(90) % 3).predict([["word"]])
    parts = {part.__name__: part for part in (scores, totals, regression)}
    parts |= {peer.__name__: partial(peer_scores, peer) for peer in (catboost, lightgbm)}
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
