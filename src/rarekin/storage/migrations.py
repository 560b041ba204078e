"""Brings the manifest of an earlier format up to today's. No other code knows of earlier formats.

A migration changes the manifest in place, with each array standing where its name did, before any estimator
is built. Where an earlier model behaves differently, the difference becomes a saved setting.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from rarekin.core.arrays import Array
from rarekin.core.registry import estimator_class

Packed = dict[str, Any]

_VOTING_RIVALS = ("CCWClassifier", "CostSensitiveKNN", "KRNNClassifier", "PNNClassifier")
_DATE_PARTS, _BACKGROUND_CANDIDATES = 3, 1024  # As they were in format 2.


def migrate(manifest: Packed) -> None:
    for migration in (to_2, to_3)[manifest["format_version"] - 1 :]:
        migration(manifest)


def to_2(manifest: Packed) -> None:
    for packed in _estimators(manifest, fitted=True):
        name, state = packed["$estimator"], packed["state"]
        state["column_labels"] = []
        if name == "TableEncoder":
            _add_encoder_reader(packed)
        elif name == "C45Classifier":
            _add_c45_reader(packed)
        elif name == "RareClassifier":
            _add_plain_encoding(state)
        elif name == "DNNClassifier":
            _add_dnn_positives(packed)
        elif name in _VOTING_RIVALS:
            state["positive"] = _positive(packed, _class_weights(packed, state["codes"], state["repeats"]))
    if (table := manifest.get("table")) is not None:
        _add_fit_options(table, manifest["model"])


def to_3(manifest: Packed) -> None:
    for packed in _estimators(manifest, fitted=True):
        if (reader := packed["state"].get("reader")) is not None:
            reader["exact_spelling"] = reader.pop("is_legacy")
        if packed["$estimator"] == "RareClassifier":
            _add_rare_settings(packed["state"])
        if packed["$estimator"] == "HistoryEncoder":
            packed["state"] |= {"exact_spelling": True, "log": [packed["state"]["log"]]}
    for column in _objects(manifest):
        if "utf8" in column and "ends" in column and not column.pop("separated", None):
            _separate_strings(column)
    if (table := manifest.get("table")) is not None:
        _add_task(table, manifest["model"])


def _objects(packed: Any) -> Iterator[Packed]:
    """Every JSON object, inner ones first."""
    if isinstance(packed, dict | list):
        for item in list(packed.values() if isinstance(packed, dict) else packed):
            yield from _objects(item)
    if isinstance(packed, dict):
        yield packed


def _estimators(packed: Any, fitted: bool = False) -> list[Packed]:
    return [each for each in _objects(packed) if "$estimator" in each and ("state" in each or not fitted)]


def _reader(packed: Packed, kinds: list[str], categories: dict[int, list[str]]) -> Packed:
    """One that recognises no other spellings, and knows no units. Columns with `categories` take any text."""
    columns = [
        {
            "name": str(column),
            "kind": "text" if column in categories else kind,
            # Half of a surrogate pair can't be matched, as polars can't hold it.
            "categories": [c for c in categories.get(column, ()) if c.encode(errors="replace").decode() == c],
            "missing": [],
        }
        for column, kind in enumerate(kinds)
    ]
    return {
        "names": packed.get("columns") or [f"x{column}" for column in range(len(kinds))],
        "has_names": "columns" in packed,
        "is_legacy": True,
        "kinds": kinds,
        "schema": {"columns": columns},
    }


def _add_encoder_reader(packed: Packed) -> None:
    state, kinds = packed["state"], packed["state"]["kinds"]
    numbers = [column for column, kind in enumerate(kinds) if kind in ("number", "boolean")]
    numbers += [column for column, kind in enumerate(kinds) if kind == "date" for _ in range(_DATE_PARTS)]
    unused = set(numbers) - {numbers[at] for at in (*state["kept"], *state["flagged"])}
    texts = (column for column, kind in enumerate(kinds) if kind == "text")
    categories: dict[int, list[str]] = {column: [] for column in unused}
    categories |= zip(texts, state["categories"], strict=True)
    state["reader"] = _reader(packed, kinds, categories)


def _add_c45_reader(packed: Packed) -> None:
    state = packed["state"]
    nominal = dict(zip(state["nominal_columns"].tolist(), state["nominal_values"], strict=True))
    dates = set(state["date_columns"].tolist())
    kinds = [
        "text" if c in nominal else "date" if c in dates else "number" for c in range(packed["n_columns"])
    ]
    state["reader"] = _reader(packed, kinds, nominal)


def _add_plain_encoding(state: Packed) -> None:
    """A supervised encoding that adds nothing to the `TableEncoder`'s, and the reasons' background."""
    kinds, codes = state["encoder"]["state"]["kinds"], state["codes"]
    state["encoding"] = {
        "kept": np.arange(state["points"].shape[1] // 2),
        "n_targets": 1,
        "n_single": 0,
        "n_combined": 0,
        "is_linear": False,
        "differences": np.zeros((0, 2), np.int64),
        "sum_shares": np.zeros((0, len(kinds))),
        "kinds": [kind.replace("text", "category") for kind in kinds],
        "uses": [""] * len(kinds),
        "months": [],
        "widths": np.zeros(len(kinds)),
        "texts": [],
    }
    for tables in ("singles", "combined"):
        state["encoding"] |= {
            f"{tables}.members": np.zeros((0, len(kinds)), bool),
            f"{tables}.keys": np.zeros(0, np.uint64),
            f"{tables}.values": np.zeros((0, 3), np.float32),
        }
    order = np.argsort(codes, kind="stable")
    totals = state["weights"][order].cumsum()
    steps = (np.arange(_BACKGROUND_CANDIDATES) + 0.5) / _BACKGROUND_CANDIDATES * totals[-1]
    state["background.candidates"] = order[totals.searchsorted(steps)]
    state["parents"], state["signatures"] = np.arange(len(codes)), np.zeros((len(codes), 0), np.uint32)


def _add_dnn_positives(packed: Packed) -> None:
    """Of the flat rule, an index among the classes that have rows; of each merge, its lighter side."""
    state, is_kept = packed["state"], packed["state"]["places"] >= 0
    weights = _class_weights(packed, state["codes"][state["places"][is_kept]], state["repeats"][is_kept])
    positives = [int(np.count_nonzero(weights[: _positive(packed, weights)]))]
    sides = list(weights[weights > 0])
    for first, second in state["merges"]:
        positives.append(int(sides[second] <= sides[first]))
        sides.append(sides[first] + sides[second])
    state["positives"] = np.array(positives, np.int64)


def _labels(packed: Packed) -> list[Any]:
    classes = packed["classes"]
    return list(classes.tolist() if isinstance(classes, np.ndarray) else next(iter(classes.values())))


def _class_weights(packed: Packed, codes: Array, weights: Array) -> Array:
    if codes.max() >= len(_labels(packed)):
        raise ValueError("a code of no class")
    return np.bincount(codes, weights)


def _positive(packed: Packed, weights: Array) -> int:
    """The index of `pos_label`, else of the lightest class that isn't empty; among equals, the last."""
    if (label := packed["parameters"].get("pos_label")) is not None:
        return _labels(packed).index(label)
    return int(np.flatnonzero(weights == weights[weights > 0].min())[-1])


