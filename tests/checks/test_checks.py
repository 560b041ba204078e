import uuid
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from rarekin import File, datasets, read_table
from rarekin.checks.labels import label_issues
from rarekin.checks.table import check_table
from rarekin.checks.wording import describe
from rarekin.tables.roles import Roles
from rarekin.workflow.options import FitOptions
from rarekin.workflow.passes import opened_for_fit

CREDIT = read_table(datasets.path("credit_data"))[1000:2000]
RARE = pl.col("class") == "positive"
NOISE = pl.Series(np.random.default_rng(0).permutation(1000))


@pytest.fixture
def checked(tmp_path):
    def run(table, target="class", numbers=False, **roles):
        table.write_csv(tmp_path / "t.csv")
        how = FitOptions(method="knn-regressor" if numbers else "knn")
        with opened_for_fit([File(tmp_path / "t.csv")], Roles([target], **roles), how) as (data, *_):
            findings, strengths = check_table(data)
        return SimpleNamespace(warnings=list(map(describe, findings)), strengths=strengths)

    return run


def test_an_ordinary_table_gets_no_warning(checked):
    assert checked(CREDIT.with_columns(weight=NOISE / 7, salary=NOISE * 37)).warnings == []


@pytest.mark.parametrize(
    "column",
    [
        {"x": NOISE},
        {"x": "C-" + NOISE.cast(pl.String)},
        {"x": NOISE.sort() * 50},
        {"customerId": NOISE * 991},
        {"x": "Claim " + NOISE.cast(pl.String)},
        {"x": pl.Series([str(uuid.UUID(int=number**40 % 2**128 + number)) for number in NOISE])},
    ],
)
def test_a_column_that_looks_like_an_id(column, checked):
    (warning,) = checked(CREDIT.with_columns(**column)).warnings
    assert warning.startswith(f"Column {next(iter(column))!r} looks like an id")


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
def test_a_column_that_gives_the_target_away(leak, checked):
    found = checked(CREDIT.with_columns(status=leak))
    (warning,) = found.warnings
    assert warning.startswith("Column 'status' gives the target away")
    assert max(found.strengths, key=found.strengths.get) == "status"


def test_a_column_that_gives_a_number_away(checked):
    (warning,) = checked(CREDIT.with_columns(tax=pl.col("Price") * 0.21), "Price", numbers=True).warnings
    assert warning.startswith("Column 'tax' gives the target away")


def test_duplicates_with_conflicting_labels(checked):
    twin = CREDIT[1].with_columns(pl.lit("positive").alias("class"))
    (warning,) = checked(pl.concat([CREDIT, CREDIT[0], twin])).warnings
    assert warning.startswith("2 rows are duplicates with conflicting labels")
    assert "line 3 and line 1003" in warning


def test_an_id_on_several_rows_may_be_a_group(checked):
    table = CREDIT.with_columns(client=pl.Series([None, None, "a", "b", "a", *map(str, range(995))]))
    (warning,) = checked(table, id="client").warnings
    assert warning.startswith("2 rows share their 'client' with another row, such as 'a' in line 4.")
    assert not checked(table, id="client", group="client").warnings


def test_rare_rows_that_were_copied_beforehand(checked):
    (warning,) = checked(pl.concat([CREDIT, CREDIT.filter(RARE)])).warnings
    assert "rows of 'positive' are copies" in warning


def test_every_class_of_one_or_two_rows_is_named(checked):
    labels = CREDIT["class"].clone().scatter([0, 1, 2], ["pair", "lone", "pair"])
    (warning,) = checked(CREDIT.with_columns(labels)).warnings
    assert warning.startswith("Only 1 row is 'lone', 2 rows are 'pair'.")


def test_very_few_rare_rows(checked):
    (warning,) = checked(CREDIT.filter(~RARE | (RARE.cum_sum() <= 6))).warnings
    assert warning.startswith("Only 6 rows are 'positive'")


@pytest.mark.parametrize(
    "text",
    [
        lambda words: " ".join(words),
        lambda words: f"{words[0].title()} {words[1].title()}",
        lambda words: f"{words[0]}.{words[1]}7@example.org",
        lambda words: "".join(chr(0x4E00 + ord(letter)) for letter in "".join(words)),
    ],
    ids=["prose", "names", "addresses", "no spaces"],
)
def test_words_are_no_ids(text, checked):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("aeioubdgklmnrst"), random.integers(3, 8))) for _ in range(500)]
    assert (
        checked(CREDIT.with_columns(x=pl.Series([text(random.choice(words, 5)) for _ in NOISE]))).warnings
        == []
    )


def test_rows_that_repeat_by_nature_may_differ_in_their_labels(checked):
    assert checked(CREDIT["Home", "Job", "class"]).warnings == []


def test_label_issues_are_those_of_a_plain_loop():
    random = np.random.default_rng(0)
    proba, codes = random.dirichlet([1, 1, 1], 300), random.integers(3, size=300)
    proba[:10] = np.nan
    means = [np.nanmean(proba[codes == code, code]) for code in range(3)]
    expected = [
        (row[code], sample, row.argmax())
        for sample, (row, code) in enumerate(zip(proba, codes, strict=True))
        if row.argmax() != code and row.max() >= means[row.argmax()]
    ]
    samples, likelier, confidence = label_issues(proba, codes)
    assert list(zip(confidence, samples, likelier, strict=True)) == sorted(expected)
