"""The methods of a comparison: names from the catalogue, and users' own classifiers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.utils import get_tags

from rarekin.errors import RarekinError, did_you_mean
from rarekin.evaluation.catalogue import METHODS, build_method, find_method, setting_names


@dataclass(frozen=True)
class Contender:
    name: str
    method: Any  # A name in the catalogue, or an unfitted classifier.
    settings: Mapping[str, Any] = field(default_factory=dict)

    def build(self, positive: Any, seed: int) -> Any:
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
    def picks_the_likeliest(self) -> bool:
        """Whether its probabilities are known to settle its predictions, so rows are scored only once."""
        return isinstance(self.method, str) and self.method != "rare"

    @property
    def summary(self) -> str:
        if not isinstance(self.method, str):
            return " ".join(repr(self.method).split())
        given = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return METHODS[self.method].summary + (f" ({given})" if given else "")


def line_up(methods: Any, settings: Mapping[str, Any], binary: bool) -> list[Contender]:
    """The contenders for `compare`'s `methods`. By default, every classifier that the tables suit."""
    if methods is None:
        methods = [name for name, m in METHODS.items() if not m.regressor and (binary or not m.binary)]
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
    return [Contender(name, method, own.get(name, {})) for name, method in named.items()]


def _require_classifier(method: Any) -> None:
    if isinstance(method, str):
        if find_method(method).regressor:
            raise RarekinError(f"{method} predicts numbers, and compare is for classifiers. Leave it out.")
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
    accepted = {name: setting_names(method) for name, method in methods.items()} if settings else {}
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
