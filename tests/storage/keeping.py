"""Makes the model files that every later release must still open: python -m tests.storage.keeping

It writes the files of today's format, with their answers, and only those that are missing. One that a release
has written is never made again.
"""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import rarekin
from rarekin.cli.app import app
from rarekin.core.registry import ESTIMATORS, estimator_class
from rarekin.estimators.rare import sampling
from rarekin.storage.model_file import FORMAT
from rarekin.workflow import fit as fitting

FORMAT_1 = Path(__file__).with_name("format_1")
NEWEST = Path(__file__).with_name(f"format_{FORMAT}")
NUMBERS = ["size", "speed"]
MIXED = [*NUMBERS, "age", "colour", "day"]
CALLS = ["predict", "predict_proba", "transform", "score_samples", "kneighbors", "suspicion"]
WORDS = ["pump", "valve", "seal", "motor", "checked", "cleaned", "noisy", "été", "насос", "the", "was", "and"]


def invented(n_rows, seed):
    random = np.random.default_rng(seed)
    size, speed, noise = random.normal(size=(3, n_rows))
    colour = random.choice(["red", "green", "blue"], n_rows)
    risk = size + (colour == "red") + noise / 2
    return pl.DataFrame(
        {
            "id": [f"{seed}-{number:03}" for number in range(n_rows)],
            "size": size.round(4),
            "speed": speed.round(4),
            "age": pl.Series(random.integers(18, 80, n_rows)).scatter(3, None),
            "colour": colour,
            "day": np.datetime64("2020-01-01") + random.integers(900, size=n_rows),
            "two": np.where(risk > 1.2, "fault", "ok"),
            "three": np.where(risk > 1.2, "fault", np.where(speed > 0, "fast", "slow")),
            "cost": risk.round(3),
        }
    )


def invented_log(n_rows, seed, first_hour=0):
    """Hourly rows, in which the machine, the part and a word of the remark all bear on the label."""
    table, random = invented(n_rows, seed), np.random.default_rng(seed + 100)
    machine, part = random.integers(12, size=n_rows), random.integers(80, size=n_rows)
    is_fault = table["cost"].to_numpy() + 2 * (machine == 3) + 3 * (part % 9 == 0) > 2
    leaks = np.where(random.random(n_rows) < np.where(is_fault, 0.6, 0.03), "leaking", "dry")
    return table.select("id", *MIXED).with_columns(
        time=np.datetime64("2024-01-01T00", "ms") + np.timedelta64(1, "h") * (first_hour + np.arange(n_rows)),
        machine=pl.Series(f"M{number}" for number in machine),
        part=1000 + 37 * part,
        remark=pl.Series(" ".join([*random.choice(WORDS, 5), leak]) for leak in leaks),
        times=1 + np.arange(n_rows) % 3,
        label=np.where(is_fault, "fault", "ok"),
        loss=(is_fault * np.exp(5 + table["cost"].to_numpy() / 2)).round(2),
    )


