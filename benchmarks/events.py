"""Event logs: average precision through the command line, and the cost of building the history.

python -m benchmarks.events quality [SEED...]    needs RAREKIN_TESTDATA, with data/events
python -m benchmarks.events speed
"""

import datetime as dt
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.measuring import data_folder, peak_megabytes, print_header, print_row, seconds
from rarekin import HistoryEncoder

# The split of Le Borgne et al., "Reproducible Machine Learning for Credit Card Fraud Detection", chapter 3.
DELAY = dt.timedelta(days=7)
TRAINING_ENDS, TEST_STARTS = dt.datetime(2018, 8, 1), dt.datetime(2018, 8, 8)
ENTITIES = ["--entity", "card", "--entity", "terminal"]
VARIANTS = {
    "no history": [],
    "no ids": ["--drop", "card", "--drop", "terminal"],
    "--entity": ENTITIES,
    "and --label-delay 7d": [*ENTITIES, "--label-delay", "7d"],
}


def rarekin(*arguments):
    command = [sys.executable, "-m", "rarekin", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def quality(seeds):
    log, time = pl.read_parquet(data_folder() / "data/events/card_payments.parquet"), pl.col("time")
    # The protocol leaves out of the test the cards that are already known to be compromised.
    first_fraud = time.filter((pl.col("fraud") == 1) & (time >= TRAINING_ENDS - DELAY)).min().over("card")
    log = log.with_columns(scored=(first_fraud >= time.dt.truncate("1d") - DELAY).fill_null(True))
    test = log.filter(time >= TEST_STARTS)
    truth, scored = test["fraud"].to_numpy(), test["scored"].to_numpy()

    print_header("fitted with", "seed", "AUC", "average precision", "on all test rows", "fit's estimate")
    with tempfile.TemporaryDirectory() as folder:
        past, since, new, risks = (
            Path(folder, f"{name}.parquet") for name in ("past", "since", "new", "risks")
        )
        log.filter(time < TRAINING_ENDS).drop("scored").write_parquet(past)
        log.filter(time.is_between(TRAINING_ENDS, TEST_STARTS, "left")).drop("scored").write_parquet(since)
        test.drop("scored", "fraud").write_parquet(new)
        for name, flags in VARIANTS.items():
            for seed in seeds if "--label-delay" in flags else seeds[:1]:
                model = Path(folder, "model.rarekin")
                said = rarekin(
                    "fit", past, "--target", "fraud", "--time", "time", *flags, "--seed", seed, "-o", model
                )
                history = ["--history", since] if "--entity" in flags else []
                rarekin("predict", model, new, *history, "-o", risks)
                risk = pl.read_parquet(risks)["p_1"].to_numpy()
                figures = [
                    roc_auc_score(truth[scored], risk[scored]),
                    average_precision_score(truth[scored], risk[scored]),
                    average_precision_score(truth, risk),
                    float(re.search(r"Average precision +([\d.]+)", said)[1]),
                ]
                print_row(name, seed, *(f"{100 * figure:.1f}" for figure in figures))


def generated_log(n_rows):
    """Ninety days in no order, with 200 rows a card and 100 a terminal."""
    random = np.random.default_rng(0)
    log = {
        "time": np.datetime64("2024-01-01", "ms") + random.integers(90 * 86_400_000, size=n_rows),
        "card": random.integers(n_rows // 200, size=n_rows),
        "terminal": random.integers(n_rows // 100, size=n_rows),
        "amount": random.gamma(2, 25, n_rows),
    }
    return pl.DataFrame(log), random.random(n_rows) < 0.01


def with_polars(log):
    """The peer: a mean and a deviation over each of the same windows, by polars' own rolling operations."""
    amount = pl.col("amount")
    return log.sort("time").select(
        rolling("time", window, closed="left").over(entity).alias(f"{entity} {window} {index}")
        for entity in ("card", "terminal")
        for window in ("1d", "7d", "30d")
        for index, rolling in enumerate((amount.rolling_mean_by, amount.rolling_std_by))
    )


def time_one(n_rows, who):
    """In a process of its own, so that the peak is this run's."""
    encoder, widths = HistoryEncoder("time", ["card", "terminal"], "7d"), []
    encoder.fit_transform(*generated_log(2000))  # Loads the compiled code.
    log, y = generated_log(n_rows)
    if who == "polars":
        took = seconds(lambda: widths.append(with_polars(log).width))
    else:
        took = seconds(lambda: widths.append(encoder.fit_transform(log, y).width - 1))
    print_row(
        who, f"{n_rows:,}", widths[0], f"{took:.1f}", f"{took / widths[0]:.3f}", f"{peak_megabytes():,.0f}"
    )


def speed():
    print_header("", "rows", "features", "seconds", "seconds a feature", "peak MB")
    for n_rows, who in (("500000", "rarekin"), ("5000000", "rarekin"), ("5000000", "polars")):
        subprocess.run([sys.executable, "-m", "benchmarks.events", "one", n_rows, who], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["quality", *seeds]:
            quality(seeds or ["0"])
        case ["speed"]:
            speed()
        case ["one", n_rows, who]:
            time_one(int(n_rows), who)
        case _:
            sys.exit(__doc__)
