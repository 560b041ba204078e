"""Turns a table with text, dates and gaps into an array of finite numbers."""

from numbers import Integral
from typing import Any, Literal, NamedTuple, Self, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.state import SavedState
from rarekin.tables.inputs import Columns, Floats, Kind, columns_of, few_rows_of, warn_of_stray_words

_DATE_PARTS = ("days", "weekday", "hour")
_CONSTANT = "left out: the same in every row"


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a table of numbers, text, booleans, dates and gaps as finite numbers.

    A number or a boolean stays one column. A date becomes its day, its weekday and its hour. Their gaps are
    filled with the training median, and flagged in a column of their own if the training rows had any.
    Text becomes one 0/1 column for each category, all 0 for a gap or an unseen category. Whatever is
    constant in the training rows is left out.

    Parameters
    ----------
    scale : {"standard", None}, default="standard"
        "standard" gives numbers and dates mean 0 and standard deviation 1. None leaves them as they are.
        Booleans, categories and gap flags are 0 or 1 either way.
    max_categories : int, default=64
        The most columns that one text column becomes. Past it, only the commonest categories get one.

    Attributes
    ----------
    treatments_ : dict of str to str
        For each input column, how it is encoded, in words.
    kinds_ : list of {"number", "boolean", "date", "text"}
        For each input column, what it was taken to hold.
    sources_ : ndarray of int, shape (n_features_out,)
        For each output column, the position of the input column that it comes from.
    indicators_ : ndarray of bool, shape (n_features_out,)
        Which output columns are booleans, categories or gap flags.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
        Their names, if the table had any.

    Examples
    --------
    >>> import polars as pl
    >>> table = pl.DataFrame({"size": [1, None, 3], "colour": ["red", "red", "blue"]})
    >>> TableEncoder().fit(table).get_feature_names_out().tolist()
    ['size', 'size is missing', 'colour=blue', 'colour=red']
    """

    # One entry for each measure: a number, a boolean or a part of a date.
    _medians: Floats
    _centres: Floats
    _spreads: Floats
    # The measures that get an output column, and those that get a gap flag.
    _kept: NDArray[np.int64]
    _flagged: NDArray[np.int64]

    def __init__(self, scale: Literal["standard"] | None = "standard", max_categories: int = 64) -> None:
        self.scale = scale
        self.max_categories = max_categories

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn each column's kind, categories, median and scale.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        """
        if self.scale not in ("standard", None):
            raise RarekinError(f"scale must be 'standard' or None, not {self.scale!r}.")
        if not isinstance(self.max_categories, Integral) or self.max_categories < 1:
            raise RarekinError(f"max_categories must be 1 or more, not {self.max_categories!r}.")
        table = columns_of(X)
        validate_data(self, X, skip_check_array=True)
        limits.require(self.n_features_in_, limits.COLUMNS, "The number of columns")
        rows, weights = _counted_rows(sample_weight, table.n_rows)
        self._place([table.kind(column) for column in range(self.n_features_in_)])

        summaries = [summarise(values[rows], weights) for values in self._measures(table).T]
        medians, means, deviations, varies, has_gaps = np.array(summaries).reshape(-1, 5).T
        scaled = ~self._is_boolean & (self.scale is not None)
        self._medians = medians.copy()
        self._centres, self._spreads = np.where(scaled, means, 0.0), np.where(scaled, deviations, 1.0)
        self._kept = np.flatnonzero(varies)
        self._flagged = np.flatnonzero(has_gaps * self._leads_its_column)

        self._categories: list[list[str]] = []
        self._n_distinct: list[int] = []
        for column in self._text_columns:
            words, codes = table.coded(column)
            counts = count_words(words, codes[rows], weights)
            known = {word: count for word, count in counts.items() if word is not None}
            warn_of_stray_words(table.names[column], known)
            self._categories.append(commonest(known, self.max_categories) if len(counts) > 1 else [])
            self._n_distinct.append(len(known))
        self._lay_out()
        return self

    def transform(self, X: Any) -> Floats:
        """Encode rows that have the training table's columns, as a new array of float64."""
        if not hasattr(self, "sources_"):
            check_is_fitted(self, "sources_")
        table = self._checked(X)
        values = self._measures(table)
        gaps = np.isnan(values)
        np.copyto(values, self._medians, where=gaps)
        if self.scale is not None:
            values -= self._centres
            values /= self._spreads
        if len(self._kept) == values.shape[1] == len(self.sources_):
            return values

        encoded = np.zeros((table.n_rows, len(self.sources_)))
        n_kept = len(self._kept)
        encoded[:, :n_kept] = values if n_kept == values.shape[1] else values[:, self._kept]
        encoded[:, n_kept : n_kept + len(self._flagged)] = gaps[:, self._flagged]
        for column, places in zip(self._text_columns, self._category_places, strict=True):
            if places:
                words, codes = table.coded(column)
                found = np.array([places.get(word, -1) for word in words])[codes]
                rows = np.flatnonzero(found >= 0)
                encoded[rows, found[rows]] = 1.0
        return encoded

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The output columns' names, such as `size`, `size is missing`, `opened (hour)` and `colour=red`."""
        check_is_fitted(self, "sources_")
        names = self._names_in()
        if input_features is not None:
            given = np.asarray(input_features, dtype=object).tolist()
            if hasattr(self, "feature_names_in_") and given != names:
                raise RarekinError("input_features is not equal to feature_names_in_.")
            if len(given) != len(names):
                raise RarekinError(f"input_features should have length equal to {len(names)}.")
            names = given
        unique: dict[str, None] = {}
        for source, suffix in zip(self.sources_, self._suffixes, strict=True):
            name = f"{names[source]}{suffix}"
            while name in unique:
                name += "'"
            unique[name] = None
        return np.array(list(unique), dtype=object)

    @property
    def treatments_(self) -> dict[str, str]:
        check_is_fitted(self, "sources_")
        return {name: self._treatment(column) for column, name in enumerate(self._names_in())}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _checked(self, X: Any) -> Columns:
        table = few_rows_of(X) or columns_of(X)
        # scikit-learn's check costs more than encoding a row does, so skip it where it has nothing to say.
        if hasattr(self, "feature_names_in_"):
            agrees = hasattr(X, "columns") and table.names == self.feature_names_in_.tolist()
        else:
            agrees = type(X) is np.ndarray and len(table.names) == self.n_features_in_
        if not agrees:
            validate_data(self, X, reset=False, skip_check_array=True)
        return table

    def _names_in(self) -> list[str]:
        unnamed = [f"x{column}" for column in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", unnamed))

    def _place(self, kinds: list[Kind]) -> None:
        """Set out the measures: every number and boolean, then the parts of every date."""
        self.kinds_ = kinds
        self._number_columns = [column for column, kind in enumerate(kinds) if kind in ("number", "boolean")]
        self._date_columns = [column for column, kind in enumerate(kinds) if kind == "date"]
        self._text_columns = [column for column, kind in enumerate(kinds) if kind == "text"]
        dates = [column for column in self._date_columns for _ in _DATE_PARTS]
        self._measured = np.array(self._number_columns + dates, dtype=np.int64)
        self._parts = [""] * len(self._number_columns) + list(_DATE_PARTS) * len(self._date_columns)
        self._is_boolean = np.array([kinds[column] == "boolean" for column in self._measured], dtype=bool)
        self._leads_its_column = np.diff(self._measured, prepend=-1) != 0

    def _measures(self, table: Columns) -> Floats:
        values = table.numbers(self._number_columns)
        if np.isinf(values).any():
            row, place = np.argwhere(np.isinf(values))[0]
            raise RarekinError(
                f"Column {table.names[self._number_columns[place]]!r} holds an infinite value in row {row} "
                "(counted from 0). Replace it with a finite number, or leave it missing."
            )
        parts = []
        for column in self._date_columns:
            days = table.days(column)
            # 1970 began on a Thursday. Rounding keeps one time of day the same on every day.
            parts += [days, (np.floor(days) + 3) % 7, np.round(days % 1 * 86400) / 3600]
        return np.column_stack([values, *parts]) if parts else values

    def _lay_out(self) -> None:
        """Set out the output: the measures that vary, then gap flags, then categories."""
        outputs = [
            (self._measured[kept], self._parts[kept] and f" ({self._parts[kept]})", self._is_boolean[kept])
            for kept in self._kept
        ]
        outputs += [(self._measured[flagged], " is missing", True) for flagged in self._flagged]
        self._category_places: list[dict[str | None, int]] = []
        for column, categories in zip(self._text_columns, self._categories, strict=True):
            self._category_places.append({word: place for place, word in enumerate(categories, len(outputs))})
            outputs += [(column, f"={word}", True) for word in categories]
        # If nothing varies, one column of zeros lets the next estimator fall back on the class shares.
        sources, self._suffixes, indicators = zip(*outputs or [(0, " (constant)", True)], strict=True)
        self.indicators_ = np.array(indicators, dtype=bool)
        self.sources_ = np.array(sources, dtype=np.int64)

    def _treatment(self, column: int) -> str:
        kind = self.kinds_[column]
        if kind == "text":
            place = self._text_columns.index(column)
            kept, distinct = len(self._categories[place]), self._n_distinct[place]
            if not kept:
                return f"left out: {distinct:,} text values, none common" if distinct > 1 else _CONSTANT
            if kept < distinct:
                which = f"each of the {kept} commonest" if kept > 1 else "the commonest"
                return f"text: a column for {which} of its {distinct:,} values"
            return (
                f"text: a column for each of its {kept} values" if kept > 1 else "text: one value, or a gap"
            )
        kept_parts = [self._parts[kept] for kept in self._kept[self._measured[self._kept] == column]]
        flagged = column in self._measured[self._flagged]
        if not kept_parts:
            return f"{kind}: one value, or a gap" if flagged else _CONSTANT
        words = f"date, as {', '.join(kept_parts)}" if kind == "date" else kind
        if self.scale is not None and kind != "boolean":
            words += ", standardised"
        return words + ("; gaps flagged and filled with the median" if flagged else "")

    def _export_state(self) -> dict[str, Any]:
        return {
            "kinds": list(self.kinds_),
            "medians": self._medians,
            "centres": self._centres,
            "spreads": self._spreads,
            "kept": self._kept.astype(np.int64),
            "flagged": self._flagged.astype(np.int64),
            "categories": self._categories,
            "n_distinct": np.array(self._n_distinct, dtype=np.int64),
        }

    def _import_state(self, state: SavedState) -> None:
        kinds = state.values("kinds", str)
        state.require(set(kinds) <= set(get_args(Kind)), "kinds", "names an unknown kind of column")
        state.require(0 < len(kinds) == self.n_features_in_, "kinds", "disagrees with the number of columns")
        self._place(cast(list[Kind], kinds))
        n_measures, n_texts = len(self._measured), len(self._text_columns)
        self._medians = state.array("medians", (n_measures,))
        self._centres = state.array("centres", (n_measures,))
        self._spreads = state.array("spreads", (n_measures,), low=5e-324)
        self._kept = state.indices("kept", ("kept",), n_measures)
        self._flagged = state.indices("flagged", ("flagged",), n_measures)
        state.require((np.diff(self._kept) > 0).all(), "kept", "is out of order")
        state.require((np.diff(self._flagged) > 0).all(), "flagged", "is out of order")
        self._categories = state.values("categories", list)
        all_text = all(isinstance(word, str) for words in self._categories for word in words)
        state.require(all_text and len(self._categories) == n_texts, "categories", "don't fit the columns")
        self._n_distinct = state.array("n_distinct", (n_texts,), np.int64, low=0).tolist()
        self._lay_out()


def _counted_rows(sample_weight: ArrayLike | None, n_rows: int) -> tuple[Any, Floats | None]:
    """An index of the rows that weigh something, and their weights unless those are all alike."""
    if sample_weight is None:
        return slice(None), None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise RarekinError(f"sample_weight must hold {n_rows} finite numbers, one a row, none negative.")
    if not weights.any():
        raise RarekinError("Sample weights are all zero. At least one row must weigh something.")
    if (weights == weights[0]).all():
        return slice(None), None
    return weights > 0, weights[weights > 0]


class Summary(NamedTuple):
    median: float
    mean: float
    deviation: float
    varies: bool
    has_gaps: bool


def summarise(values: Floats, weights: Floats | None) -> Summary:
    """The median, and the mean and standard deviation once the median fills the gaps."""
    mass: NDArray[Any]
    if weights is None:
        distinct, counts = np.unique(values, return_counts=True)
        mass = counts.astype(np.float64)
    else:
        order = np.argsort(weights)
        distinct, places = np.unique(values[order], return_inverse=True)
        mass = np.bincount(places, weights[order])
    has_gaps = bool(np.isnan(distinct[-1]))
    known = len(distinct) - has_gaps
    if known < 2:
        only = float(distinct[0]) if known else 0.0
        return Summary(only, only, 1.0, False, has_gaps and known > 0)

    below = np.cumsum(mass[:known])
    lower = distinct[np.searchsorted(below, below[-1] / 2, side="left")]
    upper = distinct[np.searchsorted(below, below[-1] / 2, side="right")]
    median = float(lower / 2 + upper / 2)
    distinct[known:] = median

    # In units of the largest value, so that squares neither overflow nor vanish.
    unit = max(-distinct[0], distinct[known - 1])
    scaled, shares = distinct / unit, mass / mass.sum()
    mean = (scaled * shares).sum()
    deviation = np.sqrt(((scaled - mean) ** 2 * shares).sum())
    return Summary(median, float(mean * unit), float(deviation * unit) or 1.0, True, has_gaps)


def count_words(
    words: list[str | None], codes: NDArray[np.integer], weights: Floats | None
) -> dict[str | None, float]:
    """The weight of each of `words` that occurs, where `codes` are places among them."""
    if weights is not None:
        order = np.argsort(weights)
        codes, weights = codes[order], weights[order]
    counts: dict[str | None, float] = {}
    for word, count in zip(words, np.bincount(codes, weights, len(words)).tolist(), strict=True):
        if count:
            counts[word] = counts.get(word, 0) + count
    return counts


def commonest(counts: dict[str, float], most: int) -> list[str]:
    """At most `most` words, sorted. Those tied at the cut all go, so a column of ids keeps none."""
    cut = sorted(counts.values(), reverse=True)[most] if len(counts) > most else 0
    return sorted(word for word, count in counts.items() if count > cut)