def fitted_models(log):
    events, labels = log["time", "machine", "size"], log["label"]
    history = {"time": "time", "entities": ["machine"], "label_delay": "6h"}
    knn = rarekin.TableEncoder(), rarekin.KNeighborsClassifier()
    sizes = invented(1000, 4)[["size"]]
    wide = invented(1500, 5)
    in_pockets = (wide["size"] * 3 // 1 % 3 == 0) & (wide["speed"] * 3 // 1 % 3 == 0)
    return others(log) | {
        "RareClassifier-bins": rarekin.RareClassifier().fit(sizes, sizes["size"] * 16 // 1 % 7 == 0),
        "RareClassifier-text": rarekin.RareClassifier().fit(log[*MIXED, "part", "remark"], labels),
        "RareClassifier-pockets": rarekin.RareClassifier().fit(wide[NUMBERS], in_pockets),
        "RareClassifier-dated": rarekin.RareClassifier().fit(log["time", "machine", "part", "size"], labels),
        "RareDetector": rarekin.RareDetector().fit(log[*MIXED, "remark"]),
        "RareDetector-verdicts": rarekin.RareDetector().fit(
            log[MIXED], np.where(np.arange(len(log)) < 30, labels == "fault", -1)
        ),
        "RareRegressor": rarekin.RareRegressor().fit(log[*MIXED, "part"], log["loss"]),
        "HistoryEncoder": rarekin.HistoryEncoder(**history).fit(events, labels),
        "Pipeline-history": make_pipeline(rarekin.HistoryEncoder(**history), *knn).fit(events, labels),
        "KNeighborsTransformer": rarekin.KNeighborsTransformer(n_neighbors=3).fit(log[:30, NUMBERS]),
        "LocalOutlierFactor": rarekin.LocalOutlierFactor(novelty=True).fit(log[:60, NUMBERS]),
    }


def others(log):
    """Every estimator that takes numbers alone, with its defaults."""
    rows, models = log[:60, NUMBERS], {}
    for name in ESTIMATORS:
        if not name.startswith(("Rare", "History", "Local", "KNeighborsTransformer")):
            wrapped = [rarekin.KNeighborsClassifier()] * (name in ("MetaCost", "ResampledClassifier"))
            y = log["loss" if "Regressor" in name else "label"][:60]
            models[name] = estimator_class(name)(*wrapped).fit(rows, y)
    return models


def tables_and_options(log):
    """For `rarekin fit`."""
    label = pl.when(pl.col("cost") > 3.2).then(pl.lit("fault")).otherwise(pl.lit("ok"))
    long = invented(3000, 3).select("id", "size", "colour", label=label)
    events = ["--time", "time", "--entity", "machine", "--label-delay", "6h"]
    weighted = ["--method", "knn", "--goal", "f1", "--weight", "times", "--base-rate", "5%"]
    return {
        "fit-text": (log.drop("time", "times", "loss"), ["--group", "machine"]),
        "fit-history": (log["id", "time", "machine", "size", "colour", "label"], events),
        "fit-horizon": (log["id", "time", "machine", "size", "label"], [*events[:4], "--horizon", "3h"]),
        "fit-few-labels": (log.select("id", *MIXED, pl.when(pl.int_range(len(log)) < 30).then("label")), []),
        "fit-amounts": (log["id", *MIXED, "loss"], ["--target", "loss"]),
        "fit-sample": (long, []),
        "fit-weighted": (log["id", *NUMBERS, "times", "label"], weighted),
    }


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def answers_of(model, queries):
    queries = pl.read_csv(queries, try_parse_dates=True)[list(model.feature_names_in_)]
    answers = {call: getattr(model, call)(queries) for call in CALLS if hasattr(model, call)}
    if hasattr(model, "predict_quantiles"):
        answers["predict_quantiles"] = model.predict_quantiles(queries, [0.5, 0.95, 0.9999])
    if hasattr(model, "explain"):
        reasons = model.explain(queries, n=1).drop("row")
        answers["explain"] = reasons.sort(reasons.columns)["weight"].to_numpy()
    if hasattr(model, "contributions"):
        answers["contributions"] = model.contributions(queries).sort("query", "column")["contribution"]
    return {call: _listed(answer) for call, answer in answers.items()}


def _listed(answer):
    """Missing numbers become None, since JSON has no NaN."""
    array = answer.toarray() if hasattr(answer, "toarray") else np.asarray(answer)
    return (np.where(np.isnan(array), None, array) if array.dtype.kind == "f" else array).tolist()


def printed_by_commands(path, queries):
    printed = {"predict": run("predict", path, queries), "explain": run("explain", path, queries, "--top", 1)}
    if path.parent != FORMAT_1:  # Its queries have no labels.
        printed["evaluate"] = run("evaluate", path, queries)
    return {
        f"{command}: {column.name}": column.to_list()
        for command, text in printed.items()
        for column in pl.read_csv(text.encode())
    }


def answers_in(path):
    queries = path.with_name("queries.csv")
    is_of_fit = path.stem.startswith("fit-")
    return printed_by_commands(path, queries) if is_of_fit else answers_of(rarekin.load(path), queries)


def main(folder=NEWEST):
    folder.mkdir(exist_ok=True)
    log, old = invented_log(300, 1), set(folder.iterdir())
    if (queries := folder / "queries.csv") not in old:
        invented_log(12, 2, first_hour=300).write_csv(queries)
    for name, model in fitted_models(log).items():
        if (path := folder / f"{name}.rarekin") not in old:
            rarekin.save(model, path)
            _write_answers(path, answers_of(model, queries))
    # A short table is sampled as a long one would be, so that its file stays small.
    as_if_long = patch.object(sampling, "_MIN_KEPT", 400), patch.object(fitting, "MAX_WHOLE_TABLE_BYTES", 0)
    with tempfile.TemporaryDirectory() as scratch, as_if_long[0], as_if_long[1]:
        for name, (table, options) in tables_and_options(log).items():
            if (path := folder / f"{name}.rarekin") not in old:
                table.write_csv(past := Path(scratch, "past.csv"))
                target = [] if "--target" in options else ["--target", "label"]
                run("fit", past, "--id", "id", *target, *options, "-o", path)
                _write_answers(path, printed_by_commands(path, queries))


def _write_answers(path, answers):
    lines = [f"{json.dumps(call)}: {json.dumps(answer)}" for call, answer in answers.items()]
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
