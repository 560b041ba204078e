"""The methods that can be asked for by name, and users' own classifiers beside them in a comparison.

`--help` lists the names, so nothing heavy is imported until a method is built.
"""

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.registry import estimator_class

Factory = Callable[[], Any]


@dataclass(frozen=True)
class Method:
    summary: str
    factory: Factory
    external_baseline: bool = False  # Another library's model: it can be compared, but not saved.
    regressor: bool = False
    detector: bool = False  # It needs no labels.
    binary: bool = False  # It tells only two classes apart.

    @property
    def classifies(self) -> bool:
        return not (self.regressor or self.detector)


def _own(name: str, *wrapped: Factory, **parameters: Any) -> Factory:
    return lambda: estimator_class(name)(*(factory() for factory in wrapped), **parameters)


def _encoded(factory: Factory) -> Factory:
    """For a method that takes only numbers: put an encoder that standardises the columns in front."""
    steps = {"encoder": _own("TableEncoder"), "model": factory}
    return lambda: import_module("sklearn.pipeline").Pipeline([(name, new()) for name, new in steps.items()])


def _baseline(summary: str, module: str, name: str, **parameters: Any) -> Method:
    factory = _encoded(lambda: getattr(import_module(module), name)(**parameters))
    return Method(summary, factory, external_baseline=True)


def _resampled(factory: Factory, sampling: str) -> Factory:
    return _own("ResampledClassifier", factory, sampling=sampling)


_KNN, _C45 = _own("KNeighborsClassifier"), _own("C45Classifier")

