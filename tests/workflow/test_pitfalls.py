import numpy as np
import polars as pl
import pytest

from rarekin import datasets, read_table
from rarekin.tables.options import ReadOptions
from rarekin.workflow.examples import Roles, read_examples
from rarekin.workflow.pitfalls import survey

CREDIT = read_table(datasets.path("credit_data"))[1000:2000]
RARE = pl.col("class") == "positive"
NOISE = pl.Series(np.random.default_rng(0).permutation(1000))


@pytest.fixture
def surveyed(tmp_path):
    def run(table, target="class", numbers=False, **roles):
        table.write_csv(tmp_path / "t.csv")
        return survey(read_examples(tmp_path / "t.csv", ReadOptions(), Roles([target], **roles), numbers))

    return run


def test_an_ordinary_table_gets_no_warning(surveyed):
    assert surveyed(CREDIT.with_columns(weight=NOISE / 7, salary=NOISE * 37)).pitfalls == []


@pytest.mark.parametrize(
    "column",
    [
        {"x": NOISE},
        {"x": "C-" + NOISE.cast(pl.String)},
        {"x": NOISE.sort() * 50},
        {"customerId": NOISE * 991},
    ],
)
def test_a_column_that_looks_like_an_id(column, surveyed):
    (pitfall,) = surveyed(CREDIT.with_columns(**column)).pitfalls
    assert pitfall.startswith(f"Column {next(iter(column))!r} looks like an id")


@pytest.mark.parametrize(
    "leak",
    [
        pl.when(RARE).then(pl.lit("closed")).otherwise(pl.lit("open")),
        RARE * -2000.5 + NOISE,
        pl.when(~RARE).then(NOISE / 3),
        pl.when(RARE).then(2).otherwise(1 + 2 * (NOISE % 2)),
        RARE ^ (NOISE < 3),
    ],
    ids=["text", "number", "gaps", "code", "nearly"],
)
def test_a_column_that_gives_the_target_away(leak, surveyed):
    found = surveyed(CREDIT.with_columns(status=leak))
    (pitfall,) = found.pitfalls
    assert pitfall.startswith("Column 'status' gives the target away")
    assert max(found.strengths, key=found.strengths.get) == "status"


def test_a_column_that_gives_a_number_away(surveyed):
    (pitfall,) = surveyed(CREDIT.with_columns(tax=pl.col("Price") * 0.21), "Price", numbers=True).pitfalls
    assert pitfall.startswith("Column 'tax' gives the target away")


def test_duplicates_with_conflicting_labels(surveyed):
    twin = CREDIT[1].with_columns(pl.lit("positive").alias("class"))
    (pitfall,) = surveyed(pl.concat([CREDIT, CREDIT[0], twin])).pitfalls
    assert pitfall.startswith("2 rows are duplicates with conflicting labels")
    assert "line 3 and line 1003" in pitfall


def test_an_id_on_several_rows_may_be_a_group(surveyed):
    table = CREDIT.with_columns(client=pl.Series([None, None, "a", "b", "a", *map(str, range(995))]))
    (pitfall,) = surveyed(table, id="client").pitfalls
    assert pitfall.startswith("2 rows share their 'client' with another row, such as 'a' in line 4.")
    assert not surveyed(table, id="client", group="client").pitfalls


def test_very_few_rare_rows(surveyed):
    (pitfall,) = surveyed(CREDIT.filter(~RARE | (RARE.cum_sum() <= 6))).pitfalls
    assert pitfall.startswith("Only 6 rows are 'positive'")
