"""Turns a table with text, dates and missing values into an array of finite numbers."""

from collections.abc import Collection
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.core.arrays import Array, Booleans, Floats, Integers, TableLike, check_weights
from rarekin.core.errors import RarekinError
from rarekin.core.state import SavedState
from rarekin.tables.frames import ConformedTable, FrameReader, checked_kinds, commonest, count_strings
from rarekin.tables.inputs import CodedStrings, EncodedKind, dicts_as_frame
from rarekin.tables.schema import ColumnSchema

_DATE_PARTS = ("days", "weekday", "hour")
_CONSTANT = "left out: the same in every row"


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a table of numbers, text, booleans, dates and missing values as finite numbers.

    A number or a boolean stays one column. A date becomes its day, its weekday and its hour. Their missing
    values are imputed with the training median, and get an indicator column if the training samples had any.
    Text is one-hot encoded, with all zeros for a missing value or an unseen category. Whatever is constant in
    the training samples is left out.

    Numbers and dates that are stored as strings are parsed as in a file, unless the column's dtype is
    categorical. A column that later arrives with another type or spelling is read as it was in training;
    where that can't be done, a warning or an error names it.

    Parameters
    ----------
    scale : {"standard", None}, default="standard"
        "standard" gives numbers and dates mean 0 and standard deviation 1. None leaves them as they are.
        Booleans, categories and missing indicators are 0 or 1 either way.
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
        Which output columns are booleans, categories or missing indicators.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
        Their names, if the table had any.

    See Also
    --------
    read_table : Reads a file into a frame that this encoder takes.
    sklearn.preprocessing.OneHotEncoder : Encodes categories only.

    Examples
    --------
    >>> import polars as pl
    >>> table = pl.DataFrame({"size": [1, None, 3], "colour": ["red", "red", "blue"]})
    >>> TableEncoder().fit(table).get_feature_names_out().tolist()
    ['size', 'size is missing', 'colour=blue', 'colour=red']
    """

    n_features_in_: int
    _reader: FrameReader
    # One entry for each numeric feature: a number, a boolean or a part of a date.
    _medians: Floats
    _centres: Floats
    _spreads: Floats
    # The numeric features that get an output column, and those that get a missing indicator.
    _kept: Integers
    _flagged: Integers

    def __init__(self, scale: Literal["standard"] | None = "standard", max_categories: int = 64) -> None:
        self.scale = scale
        self.max_categories = max_categories

    def fit(self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn each column's kind, categories, median and scale.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
            The training samples.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each sample counts.

        Returns
        -------
        self : TableEncoder
            The fitted encoder.
        """
        X = dicts_as_frame(X)
        table = FrameReader.fit(X)
        validate_data(self, X, skip_check_array=True)
        return self._fit(table, sample_weight)

    def transform(self, X: TableLike) -> Floats:
        """Encode samples that have the training table's columns.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
            The samples. One row may be a dict, and several a list of dicts.

        Returns
        -------
        ndarray of float64, shape (n_samples, n_features_out)
            A new array, or the kind of frame that `set_output` asks for.
        """
        return self._transform(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Name the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must equal `feature_names_in_`, if the table had names.

        Returns
        -------
        ndarray of str, shape (n_features_out,)
            Such as `size`, `size is missing`, `opened (hour)` and `colour=red`.
        """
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
        """For each input column, how it is encoded, in words."""
        check_is_fitted(self, "sources_")
        names = enumerate(self._names_in())
        return {name: self._other_uses.get(column) or self._treatment(column) for column, name in names}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    # The package's own estimators call the next three, which give arrays whatever `transform_output` says.

    def _transform(self, X: TableLike) -> Floats:
        if not hasattr(self, "sources_"):
            check_is_fitted(self, "sources_")
        return self._encode(self._reader.read(X, self))

    def _fit(self, table: ConformedTable, sample_weight: ArrayLike | None = None) -> Self:
        if self.scale not in ("standard", None):
            raise RarekinError(f"scale must be 'standard' or None, not {self.scale!r}.")
        if not isinstance(self.max_categories, Integral) or self.max_categories < 1:
            raise RarekinError(f"max_categories must be 1 or more, not {self.max_categories!r}.")
        rows, weights = _weighted_rows(sample_weight, table.n_rows)
        self._reader, self.n_features_in_ = table.reader, len(table.reader.kinds)
        self._index_inputs(table.reader.kinds)

        summaries = [_summarise(values[rows], weights) for values in self._numeric_features(table).T]
        medians, means, deviations, varies, has_missing = np.array(summaries).reshape(-1, 5).T
        scaled = ~self._is_boolean & (self.scale is not None)
        self._medians = medians.copy()
        self._centres, self._spreads = np.where(scaled, means, 0.0), np.where(scaled, deviations, 1.0)
        self._kept = np.flatnonzero(varies)
        self._flagged = np.flatnonzero(has_missing * (np.diff(self._numeric_sources, prepend=-1) != 0))

        self._categories: list[list[str]] = []
        self._n_distinct: list[int] = []
        for column in self._text_columns:
            values, codes = table.strings(column)
            counts = count_strings(CodedStrings(values, codes[rows]), weights)
            is_constant = len(counts) < 2
            counts.pop(None, None)
            self._categories.append([] if is_constant else commonest(counts, self.max_categories))
            self._n_distinct.append(len(counts))
        self._index_outputs()
        return self

    def _encode(self, table: ConformedTable) -> Floats:
        """This may overwrite `table.numbers`."""
        values = self._numeric_features(table)
        missing = np.isnan(values)
        np.copyto(values, self._medians, where=missing)
        if self.scale is not None:
            values -= self._centres
            values /= self._spreads
        if len(self._kept) == values.shape[1] == len(self.sources_):
            return values

        encoded = np.zeros((table.n_rows, len(self.sources_)))
        n_kept = len(self._kept)
        encoded[:, :n_kept] = values if n_kept == values.shape[1] else values[:, self._kept]
        encoded[:, n_kept : n_kept + len(self._flagged)] = missing[:, self._flagged]
        for column, indices in zip(self._text_columns, self._category_indices, strict=True):
            if indices:
                strings, codes = table.strings(column)
                if table.n_rows > 1:
                    found = np.array([indices.get(string, -1) for string in strings])[codes]
                    rows = np.flatnonzero(found >= 0)
                    encoded[rows, found[rows]] = 1.0
                elif (index := indices.get(strings[codes[0]])) is not None:
                    encoded[0, index] = 1.0
        return encoded

    def _omit_categories(self, columns: list[int]) -> None:
        """Give these text columns no output."""
        for column in columns:
            self._categories[self._text_columns.index(column)] = []
        self._index_outputs()

    def _forget(self, columns: list[int]) -> None:
        """Give these columns no output, keep none of their values, and accept anything in them."""
        reader, is_gone = self._reader, np.isin(self._numeric_sources, columns)
        gone = frozenset(columns)
        self._reader = replace(
            reader,
            columns=[ColumnSchema("text") if c in gone else own for c, own in enumerate(reader.columns)],
            closed=reader.closed - gone,
            complete=reader.complete - gone,
            timed=reader.timed - gone,
            parsed=reader.parsed - gone,
        )
        self._medians[is_gone], self._centres[is_gone], self._spreads[is_gone] = 0, 0, 1
        self._kept, self._flagged = self._kept[~is_gone[self._kept]], self._flagged[~is_gone[self._flagged]]
        self._omit_categories([column for column in self._text_columns if column in gone])

    def _ignore_units(self, columns: Collection[int]) -> None:
        """Take these columns for codes, whose new values may be of any size without a note."""
        schemas = list(self._reader.columns)
        for column in columns:
            schemas[column] = replace(schemas[column], size=None, largest=None)
        self._reader = replace(self._reader, columns=schemas)

    def _names_in(self) -> list[str]:
        unnamed = [f"x{column}" for column in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", unnamed))

    def _index_inputs(self, kinds: list[EncodedKind]) -> None:
        """Order the numeric features: every number and boolean, then the parts of every date."""
        self.kinds_ = kinds
        # An estimator that encodes some columns itself says so here.
        self._other_uses: dict[int, str] = {}
        numbers = [column for column, kind in enumerate(kinds) if kind in ("number", "boolean")]
        date_columns = [column for column, kind in enumerate(kinds) if kind == "date"]
        self._text_columns = [column for column, kind in enumerate(kinds) if kind == "text"]
        dates = [column for column in date_columns for _ in _DATE_PARTS]
        self._numeric_sources = np.array(numbers + dates, dtype=np.int64)
        self._parts = [""] * len(numbers) + list(_DATE_PARTS) * len(date_columns)
        self._is_boolean = np.array(
            [kinds[column] == "boolean" for column in self._numeric_sources], dtype=bool
        )

    def _numeric_features(self, table: ConformedTable) -> Floats:
        parts = []
        for days in table.days.values():
            # 1970 began on a Thursday. Rounding keeps one time of day the same on every day.
            parts += [days, (np.floor(days) + 3) % 7, np.round(days % 1 * 86400) / 3600]
        return np.column_stack([table.numbers, *parts]) if parts else table.numbers

    def _index_outputs(self) -> None:
        """Order the output: the numeric features that vary, then missing indicators, then categories."""
        outputs = [
            (
                self._numeric_sources[kept],
                self._parts[kept] and f" ({self._parts[kept]})",
                self._is_boolean[kept],
            )
            for kept in self._kept
        ]
        outputs += [(self._numeric_sources[flagged], " is missing", True) for flagged in self._flagged]
        self._category_indices: list[dict[str | None, int]] = []
        for column, categories in zip(self._text_columns, self._categories, strict=True):
            self._category_indices.append(
                {value: index for index, value in enumerate(categories, len(outputs))}
            )
            outputs += [(column, f"={value}", True) for value in categories]
        self._is_empty = not outputs
        # If nothing varies, one column of zeros lets the next estimator fall back on the class shares.
        sources, self._suffixes, indicators = zip(*outputs or [(0, " (constant)", True)], strict=True)
        self.indicators_ = np.array(indicators, dtype=bool)
        self.sources_ = np.array(sources, dtype=np.int64)

    def _treatment(self, column: int) -> str:
        kind = self.kinds_[column]
        if kind == "text":
            index = self._text_columns.index(column)
            kept, distinct = len(self._categories[index]), self._n_distinct[index]
            if not kept:
                return f"left out: {distinct:,} text values, none common" if distinct > 1 else _CONSTANT
            if kept < distinct:
                which = f"each of the {kept} commonest" if kept > 1 else "the commonest"
                return f"text: a column for {which} of its {distinct:,} values"
            return (
                f"text: a column for each of its {kept} values" if kept > 1 else "text: one value, or a gap"
            )
        kept_parts = [self._parts[kept] for kept in self._kept[self._numeric_sources[self._kept] == column]]
        flagged = column in self._numeric_sources[self._flagged]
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
            "reader": self._reader.export(),
        }

    def _import_state(self, state: SavedState) -> None:
        kinds = checked_kinds(state, self.n_features_in_)
        self._index_inputs(kinds)
        n_numeric, n_texts = len(self._numeric_sources), len(self._text_columns)
        self._medians = state.array("medians", (n_numeric,))
        self._centres = state.array("centres", (n_numeric,))
        self._spreads = state.array("spreads", (n_numeric,), low=5e-324)
        self._kept = state.indices("kept", ("kept",), n_numeric)
        self._flagged = state.indices("flagged", ("flagged",), n_numeric)
        state.require((np.diff(self._kept) > 0).all(), "kept", "is out of order")
        state.require((np.diff(self._flagged) > 0).all(), "flagged", "is out of order")
        self._categories = state.values("categories", list)
        all_text = all(isinstance(value, str) for values in self._categories for value in values)
        state.require(all_text and len(self._categories) == n_texts, "categories", "don't fit the columns")
        self._n_distinct = state.array("n_distinct", (n_texts,), np.int64, low=0).tolist()
        self._index_outputs()
        self._reader = FrameReader.restore(SavedState(state.value("reader", dict)), len(kinds))
        state.require(self._reader.kinds == kinds, "reader", "has other columns")


def _weighted_rows(sample_weight: ArrayLike | None, n_rows: int) -> tuple[slice | Booleans, Floats | None]:
    """An index of the rows that weigh something, and their weights unless those are all alike."""
    weights = check_weights(sample_weight, n_rows)
    return (slice(None), None) if (weights == weights[0]).all() else (weights > 0, weights[weights > 0])


class _Summary(NamedTuple):
    median: float
    mean: float
    deviation: float
    varies: bool
    has_missing: bool


def _summarise(values: Floats, weights: Floats | None) -> _Summary:
    """The median, and the mean and standard deviation after imputing it. The same in any row order."""
    mass: Array
    if weights is None:
        distinct, counts = np.unique(values, return_counts=True)
        mass = counts.astype(np.float64)
    else:
        order = np.argsort(weights)
        distinct, inverse = np.unique(values[order], return_inverse=True)
        mass = np.bincount(inverse, weights[order])
    has_missing = bool(np.isnan(distinct[-1]))
    known = len(distinct) - has_missing
    if known < 2:
        only = float(distinct[0]) if known else 0.0
        return _Summary(only, only, 1.0, False, has_missing and known > 0)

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
    return _Summary(median, float(mean * unit), float(deviation * unit) or 1.0, True, has_missing)