METHODS = {
    "rare": Method("a stacked ensemble of trees on encoded columns, the default", _own("RareClassifier")),
    "rare-regressor": Method("a stacked ensemble for amounts", _own("RareRegressor"), regressor=True),
    "detector": Method("distances to other rows, and any known labels", _own("RareDetector"), detector=True),
    "dnn": Method("Wang and Yang's density-based nearest neighbours", _own("DNNClassifier")),
    "knn": Method("k nearest neighbours", _encoded(_KNN)),
    "knn-regressor": Method(
        "k nearest neighbours, for numbers", _encoded(_own("KNeighborsRegressor")), regressor=True
    ),
    "krnn": Method("k rare-class nearest neighbours", _encoded(_own("KRNNClassifier")), binary=True),
    "pnn": Method("positive-biased nearest neighbours", _encoded(_own("PNNClassifier")), binary=True),
    "ccw": Method("kNN with class confidence weights", _encoded(_own("CCWClassifier"))),
    "cost-knn": Method("cost-sensitive kNN", _encoded(_own("CostSensitiveKNN"))),
    "c45": Method("a C4.5 decision tree, as Weka's J48", _C45),
    "smote-knn": Method("Weka's SMOTE, then kNN", _encoded(_resampled(_KNN, "smote"))),
    "smote-c45": Method("Weka's SMOTE, then C4.5", _resampled(_C45, "smote")),
    "under-knn": Method("random under-sampling, then kNN", _encoded(_resampled(_KNN, "under"))),
    "hybrid-knn": Method("SMOTE and edited neighbours, then kNN", _encoded(_resampled(_KNN, "hybrid"))),
    "metacost-knn": Method("MetaCost around kNN", _encoded(_own("MetaCost", _KNN))),
    "metacost-c45": Method("MetaCost around C4.5", _own("MetaCost", _C45)),
    "extra-trees": _baseline(
        "scikit-learn's extra trees", "sklearn.ensemble", "ExtraTreesClassifier", n_estimators=200
    ),
    "balanced-forest": _baseline(
        "imbalanced-learn's balanced random forest", "imblearn.ensemble", "BalancedRandomForestClassifier"
    ),
    "boosting": _baseline(
        "scikit-learn's histogram boosting, with balanced class weights",
        "sklearn.ensemble",
        "HistGradientBoostingClassifier",
        class_weight="balanced",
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
    estimator = find_method(name).factory()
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
    """Each plain parameter's own name, with every path at which it occurs. The model's come first."""
    of_the_pipeline = estimator.get_params(deep=False) if hasattr(estimator, "steps") else {}
    paths: dict[str, list[str]] = {}
    for path, value in sorted(estimator.get_params().items(), key=lambda item: item[0].startswith("encoder")):
        if path not in of_the_pipeline and not hasattr(value, "get_params"):
            paths.setdefault(path.rpartition("__")[2], []).append(path)
    return paths


@dataclass(frozen=True)
class MethodSpec:
    """One of the methods in a comparison."""

    name: str
    method: Any  # A key of `METHODS`, or an unfitted classifier.
    settings: Mapping[str, Any] = field(default_factory=dict)

    def build(self, positive: Any, seed: int) -> Any:
        from sklearn.base import clone

        if isinstance(self.method, str):
            return build_method(self.method, pos_label=positive, seed=seed, settings=self.settings)
        return clone(self.method)

    @property
    def needs_encoding(self) -> bool:
        return not (isinstance(self.method, str) or _takes_tables(self.method))

    @property
    def may_name_columns(self) -> bool:
        if isinstance(self.method, str):
            return "categorical_features" in self.settings
        return not self.needs_encoding

    @property
    def predicts_argmax(self) -> bool:
        """Whether its probabilities are known to settle its predictions, so samples are scored only once."""
        return isinstance(self.method, str) and self.method != "rare"

    @property
    def summary(self) -> str:
        if not isinstance(self.method, str):
            return " ".join(repr(self.method).split())
        given = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return METHODS[self.method].summary + (f" ({given})" if given else "")


def resolve_methods(methods: Any, settings: Mapping[str, Any], binary: bool) -> list[MethodSpec]:
    """The specs for `compare`'s `methods`. By default, every classifier that the tables suit."""
    if methods is None:
        methods = [name for name, m in METHODS.items() if m.classifies and (binary or not m.binary)]
    elif isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    elif hasattr(methods, "fit") or not isinstance(methods, Iterable):
        methods = [methods]
    named: dict[str, Any] = {}
    for entry in methods.items() if isinstance(methods, Mapping) else methods:
        name, method = entry if isinstance(entry, tuple) and len(entry) == 2 else (None, entry)
        _require_classifier(method)
        named[_new_name(method, named) if name is None else str(name)] = method
    if not named:
        raise RarekinError("There is no method to compare. Name at least one, such as knn.")
    own = _settings_by_method(settings, {name: m for name, m in named.items() if isinstance(m, str)})
    return [MethodSpec(name, method, own.get(name, {})) for name, method in named.items()]


def _require_classifier(method: Any) -> None:
    from sklearn.base import is_classifier

    if isinstance(method, str):
        if not (found := find_method(method)).classifies:
            does = "predicts numbers" if found.regressor else "gives no probabilities"
            raise RarekinError(f"{method} {does}, and compare is for classifiers. Leave it out.")
    elif isinstance(method, type) or not (hasattr(method, "__sklearn_tags__") and is_classifier(method)):
        raise RarekinError(
            f"A method is a name such as 'knn' or a scikit-learn classifier object; got {method!r:.60}. "
            "To compare on arrays, pass them as one tuple: compare((X, y), methods)."
        )


def _new_name(method: Any, taken: Mapping[str, Any]) -> str:
    if isinstance(method, str):
        return method
    stem = name = type(method.steps[-1][1] if hasattr(method, "steps") else method).__name__
    number = 1
    while name in taken:
        name = f"{stem} ({(number := number + 1)})"
    return name


def _settings_by_method(settings: Mapping[str, Any], methods: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """`NAME` goes to every method that has it. `METHOD.NAME` goes to one, and overrides the other."""
    accepted = (
        {name: _parameter_paths(METHODS[method].factory()) for name, method in methods.items()}
        if settings
        else {}
    )
    own: dict[str, dict[str, Any]] = {name: {} for name in methods}
    for key in sorted(settings, key=lambda key: "." in key):
        scope, _, setting = key.rpartition(".")
        meant = [name for name in methods if scope.replace("_", "-") in ("", name.replace("_", "-"))]
        if not meant:
            raise RarekinError(f"The setting {key!r} is for none of the named methods in this comparison.")
        takers = [name for name in meant if setting in accepted[name]]
        if not takers:
            hint = did_you_mean(setting, [known for name in meant for known in accepted[name]])
            raise RarekinError(f"There is no setting {setting!r} in {', '.join(meant)}.{hint}")
        for name in takers:
            own[name][setting] = settings[key]
    return own


def _takes_tables(estimator: Any) -> bool:
    """Whether it does its own encoding, and so must get the columns as they are."""
    from sklearn.compose import ColumnTransformer
    from sklearn.utils import get_tags

    if hasattr(estimator, "steps"):
        for _, step in estimator.steps:
            # A sampler hands the columns on as they came, so the step after it must take them too.
            hands_on = hasattr(step, "fit_resample") and getattr(step, "categorical_features", None) is None
            if not (hands_on and _takes_tables(step)):
                break
        return _takes_tables(step)
    if not hasattr(estimator, "__sklearn_tags__"):
        return False
    accepts = get_tags(estimator).input_tags
    if isinstance(estimator, ColumnTransformer) or accepts.string or accepts.categorical:
        return True
    members = getattr(estimator, "estimators", [("", getattr(estimator, "estimator", None))])
    return all(_takes_tables(member) for _, member in members if member != "drop")
