"""Fit a real table of loan applications, and review applications that the model has not seen."""

import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

import rarekin
from rarekin import datasets

table = rarekin.read_table(datasets.path("credit_data")).sample(fraction=1, shuffle=True, seed=0)
loans, outcomes = table.drop("class"), table["class"].replace({"positive": "bad", "negative": "good"})
past, new, went_bad = loans[500:], loans[:500], outcomes[:500] == "bad"

print(f"Fitting on {len(past):,} past loans. The first run also compiles, which takes up to a minute.")
model = rarekin.RareClassifier().fit(past, outcomes[500:])

risk = model.predict_proba(new)[:, model.classes_.tolist().index("bad")]
print(
    f"On {len(new)} unseen loans, of which {went_bad.sum()} went bad: "
    f"AUC {roc_auc_score(went_bad, risk):.3f}, "
    f"average precision {average_precision_score(went_bad, risk):.3f}."
)

shown, riskiest = ["Seniority", "Home", "Records", "Job", "Income", "Amount"], (-risk).argsort()[:8]
with pl.Config(
    tbl_cols=-1, tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True, float_precision=2
):
    print("\nThe riskiest, and how they turned out:")
    print(new.select(*shown, risk=risk, outcome=outcomes[:500])[riskiest])

    first = new[riskiest[:1]]
    print(
        f"\nWhy the first has a risk of {risk.max():.0%}, and the average loan {model.expected_value_:.0%}:"
    )
    reasons = model.contributions(first).sort("contribution", descending=True)
    for column, contribution in reasons["column", "contribution"].head(4).rows():
        value = "missing" if first[0, column] is None else first[0, column]
        print(f"  {column} is {value}: {100 * contribution:+.0f} points")

    print("\nThe most similar bad and good past loans:")
    similar = model.explain(first, n=3)
    print(past[similar["row"]].select(*shown, outcome=similar["label"]))
