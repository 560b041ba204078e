import datetime as dt

import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="module")
def log(rarekin, tmp_path_factory):
    """A folder with a model of a log's start, and its later parts. A stolen card is misused for a week."""
    folder, random = tmp_path_factory.mktemp("log"), np.random.default_rng(0)
    hours, card = np.sort(random.integers(24 * 120, size=2400)), random.integers(20, size=2400)
    is_fraud = (hours // (24 * 7) + 3 * card) % 10 == 0
    rows = pl.DataFrame(
        {
            "payment": np.arange(2400),
            "time": [dt.datetime(2024, 1, 1) + dt.timedelta(hours=hour) for hour in hours.tolist()],
            "card": [f"{number:03}" for number in card],
            "amount": random.lognormal(3, 0.3, 2400).round(2),
            "outcome": np.where(is_fraud, "fraud", "ok"),
        }
    )
    parts = {"past": rows[:1800], "since": rows[1800:2300], "new": rows[2300:], "both": rows[1800:]}
    parts |= {"unlabelled": rows[2300:].drop("outcome"), "outcomes": rows[2300:]["payment", "outcome"]}
    for name, part in parts.items():
        part.write_csv(folder / f"{name}.csv")
    roles = ("--target", "outcome", "--id", "payment", "--time", "time", "--entity", "card")
    rarekin("fit", folder / "past.csv", *roles, "--label-delay", "1d", "-o", folder / "m.rarekin")
    return folder


def test_every_command_sees_the_history_as_if_it_led_the_table(answers, log, monkeypatch):
    monkeypatch.chdir(log)
    expected = answers("predict", "m.rarekin", "both.csv").tail(100)
    new = ("m.rarekin", "new.csv", "--history", "since.csv")
    assert answers("predict", *new).equals(expected)
    assert not answers("predict", *new[:2]).equals(expected)
    riskiest = expected["p_fraud"].max()
    assert (
        answers("review", *new, "--top", 1)["risk"][0]
        == answers("explain", *new, "--top", 1)["p_fraud"][0]
        == riskiest
    )
    scores = answers("evaluate", *new)
    assert scores["caught"][0] + scores["false_alarms"][0] == (expected["prediction"] == "fraud").sum()
    assert answers("evaluate", "m.rarekin", "unlabelled.csv", *new[2:], "--labels", "outcomes.csv").equals(
        scores
    )


def test_a_review_speaks_of_the_history_in_words_and_shows_the_logs_own_columns(answers, log, monkeypatch):
    monkeypatch.chdir(log)
    review = ("review", "m.rarekin", "new.csv", "--history", "since.csv", "--top", 1)
    case = answers(*review, "--report", "page.html", text=["card"])
    assert case.columns[8:] == ["time", "card", "amount", "outcome"]
    assert len(case["card"][0]) == 3
    assert "this card" in case["reason_1"][0]


@pytest.mark.parametrize("command", ["predict", "review", "explain", "evaluate"])
def test_a_model_of_no_log_has_no_use_for_it(command, rarekin, claims):
    said = rarekin(command, claims.model("knn"), claims.new_file, "--history", claims.fit[1], expect=2).stderr
    assert "fitted without --entity" in said
