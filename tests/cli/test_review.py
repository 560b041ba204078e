import re
from itertools import permutations
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import rarekin as library
from rarekin import Model
from rarekin.estimators.rare import sampling
from rarekin.tables.formats import delimited
from rarekin.workflow import review as reviewing
from rarekin.workflow.reasons import Reasoner
from rarekin.workflow.wording import format_points

FORMAT_1 = Path(__file__).parents[1] / "storage" / "format_1"
OURS = ["rank", "claim", "risk", "reason_1", "reason_2", "reason_3", "similar_cases"]


@pytest.mark.parametrize("method", ["rare", "dnn", "knn", "krnn", "smote-c45"])
def test_every_classifier_lists_predicts_riskiest_rows_with_reasons(method, answers, claims):
    cases = answers("review", claims.model(method), claims.new_file, "--top", 3)
    top = answers("predict", claims.model(method), claims.new_file, "--top", 3)
    assert cases.columns == [*OURS, "verdict", "amount", "age", "channel", "outcome"]
    assert cases["claim", "risk"].rows() == top["claim", "p_fraud"].rows()
    assert set(cases[claims.new.columns].rows()) < set(claims.new.rows())
    median = claims.past["amount"].quantile(0.5, "higher")
    for *reasons, amount in cases["reason_1", "reason_2", "amount"].rows():
        assert re.search(rf"amount is {amount:g} \(usually {median:g}\): \+\d+ points", str(reasons))


def test_reasons_of_other_methods_are_near_the_exact_shapley_values(claims):
    model = Model.load(claims.model("knn"))
    reasoner, past = Reasoner(model), claims.past[model.features]
    queries = claims.new[model.features].sort("amount").tail(2)

    def mean_risk(query, taken):
        hybrids = past.with_columns(pl.lit(query[name]).alias(name) for name in taken)
        return model.adapter.predict_proba(hybrids)[:, model.task.rarest].mean()

    for query, found in zip(queries.iter_rows(named=True), reasoner.contributions(queries), strict=True):
        exact = dict.fromkeys(model.features, 0.0)
        for order in permutations(model.features):
            for name, step in zip(
                order, np.diff([mean_risk(query, order[:n]) for n in range(4)]), strict=True
            ):
                exact[name] += step / 6
        np.testing.assert_allclose(found, list(exact.values()), atol=0.03)
        assert reasoner.base + found.sum() == pytest.approx(mean_risk(query, model.features))


def test_a_reason_says_what_is_usual_or_else_how_such_cases_ended(rarekin, answers, write):
    rows = [f"{'yes' if n < 24 else 'no'},s{n % 10},7,{int(n < 24 or n % 10 == 9)}" for n in range(300)]
    write("t.csv", "records,shop,fixed,bad", *rows)
    rarekin("fit", "t.csv", "--target", "bad", "--method", "c45")
    cases = answers("review", "t.rarekin", "-", stdin="records,shop,fixed\nyes,s1,8\nno,s9,8\nno,s1,8\n")
    assert [re.sub(r"\d+ points", "", reason) for reason in cases["reason_1"][:2]] == [
        "records is yes (usually no): +",
        "shop is s9 (30 of 30 such cases had bad = 1): +",
    ]
    assert cases["reason_3"].is_null().all()
    assert ": -" in cases["reason_1"][2]
    assert "30 of the 30 past cases that vote had bad = 1, against 17% of all" in cases["similar_cases"]


@pytest.mark.parametrize(
    ("value", "text"), [(0.084, "+8"), (-0.0096, "-1"), (0.0044, "+0.4"), (2e-5, "+0.002")]
)
def test_points_keep_a_digit(value, text):
    assert format_points(value) == text


def test_expected_loss_ranks_alike_however_the_file_is_cut(rarekin, answers, claims, monkeypatch):
    stakes = pl.Series([None, *(f"${n * 37 % 200},000" for n in range(1, 200))])
    table = claims.new.with_columns(owed=stakes, branch=pl.lit("007"), risk=pl.lit("low")).write_csv()
    review = ("review", claims.model("knn"), "-", "--amount", "owed", "--top", 12)
    result = rarekin(*review, stdin=table)
    cases = pl.read_csv(result.stdout.encode(), schema_overrides={"branch": pl.String})
    losses = answers("predict", claims.model("knn"), claims.new_file)["p_fraud"] * (np.arange(200) * 37 % 200)
    np.testing.assert_allclose(cases["expected_loss"], 1000 * losses.sort(descending=True)[:12])
    assert cases["branch", "risk (input)"].row(0) == ("007", "low")
    assert "which rank last whatever their risk: 1" in result.stderr
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1500)
    monkeypatch.setattr(reviewing, "_CASES_AT_ONCE", 5)
    assert rarekin(*review, stdin=table).stdout == result.stdout


