"""The methods that can be asked for by name. Nothing heavy is imported until one is built."""

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from rarekin.errors import RarekinError, did_you_mean

Recipe = Callable[[], Any]


@dataclass(frozen=True)
class Method:
    summary: str
    recipe: Recipe
    yardstick: bool = False  # Another library's model: it can be compared, but not saved.
    regressor: bool = False
    binary: bool = False  # It tells only two classes apart.


def _new(module: str, name: str, *wrapped: Recipe, **parameters: Any) -> Recipe:
    return lambda: getattr(import_module(module), name)(*(recipe() for recipe in wrapped), **parameters)


def _encoded(recipe: Recipe) -> Recipe:
    """For a method that takes only numbers: put an encoder that standardises the columns in front."""

    encoder = _new("rarekin", "TableEncoder")
    return lambda: import_module("sklearn.pipeline").Pipeline([("encoder", encoder()), ("model", recipe())])


def _rival(module: str, name: str, *wrapped: Recipe, **parameters: Any) -> Recipe:
    return _new(f"rarekin.estimators.rivals.{module}", name, *wrapped, **parameters)


def _resampled(recipe: Recipe, sampling: str) -> Recipe:
    return _rival("resampled", "ResampledClassifier", recipe, sampling=sampling)


_KNN = _new("rarekin", "KNeighborsClassifier")
_C45 = _rival("c45", "C45Classifier")

METHODS = {
    "rare": Method("learned neighbours, the default", _new("rarekin", "RareClassifier")),
    "dnn": Method("Wang and Yang's density-based nearest neighbours", _new("rarekin", "DNNClassifier")),
    "knn": Method("k nearest neighbours", _encoded(_KNN)),
    "knn-regressor": Method(
        "k nearest neighbours, for numbers", _encoded(_new("rarekin", "KNeighborsRegressor")), regressor=True
    ),
    "krnn": Method(
        "k rare-class nearest neighbours", _encoded(_rival("krnn", "KRNNClassifier")), binary=True
    ),
    "pnn": Method(
        "positive-biased nearest neighbours", _encoded(_rival("pnn", "PNNClassifier")), binary=True
    ),
    "ccw": Method("kNN with class confidence weights", _encoded(_rival("ccw", "CCWClassifier"))),
    "cost-knn": Method("cost-sensitive kNN", _encoded(_rival("cost_knn", "CostSensitiveKNN"))),
    "c45": Method("a C4.5 decision tree, as Weka's J48", _C45),
    "smote-knn": Method("Weka's SMOTE, then kNN", _encoded(_resampled(_KNN, "smote"))),
    "smote-c45": Method("Weka's SMOTE, then C4.5", _resampled(_C45, "smote")),
    "under-knn": Method("random under-sampling, then kNN", _encoded(_resampled(_KNN, "under"))),
    "hybrid-knn": Method("SMOTE and edited neighbours, then kNN", _encoded(_resampled(_KNN, "hybrid"))),
    "metacost-knn": Method("MetaCost around kNN", _encoded(_rival("metacost", "MetaCost", _KNN))),
    "metacost-c45": Method("MetaCost around C4.5", _rival("metacost", "MetaCost", _C45)),
    "extra-trees": Method(
        "scikit-learn's extra trees",
        _encoded(_new("sklearn.ensemble", "ExtraTreesClassifier", n_estimators=200)),
        yardstick=True,
    ),
    "balanced-forest": Method(
        "imbalanced-learn's balanced random forest",
        _encoded(_new("imblearn.ensemble", "BalancedRandomForestClassifier")),
        yardstick=True,
    ),
    "boosting": Method(
        "scikit-learn's histogram boosting, with balanced class weights",
        _encoded(_new("sklearn.ensemble", "HistGradientBoostingClassifier", class_weight="balanced")),
        yardstick=True,
    ),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise RarekinError(f"There is no method {name!r}." + did_you_mean(name, METHODS))
    return METHODS[name]


def build_method(
    name: str, *, pos_label: Any = None, seed: int = 0, settings: Mapping[str, Any] | None = None
) -> Any:
    """An unfitted estimator that takes a raw frame, or a pipeline of an `encoder` and a `model` that does.

    The label, the seed and each setting go to every step that has a parameter of that name.
    """
    estimator = find_method(name).recipe()
    paths = _parameter_paths(estimator)
    for setting in settings or {}:
        if setting not in paths:
            raise RarekinError(
                f"The method {name} has no setting {setting!r}." + did_you_mean(setting, paths)
            )
    values = {"pos_label": pos_label, "random_state": seed, **(settings or {})}
    return estimator.set_params(
        **{path: value for key, value in values.items() for path in paths.get(key, [])}
    )


def setting_names(name: str) -> list[str]:
    """The settings that `build_method` accepts for a method."""
    return list(_parameter_paths(find_method(name).recipe()))


def parse_settings(texts: Iterable[str]) -> dict[str, Any]:
    """Read `NAME=VALUE` texts. A value is true, false, none, a Python literal, or else plain text."""
    settings = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise RarekinError(f"A setting is written NAME=VALUE, such as n_neighbors=7; got {text!r}.")
        settings[name.strip().replace("-", "_")] = _parse_value(value.strip())
    return settings


def _parse_value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, TypeError, SyntaxError):
        return text


def _parameter_paths(estimator: Any) -> dict[str, list[str]]:
    """Each plain parameter's own name, with every place where it occurs. The model's come first."""
    of_the_pipeline = estimator.get_params(deep=False) if hasattr(estimator, "steps") else {}
    paths: dict[str, list[str]] = {}
    for path, value in sorted(estimator.get_params().items(), key=lambda item: item[0].startswith("encoder")):
        if path not in of_the_pipeline and not hasattr(value, "get_params"):
            paths.setdefault(path.rpartition("__")[2], []).append(path)
    return paths
