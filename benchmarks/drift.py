"""False alarms and detections of `drift`, on `mixed` and `field`: python -m benchmarks.drift STORE [TABLE...]

The models and the results are kept in the folder STORE, so an interrupted run goes on where it stopped.
"""

import json
import sys
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import protocol
from benchmarks.measuring import print_header, print_row
from rarekin import File, Model, fit
from rarekin.core import notes
from rarekin.tables.read import Batch
from rarekin.workflow.drift import DriftMonitor
from rarekin.workflow.reading import batches

SIZES = (80, 2000)
N_ROUNDS, N_BATCHES, N_DAMAGED = 2, 20, 4  # The batches of one round.
MIN_FILLED = 0.3  # A change to a column that is mostly empty or 0 touches few rows.


@lru_cache(1)
def model_and_new_rows(path, folder):
    """A default model of a random 70% of the rows, and the others as it reads them."""
    past, new, saved = (folder / name for name in ("past.csv", "new.csv", "model.rarekin"))
    if not saved.exists():
        table = pl.read_csv(path, infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
        table[: len(table) * 7 // 10].write_csv(past)
        table[len(table) * 7 // 10 :].write_csv(new)
        fit(past, "class").model.save(saved)
    model = Model.load(saved)
    return model, pl.concat(batch.frame for batch in batches(model, [File(new)]))


def compared(model, rows):
    monitor = DriftMonitor()
    monitor.add(Batch(rows, 0, 1))
    return monitor.report(model)


def changes(rows):
    """For each kind of damage, the columns that can take it, and the expression that does it to one."""
    filled = [column for column in rows if column.count() >= MIN_FILLED * len(rows)]
    numbers = [column for column in filled if column.dtype.is_numeric() and column.n_unique() > 1]
    scalable = [column for column in numbers if (column != 0).sum() >= MIN_FILLED * len(rows)]
    return {
        "shifted": {column.name: pl.col(column.name) + column.std() for column in numbers},
        "rescaled": {column.name: pl.col(column.name) * 0.4 for column in scalable},
        "emptied": {column.name: pl.lit(None, column.dtype).alias(column.name) for column in filled},
    }


def trial(model, pool, size, seed):
    """How many batches get a mark, and in how many damaged ones exactly the damaged columns do."""
    random, kinds = np.random.default_rng([size, seed]), changes(pool.select(model.features))

    def batch():
        return pool[random.choice(len(pool), size, replace=size > len(pool))]

    reports = [compared(model, batch()) for _ in range(N_BATCHES)]
    found = {"marked": sum(bool(report.moved or report.risk.moved) for report in reports)}
    found |= dict.fromkeys(["exact", "damaged", "missed"], 0)
    for _ in range(N_DAMAGED):
        chosen = {}
        for options in filter(None, kinds.values()):
            name = str(random.choice(list(options)))
            chosen.setdefault(name, options[name])
        named = {each.column for each in compared(model, batch().with_columns(**chosen)).moved}
        found["exact"] += named == set(chosen)
        found["damaged"] += len(chosen)
        found["missed"] += len(set(chosen) - named)
    return found


def totals(path, folder, size):
    found = Counter()
    for seed in range(N_ROUNDS):
        if not (record := folder / f"{size}-{seed}.json").exists():
            with notes.collected():
                record.write_text(json.dumps(trial(*model_and_new_rows(path, folder), size, seed)))
        found.update(json.loads(record.read_text()))
    return found


def main(store, names):
    columns = (f"{size:,} rows: {what}" for what in ("no mark", "exactly named") for size in SIZES)
    print_header("Table", *columns, "Columns missed")
    paths = protocol.paths("mixed") | protocol.paths("field")
    for name in names or paths:
        path, folder = paths[name], store / name
        folder.mkdir(parents=True, exist_ok=True)
        results = [totals(path, folder, size) for size in SIZES]
        print_row(
            folder.name,
            *(f"{1 - each['marked'] / N_ROUNDS / N_BATCHES:.0%}" for each in results),
            *(f"{each['exact'] / N_ROUNDS / N_DAMAGED:.0%}" for each in results),
            f"{sum(each['missed'] for each in results)} of {sum(each['damaged'] for each in results)}",
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