def test_the_workbook_is_ready_to_use_and_holds_the_cases_that_it_counts(rarekin, claims, write):
    claims.new.with_columns(remark=pl.lit("=1+1"), visits=pl.lit(3)).write_csv("new.csv")
    rarekin("review", claims.model("rare"), "new.csv", "--top", 4, "--amount", "amount", "-o", "review.xlsx")
    cases, similar = openpyxl.load_workbook("review.xlsx")
    cells = dict(zip((cell.value for cell in cases[1]), cases[2], strict=True))
    assert (cases.freeze_panes, cases.auto_filter.ref) == ("C2", "A1:O5")
    formats = [cells[name].number_format for name in ("risk", "expected_loss", "amount")]
    assert formats == ["0.0%", "#,##0.00", "#,##0.00"]
    assert (cells["remark"].value, cells["remark"].data_type, cells["visits"].value) == ("=1+1", "s", 3)
    assert cells["reason_1"].alignment.wrap_text

    lines = [line for line in similar.values if line[1] == cells["claim"].value]
    assert {(id_, *values, label) for _, _, id_, label, *values in lines} < set(claims.past.rows())
    n_frauds, share = [line[3] for line in lines].count("fraud"), (claims.past["outcome"] == "fraud").mean()
    fact = f"{n_frauds} of the 20 most similar past cases were fraud, against {share:.0%} of all"
    assert cells["similar_cases"].value.startswith(fact)


def test_similar_cases_from_a_sample_are_counted_for_the_whole_table(rarekin, answers, write, monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_KEPT", 500)
    random = np.random.default_rng(0)
    x = random.random(6000)
    past = pl.DataFrame({"x": x, "y": np.where(random.random(6000) < 0.016 * x, "fraud", "ok")})
    past.write_csv("past.csv")
    rarekin("fit", "past.csv", "--target", "y")
    pl.DataFrame({"x": np.linspace(0.1, 0.9, 30)}).write_csv("new.csv")
    rarekin("review", "past.rarekin", "new.csv", "-o", "review.xlsx")
    cases, similar = pl.read_excel("review.xlsx", sheet_id=[1, 2]).values()
    np.testing.assert_allclose(similar["x"], x[similar["similar_case"] - 1])
    assert (similar["label"] == past["y"][similar["similar_case"] - 1]).all()

    share = (past["y"] == "fraud").mean()
    assert cases["similar_cases"].str.contains(f"against {100 * share:.2g}% of all").all()
    counted = cases["similar_cases"].str.extract(r"of the roughly (\d+)").cast(pl.Int64)
    spans = similar.group_by("rank").agg(pl.col("x").max() - pl.col("x").min())["x"]
    assert counted.mean() == pytest.approx(6000 * spans.mean(), rel=0.25)


def test_a_text_column_names_the_words_that_pushed(rarekin, answers, write):
    random = np.random.default_rng(0)
    plain = [f"{start}{end}" for start in ("car", "roof", "door", "glass", "pipe") for end in "abcdefgh"]
    texts = [" ".join([*random.choice(plain, 6), *["urgent"] * (row % 8 == 0)]) for row in range(400)]
    write("t.csv", "remark,y", *(f"{text},{'fraud' if 'urgent' in text else 'ok'}" for text in texts))
    rarekin("fit", "t.csv", "--target", "y")
    case = answers("review", "t.rarekin", "-", stdin="remark\ncara roofb urgent doorc pipea glassd\n")
    assert case["reason_1"][0].startswith("remark has “urgent”")


@pytest.mark.parametrize("name", ["fit-rare", "fit-knn", "RareClassifier-three", "Pipeline", "C45Classifier"])
def test_files_of_format_1_give_reasons(name, answers):
    cases = answers("review", FORMAT_1 / f"{name}.rarekin", FORMAT_1 / "queries.csv", "--top", 1)
    assert re.search(r": \+[\d.]+ points?$", cases["reason_1"][0])
    assert re.match(r"\d+ of the ", cases["similar_cases"][0])


def test_a_mistake_is_named(rarekin, claims, write):
    review = ("review", claims.model("knn"), claims.new_file)
    assert "Did you mean 'amount'?" in rarekin(*review, "--amount", "amounts", expect=2).stderr
    assert (
        "'ok', which is not a number"
        in rarekin(
            *review[:2], "-", "--amount", "x", stdin="amount,age,channel,x\n1,2,web,ok\n", expect=2
        ).stderr
    )
    library.save(
        library.KNeighborsRegressor().fit(claims.past[["amount"]], claims.past["amount"]), "m.rarekin"
    )
    assert (
        "multiplies a probability"
        in rarekin("review", "m.rarekin", claims.new_file, "--amount", "age", expect=2).stderr
    )
