import datetime as dt
import zipfile
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy as sa

from rarekin import Model, RarekinError, Sql, fit, read_table
from rarekin.tables import sql
from rarekin.workflow import passes
from tests.conftest import invented_claims

# The first batch of `day` and `paid` holds only nulls, which have no type.
CLAIMS = invented_claims(120, 1).with_columns(
    day=pl.when(pl.int_range(120) >= 50).then(pl.date_range(dt.date(2024, 1, 1), dt.date(2024, 4, 29))),
    paid=pl.when(pl.int_range(120) >= 50).then(pl.int_range(120) % 7 / 4),
)
QUERY = "select * from claims where channel not like ':a%' order by claim"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, write, monkeypatch):
    url = request.getfixturevalue("postgres") if request.param == "postgres" else "sqlite:///claims.db"
    kinds = [sa.Text, sa.Double, sa.Integer, sa.Text, sa.Text, sa.Date, sa.Numeric(8, 2)]
    table, engine = (
        sa.Table("claims", sa.MetaData(), *map(sa.Column, CLAIMS.columns, kinds)),
        sa.create_engine(url),
    )
    with engine.begin() as connection:
        table.drop(connection, checkfirst=True)
        table.create(connection)
        connection.execute(
            table.insert(),
            [row | {"paid": row["paid"] and Decimal(row["paid"])} for row in CLAIMS.to_dicts()],
        )
    engine.dispose()
    CLAIMS.write_csv("claims.csv")
    monkeypatch.setattr(sql, "_BATCH_CELLS", 7 * 40)
    return url


def test_a_query_stands_wherever_a_table_does(url, rarekin):
    flags = "--target", "outcome", "--id", "claim", "--method", "knn"
    said = rarekin(
        "fit", url, "--query", QUERY, *flags, "-o", "model.rarekin", "--report", "page.html"
    ).stderr
    rarekin("fit", "claims.csv", *flags)
    for command in ("predict", "evaluate", "drift", "explain"):
        found = rarekin(command, "model.rarekin", url, "--query", QUERY)
        assert found.stdout == rarekin(command, "claims.rarekin", "claims.csv").stdout
        said += found.stderr
    outcomes = "--labels", url, "--query", "select claim, outcome from claims"
    assert "rows" in rarekin("evaluate", "model.rarekin", "claims.csv", *outcomes).stdout
    with zipfile.ZipFile("model.rarekin") as archive:
        assert "s3cret" not in said + Path("page.html").read_text() + archive.read("manifest.json").decode()


def test_a_long_query_is_fitted_in_passes(url, monkeypatch):
    expected = fit("claims.csv", "outcome", id="claim").model.predict("claims.csv").table()
    for name in ("STREAMED_ROWS", "STREAMED_CELLS"):
        monkeypatch.setattr(passes, name, 0)
    monkeypatch.setattr(passes, "fit_in_memory", None)
    fit(Sql(QUERY, url), "outcome", id="claim").model.save("m.rarekin")
    assert Model.load("m.rarekin").predict(Sql(QUERY, sa.create_engine(url))).table().equals(expected)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("delete from claims returning *", "The query failed"),
        ("drop table claims", "The query failed"),
        ("select 1; delete from claims", "The query failed"),
        ("with gone as (delete from claims returning *) select * from gone", "The query failed"),
        ("select nothing_here from claims", "nothing_here"),
        ("select * from claims where age < 0", "no rows"),
        ("select age, amount as age from claims", "two columns named 'age'"),
    ],
)
def test_a_bad_query_is_one_error_and_changes_nothing(query, message, url):
    with pytest.raises(RarekinError, match=message) as error:
        read_table(Sql(query, url))
    assert "\n" not in str(error.value)
    assert read_table(Sql("select count(*) as n from claims", url)).item() == 120


def test_a_wrong_password_is_not_repeated(postgres, rarekin, write):
    said = rarekin("fit", postgres.replace("s3cret", "guessed"), "--query", "select 1", expect=2).stderr
    assert "authentication failed" in said
    assert "guessed" not in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mysql+pymysql://me:s3cret@127.0.0.1:1/x", "--query", "select 1"], "no module 'pymysql'"),
        (["nosuch://me:s3cret@127.0.0.1:1/x", "--query", "select 1"], "knows no database"),
        (["postgresql+psycopg://me:a@s3cret@127.0.0.1:1/x", "--query", "select 1"], "URL can't be read"),
        (["postgresql+psycopg://me:s3cret@127.0.0.1:port/x", "--query", "select 1"], "URL can't be read"),
        (["postgresql+psycopg://me:s3cret@127.0.0.1:1/x"], "Give one --query"),
        (["sqlite:///absent.db", "--query", "select 1"], "no database file absent.db"),
    ],
)
def test_a_mistake_in_the_url_is_named(arguments, message, rarekin, write):
    said = rarekin("fit", *arguments, expect=2).stderr
    assert message in said
    assert "s3cret" not in said
    assert not list(Path().iterdir())
