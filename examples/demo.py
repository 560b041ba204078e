"""Fit a real table of loan applications, and judge applications that the model has not seen."""

import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

import rarekin
from rarekin import datasets

table = rarekin.read_table(datasets.path("credit_data")).sample(fraction=1, shuffle=True, seed=0)
past, new = table[500:], table[:500]

print(f"Fitting on {len(past):,} past loans. The first run also compiles, which takes up to a minute.")
model = rarekin.RareClassifier().fit(past.drop("class"), past["class"])

asked, went_bad = new.drop("class"), new["class"] == model.pos_label_
risk = model.predict_proba(asked)[:, model.classes_.tolist().index(model.pos_label_)]
print(
    f"On {len(new)} unseen loans, of which {went_bad.sum()} went bad ('{model.pos_label_}'): "
    f"AUC {roc_auc_score(went_bad, risk):.3f}, "
    f"average precision {average_precision_score(went_bad, risk):.3f}."
)

shown = ["Seniority", "Home", "Records", "Job", "Income", "Amount", "class"]
with pl.Config(
    tbl_cols=-1, tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True, float_precision=3
):
    print("\nThe first unseen loans:")
    print(new.select(*shown, prediction=pl.Series(model.predict(asked).tolist()), risk=risk).head(8))

    riskiest = int(risk.argmax())
    print(f"\nThe riskiest, at {risk[riskiest]:.2f}:")
    print(new[riskiest].select(shown))
    print("and the past loans that weigh most in that:")
    reasons = model.explain(asked[riskiest], n=3)
    print(past[reasons["row"]].select(*shown, reasons["weight"]))
