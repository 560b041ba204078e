"""Makes the model files that every later release must still open: python -m tests.storage.keeping

Only files that are missing get written. One that a release has written is never made again.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import rarekin
from rarekin import rivals
from rarekin.cli.app import app

FORMAT_1 = Path(__file__).with_name("format_1")
QUERIES = FORMAT_1 / "queries.csv"
NUMBERS = ["size", "speed"]
MIXED = [*NUMBERS, "age", "colour", "day"]
CALLS = ["predict", "predict_proba", "transform", "score_samples", "kneighbors"]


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


def fitted_models(table):
    numbers, mixed, two, three = table[NUMBERS], table[MIXED], table["two"], table["three"]
    weights = 1 + np.arange(len(table)) % 3
    knn = rarekin.KNeighborsClassifier
    merging = rarekin.DNNClassifier(merge_classes=True, adaptive=True, scale="standard", density_scale="log")
    return {
        "RareClassifier": rarekin.RareClassifier("recall=0.8").fit(mixed, two),
        "RareClassifier-three": rarekin.RareClassifier().fit(mixed, three, weights),
        "DNNClassifier": rarekin.DNNClassifier().fit(mixed, two, weights),
        "DNNClassifier-merged": merging.fit(numbers, three),
        "KNeighborsClassifier": knn("auto", class_weight="balanced").fit(numbers, three, weights),
        "KNeighborsRegressor": rarekin.KNeighborsRegressor(weights="distance").fit(numbers, table["cost"]),
        "NearestNeighbors": rarekin.NearestNeighbors(metric="manhattan").fit(numbers),
        "KernelDensity": rarekin.KernelDensity(bandwidth="scott", adaptive=True).fit(numbers),
        "TableEncoder": rarekin.TableEncoder().fit(mixed),
        "Pipeline": make_pipeline(rarekin.TableEncoder(), knn(weights="inverse")).fit(mixed, two),
        "C45Classifier": rivals.C45Classifier().fit(mixed, three),
        "CCWClassifier": rivals.CCWClassifier().fit(numbers, two),
        "CostSensitiveKNN": rivals.CostSensitiveKNN().fit(numbers, two),
        "KRNNClassifier": rivals.KRNNClassifier().fit(numbers, two),
        "PNNClassifier": rivals.PNNClassifier().fit(numbers, two),
        "MetaCost": rivals.MetaCost().fit(numbers, two),
        "ResampledClassifier": rivals.ResampledClassifier().fit(numbers, two),
    }


COMMANDS = {
    "fit-rare": ["--target", "two", "--drop", "three", "--drop", "cost"],
    "fit-knn": ["--target", "three", "--positive", "fault", "--drop", "two", "--drop", "cost"],
    "fit-knn-regressor": ["--target", "cost", "--target", "speed", "--drop", "two", "--drop", "three"],
}
COMMANDS["fit-knn"] += ["--method", "knn", "--goal", "balanced"]
COMMANDS["fit-knn-regressor"] += ["--method", "knn-regressor"]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def answers_of(model):
    queries = pl.read_csv(QUERIES, try_parse_dates=True)[list(model.feature_names_in_)]
    answers = {call: np.asarray(getattr(model, call)(queries)) for call in CALLS if hasattr(model, call)}
    if hasattr(model, "explain"):
        reasons = model.explain(queries, n=1).drop("row")
        answers["explain"] = reasons.sort(reasons.columns)["weight"].to_numpy()
    return {call: answer.tolist() for call, answer in answers.items()}


def printed_by_commands(path):
    printed = {"predict": run("predict", path, QUERIES), "explain": run("explain", path, QUERIES, "--top", 1)}
    return {
        f"{command}: {column.name}": column.to_list()
        for command, text in printed.items()
        for column in pl.read_csv(text.encode())
    }


def answers_in(path):
    return printed_by_commands(path) if path.stem in COMMANDS else answers_of(rarekin.load(path))


def main():
    FORMAT_1.mkdir(exist_ok=True)
    if not QUERIES.exists():
        invented(8, 2)[["id", *MIXED]].write_csv(QUERIES)
    table, answers = invented(60, 1), {}
    for name, model in fitted_models(table).items():
        if not (path := FORMAT_1 / f"{name}.rarekin").exists():
            rarekin.save(model, path)
            answers[path] = answers_of(model)
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(past := Path(folder, "past.csv"))
        for name, options in COMMANDS.items():
            if not (path := FORMAT_1 / f"{name}.rarekin").exists():
                run("fit", past, "--id", "id", *options, "-o", path)
                answers[path] = printed_by_commands(path)
    for path, its_answers in answers.items():
        lines = [f"{json.dumps(call)}: {json.dumps(answer)}" for call, answer in its_answers.items()]
        path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
