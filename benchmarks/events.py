"""Event logs: average precision through the command line, and the cost of building the history.

python -m benchmarks.events quality [SEED...]    needs RAREKIN_TESTDATA, with data/events
python -m benchmarks.events speed
python -m benchmarks.events long [ROWS...]       each command on long logs, by default of 2 and 20 million
python -m benchmarks.events steps                one row at a time
"""

import datetime as dt
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.measuring import data_folder, peak_megabytes, print_header, print_row, seconds
from rarekin import HistoryEncoder, fit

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


def payments(n_rows, n_cards, first_day, n_days, seed):
    """In no order. One card has a tenth of the rows. A fraud is four times its card's usual amount."""
    random = np.random.default_rng(seed)
    card = np.where(random.random(n_rows) < 0.1, 0, random.integers(n_cards, size=n_rows))
    is_fraud = random.random(n_rows) < 0.005
    amount = (10 + card % 90) * random.lognormal(0, 0.4, n_rows) * np.where(is_fraud, 4, 1)
    log = {
        "time": np.datetime64("2024-01-01", "ms")
        + 1000 * (first_day * 86_400 + random.integers(n_days * 86_400, size=n_rows)),
        "card": card,
        "terminal": random.integers(n_cards // 4, size=n_rows),
        "amount": amount.round(2),
        "fraud": is_fraud.astype(np.int8),
    }
    return pl.DataFrame(log)


def cost(*arguments):
    """A command's seconds, CPU seconds and peak MiB."""
    start, command = perf_counter(), [sys.executable, "-m", "rarekin", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return (
        f"{perf_counter() - start:.0f}",
        f"{usage.ru_utime + usage.ru_stime:.0f}",
        f"{usage.ru_maxrss / 1024:,.0f}",
    )


def long(sizes):
    """Ninety days with 100 rows a card, and the next thirty days to predict."""
    print_header("command", "rows", "seconds", "CPU seconds", "peak MiB")
    for n_rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            past, new, model = Path(folder, "past"), Path(folder, "new"), Path(folder, "m.rarekin")
            for path, n, days in ((past, n_rows, (0, 90)), (new, n_rows // 3, (90, 30))):
                path.mkdir()
                for part in range(40):  # In small parts, since a child's peak starts at this process's.
                    payments(n // 40, n_rows // 100, *days, seed=[part, *days]).write_parquet(
                        path / f"{part}.parquet"
                    )
            roles = "--target", "fraud", "--time", "time", *ENTITIES, "--label-delay", "7d"
            print_row("fit", f"{n_rows:,}", *cost("fit", past, *roles, "-o", model))
            for verb in ("predict", "review", "evaluate", "drift"):
                output = Path(folder, f"{verb}.parquet")
                print_row(verb, f"{n_rows // 3:,}", *cost(verb, model, new, "-o", output))


def steps():
    print_header("training rows", "ms to predict a row", "ms to add it to the history")
    for n_rows in (20_000, 500_000):
        model = fit(
            payments(n_rows, n_rows // 100, 0, 90, 0),
            "fraud",
            time="time",
            entity=["card", "terminal"],
            label_delay="7d",
        ).model
        times = []
        for row in payments(200, n_rows // 100, 90, 1, 1).sort("time").iter_rows(named=True):
            start = perf_counter()
            model.predict(row).table()
            middle, model = perf_counter(), model.with_history(row)
            times.append([middle - start, perf_counter() - middle])
        print_row(f"{n_rows:,}", *(f"{1000 * each:.1f}" for each in np.median(times, axis=0)))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["quality", *seeds]:
            quality(seeds or ["0"])
        case ["speed"]:
            speed()
        case ["long", *sizes]:
            long(list(map(int, sizes)) or [2_000_000, 20_000_000])
        case ["steps"]:
            steps()
        case ["one", n_rows, who]:
            time_one(int(n_rows), who)
        case _:
            sys.exit(__doc__)
