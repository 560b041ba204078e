"""A streamed `fit` against the same command with the table in memory."""

import datetime as dt
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from rarekin import Model
from rarekin.cli.app import app
from rarekin.tables.formats import columnar, delimited
from rarekin.workflow import passes

N = 700


def claims():
    random = np.random.default_rng(0)
    amount, town = random.gamma(2, 300, N).round(2), random.choice(["Köln", "Bonn", "Ulm"], N)
    is_fraud = amount * (1 + (town == "Ulm")) + random.normal(0, 200, N) > 1900
    label = pl.Series(np.where(is_fraud, "fraud", "ok")).scatter(range(100, 220), None)
    return pl.DataFrame(
        {
            "id": [f"{row:05}" for row in range(N)],
            "amount": amount,
            "items": random.integers(9, size=N),
            "town": town,
            "day": [dt.date(2024, 1, 1) + dt.timedelta(row // 20) for row in range(N)],
            "seldom": pl.repeat(None, N, dtype=pl.Float64, eager=True).scatter([333, 600], [1.5, 2.5]),
            "customer": random.integers(150, size=N),
            "times": random.integers(4, size=N),
            "label": label,
        }
    )


CLAIMS = claims()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(columnar, "BATCH_CELLS", 900)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 3000)
    monkeypatch.setattr(passes, "SAMPLE_CELLS", 0)
    monkeypatch.setattr(passes, "MIN_SAMPLE_ROWS", 60)
    yield
    assert not list((tmp_path / "scratch").iterdir())


def fit(*arguments, streamed, expect=0):
    with pytest.MonkeyPatch.context() as patch:
        if streamed:
            patch.setattr(passes, "STREAMED_ROWS", 0)
            patch.setattr(passes, "STREAMED_CELLS", 0)
            patch.setattr(passes, "fit_in_memory", None)
        words = ["fit", *arguments, "--target", "label", "--id", "id", "-o", "m.rarekin"]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == expect, result.stderr
    said = sorted(line for line in result.stderr.splitlines() if not re.match("Compiling|.* left$", line))
    return said, None if expect else Model.load(Path("m.rarekin"))


def as_parquet(table):
    table.write_parquet("t.parquet")
    return ["t.parquet"]


def as_german_csv(table):
    table.write_csv("t.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y", null_value="n/a")
    return ["t.csv"]


def as_several(table):
    Path("parts").mkdir()
    for number, part in enumerate(table[:400].iter_slices(30)):
        part.write_parquet(f"parts/{number}.parquet")
    table[400:].select(reversed(table.columns)).rename({"town": "TOWN"}).write_csv("t.csv")
    return ["parts", "t.csv"]


@pytest.mark.parametrize(
    ("saved", "flags"),
    [
        (as_parquet, ["--group", "customer", "--drop", "day"]),
        (as_german_csv, ["--time", "day"]),
        (as_several, ["--weight", "times", "--base-rate", "2%", "--drop", "day"]),
    ],
)
def test_it_gives_the_model_and_the_messages_of_a_fit_in_memory(saved, flags):
    files = saved(CLAIMS)
    (said, model), (expected_said, expected) = (fit(*files, *flags, streamed=s) for s in (True, False))
    assert said == expected_said
    assert any("120 rows have no label" in line for line in said)
    assert_frame_equal(model.training.frame, expected.training.frame)
    assert model.training.numbers.tolist() == expected.training.numbers.tolist()
    rows = expected.training.frame[expected.features]
    np.testing.assert_allclose(*(m.adapter.predict_proba(rows) for m in (model, expected)), atol=1e-9)


def test_a_class_of_few_late_rows_is_found_and_its_spellings_are_merged():
    labels = pl.Series("label", ["ok"] * (N - 4) + ["Fraud", "Fraud", "Fraud", "FRAUD "])
    said, model = fit(*as_german_csv(CLAIMS.select("id", "amount", labels)), streamed=True)
    assert "The positive class is 'Fraud', the rarer one: 4 rows, 0.6%." in said
    assert model.training.n_rows == N


@pytest.mark.parametrize(
    ("saved", "column", "value", "message"),
    [
        (as_parquet, "amount", np.inf, "t.parquet, row 651: column 'amount' holds 'inf'"),
        (as_german_csv, "amount", "lots", "t.csv, line 652: column 'amount' holds 'lots'"),
        (as_several, "times", -1, "252 of t.csv: the weight column 'times' holds -1"),
    ],
)
def test_a_bad_cell_is_named(saved, column, value, message):
    table = CLAIMS.with_columns(CLAIMS[column].cast(type(value)).scatter(650, value))
    said, _ = fit(*saved(table), "--weight", "times", streamed=True, expect=2)
    assert any(message in line for line in said), said
    assert not Path("m.rarekin").exists()


def test_a_file_that_changes_between_the_passes_is_refused(monkeypatch):
    monkeypatch.setattr(passes, "note_unlabeled", lambda *_: as_parquet(CLAIMS.reverse()))
    said, _ = fit(*as_parquet(CLAIMS), streamed=True, expect=2)
    assert any("not the file that it was" in line for line in said)
