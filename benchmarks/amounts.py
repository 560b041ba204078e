"""RareRegressor on amounts with rare extremes: python -m benchmarks.amounts [PART]...

The parts are `scores`, `totals`, `regression`, `catboost` and `lightgbm`; the first three are the default.
Set OMP_NUM_THREADS=1: times are CPU seconds. In `scores`, the peers' figures come with the data.
The last two parts run the peers.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor, early_stopping
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from benchmarks.measuring import data_folder, print_header, print_row
from rarekin import RarekinWarning, RareRegressor
from rarekin.scoring.amounts import amount_scores

DATES = {"date", "AccDate", "ReportDate", "date_received"}
PEERS = ("catboost", "lightgbm")
FOLDS = KFold(3, shuffle=True, random_state=0)


def tables():
    """Each one's name, and its rows and amounts in a seeded random order."""
    for path in sorted((data_folder() / "data" / "amounts").glob("*.csv.gz")):
        table = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
        table = table.sample(frac=1, random_state=0)
        for name in DATES & set(table):
            table[name] = pd.to_datetime(table[name], errors="coerce")
        yield path.name.split(".")[0], table.drop(columns="amount"), table["amount"].to_numpy(float)


def timed(predict, X, y):
    """On the last 30%: the Gini and the deviance explained times 100, the total's ratio, and CPU seconds."""
    cut, start = len(y) * 7 // 10, time.process_time()
    predicted = predict(X[:cut], y[:cut], X[cut:])
    seconds, found = time.process_time() - start, amount_scores(y[cut:], predicted)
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
    recorded = pd.read_csv(data_folder() / "oracle" / "amounts.csv", index_col=["dataset", "method"])

    def row(name, X, y):
        model, new, truth = RareRegressor(), X[len(y) * 7 // 10 :], y[len(y) * 7 // 10 :]
        figures = timed(lambda X, y, new: model.fit(X, y).predict(new), X, y)
        passed = (truth > model.predict_quantiles(new, [0.95])[:, 0]).mean()
        above, from_it = (model.predict_exceedance(new, own) for own in (truth, np.nextafter(truth, -np.inf)))
        split = ((0.05 - above) / (from_it - above + 1e-12)).clip(0, 1).mean()
        peers = recorded.loc[name].loc[list(PEERS), ["gini", "d2"]].to_numpy().ravel()
        return name, [*figures, 100 * passed, 100 * split, *peers]

    names = [f"{peer}, {score}" for peer in PEERS for score in ("Gini", "deviance")]
    report(["% over the 95% quantile", "With ties split", *names], (row(*table) for table in tables()))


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


def for_peers(X, new):
    """Both tables in one, with dates as numbers and codes as text, and the names of the text columns."""
    both = pd.concat([X, new])
    for name in both.select_dtypes("datetime"):
        dates = both.pop(name).dt
        both[[f"{name} {part}" for part in "ymdw"]] = np.c_[
            dates.year, dates.month, dates.day, dates.day_of_week
        ]
    text = [name for name in both if name == "postcode" or not pd.api.types.is_numeric_dtype(both[name])]
    return both.assign(**{name: both[name].fillna("").astype(str) for name in text}), text


def catboost(X, y, new):
    """A Tweedie loss, a slow rate and early stopping on a fifth of the rows, as an actuary would set it."""
    (both, text), cut = for_peers(X, new), len(y) * 4 // 5
    model = CatBoostRegressor(
        loss_function="Tweedie:variance_power=1.5",
        learning_rate=0.03,
        cat_features=text,
        early_stopping_rounds=50,
        verbose=0,
        allow_writing_files=False,
        thread_count=1,
    )
    model.fit(both[:cut], y[:cut] / y.mean(), eval_set=(both[cut : len(y)], y[cut:] / y.mean()))
    return model.predict(both[len(y) :]) * y.mean()


def lightgbm(X, y, new):
    (both, text), cut = for_peers(X, new), len(y) * 4 // 5
    both = both.astype(dict.fromkeys(text, "category")).set_axis(range(both.shape[1]), axis=1)
    model = LGBMRegressor(
        objective="tweedie",
        n_estimators=1000,
        learning_rate=0.03,
        num_leaves=15,
        min_child_samples=50,
        verbose=-1,
    )
    stopping = [early_stopping(50, verbose=False)]
    model.fit(both[:cut], y[:cut], eval_X=both[cut : len(y)], eval_y=y[cut:], callbacks=stopping)
    return model.predict(both[len(y) :])


if __name__ == "__main__":
    warnings.simplefilter("ignore", RarekinWarning)
    # Loads the compiled code.
    RareRegressor().fit([[f"word {row % 30}"] for row in range(90)], np.arange(90) % 3).predict([["word"]])
    for part in sys.argv[1:] or ["scores", "totals", "regression"]:
        if part in PEERS:
            peer = {"catboost": catboost, "lightgbm": lightgbm}[part]
            report([], ((name, timed(peer, X, y)) for name, X, y in tables()))
        else:
            {"scores": scores, "totals": totals, "regression": regression}[part]()
        print()
