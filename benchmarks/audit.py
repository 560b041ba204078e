"""Whether an audit's intervals hold over twelve months in which only listed and audited rows get labels.

python -m benchmarks.audit [RUNS]
"""

import sys

import numpy as np
import polars as pl

import rarekin
from rarekin import datasets
from rarekin.core import notes

N_MONTHS, N_LISTED, N_AUDITED, RARE_SHARE_KEPT = 12, 15, 40, 0.3


def year(seed):
    """For each month, whether the intervals for the missed rows and for the recall held."""
    loans = rarekin.read_table(datasets.path("credit_data")).sample(fraction=1, shuffle=True, seed=seed)
    is_kept = (loans["class"] != "positive") | pl.Series(
        np.random.default_rng(seed).random(len(loans)) < RARE_SHARE_KEPT
    )
    loans, model = loans.filter(is_kept).with_row_index("loan"), None
    truth = loans["class"] == "positive"
    for rows in np.array_split(np.arange(len(loans)), N_MONTHS):
        month = loans[rows].drop("class")
        model = model or rarekin.fit(month, id="loan", seed=seed).model
        listed = model.review(month, N_LISTED, audit=N_AUDITED).scores
        verdicts = listed.select("audit", loan="id", verdict=truth.gather(listed["id"].cast(pl.Int64)))
        result = model.update(month, verdicts)
        model, said = result.model, result.before.verdicts
        total, found = truth[rows].sum(), verdicts["verdict"].sum()
        yield (
            said.remaining.low <= total - found <= said.remaining.high,
            said.recall.low <= found / total <= said.recall.high,
        )


if __name__ == "__main__":
    with notes.collected():
        held = np.array([list(year(seed)) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 30)])
    for name, own in zip(("missed rows", "recall"), held.transpose(2, 0, 1), strict=True):
        print(
            f"The 90% interval for the {name} held in {own.mean():.1%} of {own.size} months, and in its "
            f"worst month in {own.mean(axis=0).min():.0%} of the runs."
        )