def _add_fit_options(table: Packed, model: Packed) -> None:
    """As far as the estimator's parameters show them. A group's or a time's column was not kept."""
    settings: Packed = {}
    bases = [(table["held_out"] or {}).get("held_out.basis")]
    steps = [step for _, step in model.get("$pipeline", [("", model)])]
    bases.append(steps[-1]["state"].get("held_out.basis"))
    for packed in [*_estimators([step["parameters"] for step in steps]), *steps]:
        defaults = inspect.signature(estimator_class(packed["$estimator"])).parameters
        settings |= {
            name: value
            for name, value in packed["parameters"].items()
            if not _estimators(value) and (isinstance(value, np.ndarray) or value != defaults[name].default)
        }
    settings.pop("pos_label", None)
    goal, seed = settings.pop("goal", table["goal"]), settings.pop("random_state", 0)
    table["options"] = {"method": table["method"], "goal": goal, "settings": settings, "seed": seed}
    positive = None if table["positive"] is None else str(_labels(steps[-1])[table["positive"]])
    table["roles"] = {"positive": positive, "drop": [], "entities": []}
    table["lost_role"] = "time" if "time" in bases else "group" if "groups" in bases else None
    if table["familiarity"] is not None:
        table["familiarity"] |= {"advancing": np.zeros(0, np.int64), "is_sample": False}


def _add_rare_settings(state: Packed) -> None:
    state["choices"] = []
    for text in state["encoding"]["texts"]:
        text["segments"] = False


def _add_task(table: Packed, model: Packed) -> None:
    """The task was told by the estimator, and a goal's rule stood in the record itself."""
    final, past = model.get("$pipeline", [("", model)])[-1][1], table["past"]
    labels, rarest = _labels(final) if "classes" in final else [], table["positive"]
    if not labels:
        past["codes"], rarest = np.zeros(len(past["numbers"]), np.int64), 0
    elif rarest is None:
        counts = _class_weights(final, past["codes"], np.ones(len(past["codes"])))
        rarest = int(np.flatnonzero(counts == counts[counts > 0].min())[-1])
    name = "classification" if labels else "regression"
    table["task"] = {"name": name, "labels": labels, "rarest": rarest, "rest": table["rest"]}
    table["roles"] |= {"targets": table["targets"], "id": table["id"]}
    table["options"] |= {"keep": [], "auto": True}
    table["unused"] = []
    if table["threshold"] is not None or table["factors"] is not None:
        factors = np.ones(len(labels)) if table["factors"] is None else table["factors"]
        table["rule"] = {
            "positive": rarest,
            "threshold": table["threshold"],
            "factors": factors,
            "goal": table["goal"],
        }


def _separate_strings(column: Packed) -> None:
    ends = column["ends"]
    column["utf8"], column["ends"] = np.insert(column["utf8"], ends[:-1], 0), ends + np.arange(len(ends))
