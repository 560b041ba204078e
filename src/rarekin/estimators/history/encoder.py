"""The transformer that reads an event log, keeps its recent rows, and gives each row its history."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.core import notes
from rarekin.core.arrays import Array, Floats, Label
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.notes import note, option
from rarekin.core.state import SavedState
from rarekin.estimators.history import features as kinds
from rarekin.estimators.history.choosing import LogProfile, LogSpan
from rarekin.estimators.history.clock import DAY, Clock, Delay
from rarekin.estimators.history.features import LABEL, ROW, TIME, Feature, compute_features, key
from rarekin.estimators.history.horizon import outcomes_ahead
from rarekin.estimators.history.logs import as_categories, as_strings, between, by_time, keys_of, merged
from rarekin.estimators.history.partitions import PartitionedLog
from rarekin.tables.frames import FrameReader
from rarekin.tables.inputs import columns_of, take_rows
from rarekin.tables.labels import positive_class
from rarekin.tables.schema import ColumnSchema, TableSchema

if TYPE_CHECKING:
    from narwhals.stable.v2.typing import IntoDataFrame

MIN_KEPT_ROWS = 50_000  # A log up to this long is kept whole.
_PROBED_ROWS = 5000
_PROBED_IDS = 5000
_MAX_CHUNKS = 100
_SAVED_ROWS = 1_000_000

Rows = tuple[Any, ArrayLike | None]  # A slice of a table, and its labels.


class HistoryEncoder(TransformerMixin, BaseEstimator):
    """Add to each row of an event log the features of its entities' earlier rows.

    For each entity, such as a card or a machine, these are point-in-time aggregates over trailing windows:
    how many rows it had, and how long ago the last; how each number compares with its own past; how often it
    had the same category; and, with `label_delay`, how many of its known labels were positive. The windows
    are chosen from the gaps between each entity's rows and from the span of the log.

    A row sees only rows with a strictly earlier time, and a label only once that is `label_delay` old. So the
    order of the rows doesn't matter, and rows that are tied in time don't see each other. What can't be
    known, such as the time since the last row of a new card, is NaN.

    The encoder keeps the recent rows that later ones need. The time and the entities are left out of its
    output, since a model that learned from the ids themselves would use labels younger than the delay.

    Parameters
    ----------
    time : str
        The column that orders the rows: dates, or numbers.
    entities : str or sequence of str
        The columns of ids, each of which gets a history. Ids match whatever their type, letter case or
        leading zeros.
    label_delay : str, timedelta or float, default=None
        How long a label takes to be known: a number with s, m, h or d, such as "7d". If `time` holds numbers,
        a number in their unit. With None, no label is used.
    pos_label : label, default=None
        The class whose history is followed. By default, the rarest.

    Attributes
    ----------
    windows_ : dict of str to list of str
        For each entity, its windows, such as "7 days".
    pos_label_ : label or None
        The class whose history is followed, if there is a `label_delay`.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
        Their names.

    See Also
    --------
    RareClassifier : Takes this encoder's output as it is, with its text and missing values.

    References
    ----------
    Le Borgne, Siblini, Lebichot and Bontempi, "Reproducible Machine Learning for Credit Card Fraud
    Detection", 2022, chapter 3: window aggregates, and risk scores of delayed labels.

    Examples
    --------
    >>> import polars as pl
    >>> log = pl.DataFrame({"day": [1, 2, 3, 4, 5], "card": list("ababa"), "amount": [10, 7, 30, 7, 120]})
    >>> encoder = HistoryEncoder("day", ["card"]).fit(log)
    >>> new = encoder.transform(pl.DataFrame({"day": [6], "card": ["b"], "amount": [42]}))
    >>> new["card: amount over 3-day mean"].to_list()
    [6.0]
    """

    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    def __init__(
        self,
        time: str,
        entities: str | Sequence[str],
        label_delay: Delay | None = None,
        *,
        pos_label: Label | None = None,
    ) -> None:
        self.time = time
        self.entities = entities
        self.label_delay = label_delay
        self.pos_label = pos_label

    def fit(self, X: "IntoDataFrame", y: ArrayLike | None = None) -> Self:
        """Choose the windows and the features, and keep the log's recent rows.

        Parameters
        ----------
        X : pandas, polars or Arrow table of shape (n_samples, n_features)
            The log, in any order.
        y : array-like of shape (n_samples,), default=None
            The labels, missing where they are not known. Needed if there is a `label_delay`.

        Returns
        -------
        self : HistoryEncoder
            The fitted encoder.
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: "IntoDataFrame", y: ArrayLike | None = None) -> Any:
        """Fit, and give each row of the log its history.

        For a long log this differs from `fit(X, y).transform(X)`, since `fit` keeps only recent labels.

        Parameters
        ----------
        X : pandas, polars or Arrow table of shape (n_samples, n_features)
            The log, in any order.
        y : array-like of shape (n_samples,), default=None
            The labels, missing where they are not known. Needed if there is a `label_delay`.

        Returns
        -------
        table of shape (n_samples, n_features_out)
            As from `transform`.
        """
        return self._output(_as_frame(X), next(self._columns(self._fit(X, y))))

    def partial_fit(self, X: "IntoDataFrame", y: ArrayLike | None = None) -> Self:
        """Add rows, or labels that have become known, to the kept history. The features stay as they are.

        Parameters
        ----------
        X : pandas, polars or Arrow table of shape (n_samples, n_features)
            The rows since. One that is kept already is not counted twice.
        y : array-like of shape (n_samples,), default=None
            Their labels, missing where they are not known. They replace the kept ones.

        Returns
        -------
        self : HistoryEncoder
            The encoder. If it was not fitted, this is `fit`.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        (new,) = self._logs([(X, y)])
        # The history of the new rows themselves stays too, so that they can be transformed.
        moment = min([*new[TIME].bottom_k(1), *self._log[TIME].tail(1)], default=0.0)
        self._add(new)
        self._trim(moment)
        return self

    def transform(self, X: "IntoDataFrame", y: ArrayLike | None = None) -> Any:
        """Give each row its history, from the kept rows and from the earlier rows of `X`.

        Parameters
        ----------
        X : pandas, polars or Arrow table of shape (n_samples, n_features)
            New rows, in any order. They are not kept.
        y : array-like of shape (n_samples,), default=None
            Their labels, for a backtest. Each is used only for the rows that are `label_delay` later.

        Returns
        -------
        table of shape (n_samples, n_features_out)
            Of the kind that was given, in the same order: the columns other than the time and the entities,
            then the new ones, as float32.
        """
        check_is_fitted(self)
        frame = _as_frame(X)
        _require(frame, self.feature_names_in_.tolist())
        log = PartitionedLog(self._entities, len(frame))
        return self._output(frame, next(self._transform_slices([(X, y)], log)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Name the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            If given, they must equal `feature_names_in_`.

        Returns
        -------
        ndarray of str, shape (n_features_out,)
            Such as `amount`, `card: rows in 7 days` and `card: amount over 30-day mean`.
        """
        check_is_fitted(self)
        if input_features is not None and not np.array_equal(input_features, self.feature_names_in_):
            raise RarekinError("input_features is not equal to feature_names_in_.")
        return np.array([*self._passed_through, *self._named], dtype=object)

    def describe(self, column: str, value: float | None, positive: str = "positive") -> str | None:
        """Say in words what a value of an output column means.

        Parameters
        ----------
        column : str
            The name of an output column.
        value : float or None
            A row's value in it.
        positive : str, default="positive"
            What to call the positive class, such as "fraud".

        Returns
        -------
        str or None
            Such as "amount is 6 times this card's 30-day mean". None for a column that `X` had already.
        """
        check_is_fitted(self)
        feature = self._named.get(column)
        return feature and feature.phrase(self._clock, value, positive)

    @property
    def windows_(self) -> dict[str, list[str]]:
        """For each entity, its windows in words."""
        check_is_fitted(self)
        return {name: list(map(self._clock.duration, self._windows(name))) for name in self._entities}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_log")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = self.label_delay is not None
        tags.transformer_tags.preserves_dtype = []
        return tags

    # The workflow reads `_target`, and calls the methods from here up to `_entities`.

    def _prepare(self, X: Any, y: ArrayLike | None, probed: int = _PROBED_ROWS) -> None:
        """Learn how to read a log, from it or a sample. Text is slow, so `probed` rows tell the kinds."""
        self.__dict__.pop("_log", None)  # If the fit fails, the encoder is unfitted.
        frame, entities, self._exact_spelling = _as_frame(X), self._entities, False
        if not entities or self.time in entities:
            raise RarekinError(f"{option('entities')} needs one or more columns, other than the time.")
        _require(frame, [self.time, *entities])
        if not all(isinstance(name, str) for name in frame.columns):
            raise RarekinError("X needs strings as the names of its columns, as X.rename(columns=str) gives.")
        validate_data(self, frame.to_native(), skip_check_array=True)
        others = self._passed_through
        with notes.collected():  # They come again from the reader of all rows.
            probe = FrameReader.fit(
                _columns(frame, [self.time, *others])[:: max(len(frame) // probed, 1)].to_native()
            )
        time_kind, *other_kinds = probe.reader.kinds
        if time_kind not in ("date", "number"):
            raise RarekinError(f"{option('time')} needs a column of dates or numbers; {self.time!r} isn't.")
        self._clock = Clock(self.time, time_kind == "date")
        self._delay = 0.0 if self.label_delay is None else self._clock.delay(self.label_delay)
        self._learn_classes(y, len(frame))

        numbers = [name for name, kind in zip(others, other_kinds, strict=True) if kind == "number"]
        categories = [name for name, k in zip(others, other_kinds, strict=True) if k in ("text", "boolean")]
        reader = FrameReader.fit(_columns(frame, [self.time, *numbers]).to_native()).reader
        if reader.kinds != probe.reader.kinds[:1] + ["number"] * len(numbers):  # Rows that the probe missed.
            self._prepare(X, y, probed=len(frame))
        else:
            self._reader, self._keyed = reader, entities + categories

    def _fit_slices(self, slices: Iterable[Rows], log: PartitionedLog) -> LogSpan:
        """Fill `log`, and choose its features. `_keep` ends the fit."""
        others = [name for name in self._passed_through if name in self._keyed + self._reader.names]
        profile = LogProfile(self._clock, self._entities + others)
        for part in self._logs(slices, log):
            profile.add(part)
        timeline = profile.timeline(MIN_KEPT_ROWS)
        self._start, self._end, self._pause = timeline.first, timeline.end, timeline.late_pause
        self._name(profile.features(log, timeline, self.label_delay is not None))
        used = {*self._entities, *(feature.column for feature in self._named.values())}
        self._keyed = [name for name in self._keyed if name in used]
        if self._delay > self._end - self._start:
            note(
                f"The log spans {self._clock.duration(self._end - self._start)}, less than "
                f"{option('label_delay')}, so none of its labels is old enough to learn a history from."
            )
        return timeline

    def _keep(self, log: PartitionedLog, timeline: LogSpan) -> None:
        """Keep the rows of the training log that later ones need."""
        names = [TIME, *map(key, sorted(self._reader.names[1:])), *map(key, self._keyed), LABEL]
        first = min(self._end - self._reach, timeline.recent)
        parts = [as_categories(part[names].filter(part[TIME] >= first)) for part in log.slices()]
        columns = pl.concat(parts, rechunk=False).to_dict()
        del parts
        order = pl.Series(np.argsort(columns[TIME].to_numpy(), kind="stable"), dtype=pl.UInt32)
        # A column at a time, since a sort of the frame would hold it twice.
        self._log = pl.DataFrame([columns.pop(name).rechunk().gather(order) for name in names])

    def _transform_slices(
        self, slices: Iterable[Rows], log: PartitionedLog, horizon: float = 0
    ) -> Iterator[Array]:
        """Fill `log`, with the kept rows that it needs, and give its `_columns`."""
        ends, ids, n_rows = [], list[pl.DataFrame](), 0
        for part in self._logs(slices, log):
            if len(part):
                ends.append(_ends(part))
                ids, n_rows = ids or [part[list(map(key, self._entities))]], n_rows + len(part)
        if not n_rows:
            return self._columns(log, horizon, 0)
        times = np.array(ends)
        first, last, labeled = times[:, 0].min(), times[:, 1].max(), times[:, 2].max()
        self._note_missing_history(first, last, labeled, ids[0].head(_PROBED_IDS))
        older = between(self._log, first - self._reach, np.inf if horizon else last)
        if n_rows == len(ids[0]):
            older = older.filter(
                pl.any_horizontal(pl.col(each.name).is_in(each.implode()) for each in ids[0])
            )
        log.add_older(older)
        return self._columns(log, horizon, max([last, *self._log[TIME].tail(1)]))

    def _columns(self, log: PartitionedLog, horizon: float = 0, end: float = 0) -> Iterator[Array]:
        """For each slice, an array (features, rows). With a `horizon`, `outcomes_ahead` stand first."""
        first, functions = self._entities[0], {}
        for entity in self._entities:
            own = [feature for feature in self._named.values() if (feature.entity or first) == entity]
            compute = partial(
                compute_features, features=own, clock=self._clock, start=self._start, delay=self._delay
            )
            looks_ahead = horizon and entity == first
            functions[entity] = (
                partial(_with_outcomes, compute, first, horizon, end) if looks_ahead else compute
            )
        return log.columns(dict(functions))

    def _logs(self, slices: Iterable[Rows], log: PartitionedLog | None = None) -> Iterator[pl.DataFrame]:
        """Each slice's rows that have a time, in order, with their positions. They are added to `log`."""
        n_untimed, n_unknown, example = 0, 0, None
        for X, y in slices:
            frame = _as_frame(X)
            _require(frame, self._reader.names + self._keyed)
            numbers = self._numbers(frame)
            columns = {TIME: numbers.pop(self.time), ROW: np.arange(len(frame))}
            columns |= {
                key(name): np.clip(values, -1e100, 1e100) + 0.0 for name, values in sorted(numbers.items())
            }
            keys = {key(name): self._keys(_columns(frame, [name]).to_native()) for name in self._keyed}
            labels = pl.Series(dtype=pl.Int8).clear(len(frame))
            if y is not None and self._classes:
                given = _label_keys(_label_column(y, len(frame)))
                labels = (
                    (given == self._classes[0]).cast(pl.Int8).zip_with(given.is_in(self._classes), labels)
                )
                if n_new := labels.null_count() - given.null_count():
                    n_unknown, example = (
                        n_unknown + n_new,
                        example or given.filter(labels.is_null()).drop_nulls()[0],
                    )
            part = pl.DataFrame(columns | keys | {LABEL: labels}, nan_to_null=True)
            if part[TIME].has_nulls():
                n_untimed, part = n_untimed + part[TIME].null_count(), part.drop_nulls(TIME)
            if log is not None:
                log.add(part, len(frame))
            yield part
        if n_unknown:
            note(f"Labels that fit never saw, such as {example!r}, count as unknown: {n_unknown:,}.")
        if n_untimed:
            note(f"Rows with no {self.time!r} get no history, and count in none: {n_untimed:,}.")

    def _add(self, new: pl.DataFrame) -> None:
        """Merge one of the `_logs` into the kept rows. Only those of its own period are touched."""
        if not len(new := by_time(new)):
            return
        times = self._log[TIME]
        start, end = times.search_sorted(new[TIME][0], "left"), times.search_sorted(new[TIME][-1], "right")
        middle = as_categories(merged(as_strings(self._log[start:end]), new[self._log.columns]))
        log = pl.concat([self._log[:start], middle, self._log[end:]], rechunk=False)
        self._log = log.rechunk() if log.n_chunks() > _MAX_CHUNKS else log

    def _trim(self, moment: float) -> None:
        """Keep what the rows from `moment` on need."""
        if len(self._log) > MIN_KEPT_ROWS:
            self._log = between(self._log, min(moment - self._reach, self._log[TIME][-MIN_KEPT_ROWS]), np.inf)

    def _where(self, is_kept: pl.Expr) -> Self:
        changed = copy(self)
        changed._log = self._log.filter(is_kept)
        return changed

    def _keys(self, column: Any) -> pl.Series:
        return keys_of(column, self._exact_spelling)

    def _times(self, X: pl.DataFrame) -> Floats:
        with notes.collected():
            return self._numbers(_as_frame(X))[self.time]

    def _schema(self) -> TableSchema:
        """The columns from which the history is made, and how to read them from a file."""
        schema = self._reader.schema
        columns = {name: ColumnSchema("id") for name in self._keyed}
        return TableSchema(columns | schema.columns, keeps_zones=schema.keeps_zones)

    @property
    def _warm_up(self) -> float:
        """How long until a log has most of its features."""
        return self._delay + max(
            windows[(len(windows) - 1) // 2] for windows in map(self._windows, self._entities)
        )

    @property
    def _entities(self) -> list[str]:
        return list(dict.fromkeys([self.entities] if isinstance(self.entities, str) else self.entities))

    @property
    def _passed_through(self) -> list[str]:
        return [name for name in self.feature_names_in_ if name != self.time and name not in self._entities]

    @property
    def _reach(self) -> float:
        return self._delay + max(feature.window for feature in self._named.values())

    def _windows(self, entity: str) -> list[float]:
        return [f.window for f in self._named.values() if f.kind == "count" and f.entity == entity]

    def _fit(self, X: Any, y: ArrayLike | None) -> PartitionedLog:
        self._prepare(X, y)
        log = PartitionedLog(self._entities, len(_as_frame(X)))
        self._keep(log, self._fit_slices([(X, y)], log))
        return log

    def _learn_classes(self, y: ArrayLike | None, n_rows: int) -> None:
        self.pos_label_: Label | None = None
        self._classes: list[str] = []
        self._target: str | None = None  # By which the commands find the labels in a file.
        if self.label_delay is None:
            return
        if y is None:
            raise RarekinError(
                f"With {option('label_delay')}, fit needs the labels, but the target y is None."
            )
        if isinstance(name := getattr(y, "name", None), str) and name and name not in self.feature_names_in_:
            self._target = name
        column = _label_column(y, n_rows)
        keys = _label_keys(column).to_frame("key").with_row_index().drop_nulls()
        firsts = keys.group_by("key").agg(pl.col("index").first(), pl.len())
        if not 0 < len(firsts) <= max(n_rows // 2, 20):
            raise RarekinError(f"{option('label_delay')} needs classes, but y has {len(firsts):,} values.")
        labels = columns_of(take_rows(column, firsts["index"].to_numpy())).cells(0)
        order = sorted(range(len(labels)), key=lambda i: (type(labels[i]) is str, labels[i]))
        classes = np.array([labels[index] for index in order], dtype=object)
        positive = positive_class(classes, firsts["len"].to_numpy()[order], self.pos_label)
        self.pos_label_ = classes[positive]
        # The positive one comes first.
        self._classes = firsts["key"].gather([order.pop(positive), *order]).to_list()

    def _name(self, features: Sequence[Feature]) -> None:
        self._named: dict[str, Feature] = {}
        for feature in features:
            name = feature.name(self._clock)
            while name in self._named or name in self.feature_names_in_:
                name += "'"
            self._named[name] = feature

    def _numbers(self, frame: nw.DataFrame[Any]) -> dict[str, Floats]:
        reader = self._reader
        table = reader.read(_columns(frame, reader.names).to_native())
        numbers = {reader.names[c]: table.numbers[:, index] for index, c in enumerate(reader.number_columns)}
        for days in table.days.values():
            numbers[self.time] = np.floor(days) * DAY + np.round(days % 1 * DAY)
        return numbers

    def _output(self, frame: nw.DataFrame[Any], made: Array) -> Any:
        columns: dict[str, Any] = dict(zip(self._named, made, strict=True))
        if frame.implementation.is_polars():
            columns = {name: pl.Series(values, nan_to_null=True) for name, values in columns.items()}
        new = nw.from_dict(columns, backend=frame.implementation)
        if (index := nw.maybe_get_index(frame)) is not None:
            new = nw.from_native(new.to_native().set_axis(index), eager_only=True)
        own = [_columns(frame, self._passed_through)] if self._passed_through else []
        return nw.concat([*own, new], how="horizontal").to_native()

    def _note_missing_history(self, first: float, last: float, labeled: float, new: pl.DataFrame) -> None:
        """Of new rows from `first` to `last`, whose labels end at `labeled`. `new` has some of their ids."""
        clock, times = self._clock, self._log[TIME]
        usual = max(1.5 * self._pause, min(self._windows(name)[0] for name in self._entities))
        add = f"give them with {option('history')}" if option("history") != "history" else "call partial_fit"
        # From the end of the training log up to the first new row, as far back as that row looks.
        start = max(times.search_sorted(max(self._end, first - self._reach), "right") - 1, 0)
        lead = np.append(times[start : max(times.search_sorted(first), start)].to_numpy(), first)
        oldest = min([first, *times.head(1)])
        known = self._log[LABEL].head(end := times.search_sorted(last, "right"))
        known = (known.tail(_PROBED_ROWS) if known.tail(_PROBED_ROWS).count() else known).is_not_null()
        if known.any():
            labeled = max(labeled, times[end - 1 - (known.reverse().arg_max() or 0)])
        if (gaps := np.diff(lead)).max(initial=0) > usual:
            before, after = lead[gaps.argmax() :][:2]
            note(
                f"The history has a gap of {clock.duration(after - before)}, from {clock.moment(before)} to "
                f"{clock.moment(after)}, so the new rows lack their recent past. If there were rows in "
                f"between, {add}."
            )
        elif oldest > self._start and first - self._reach < oldest and first < self._end:
            note(
                f"The kept history begins at {clock.moment(oldest)}, so the rows before "
                f"{clock.moment(min(oldest + self._reach, self._end))} lack part of their past. If you "
                f"have the earlier rows, {add}."
            )
        elif usual < last - self._delay - labeled < np.inf:
            note(
                f"The known labels end at {clock.moment(labeled)}, though the latest rows could use "
                f"them up to {clock.moment(last - self._delay)}. If you have later ones, {add}."
            )
        for name in self._entities:
            old, ids = self._log[key(name)], new[key(name)].drop_nulls()
            if len(ids) >= 20 and len(old := old.drop_nulls()) and not old.is_in(ids.implode()).any():
                # Unless new ids are the rule, as they are for sessions.
                earlier, later = old.head(len(old) * 3 // 4), old.tail(len(old) // 4)
                if later.is_in(earlier.implode()).sum() > len(later) / 2:
                    note(
                        f"No {name!r} of these rows is in the history: they have such as {ids[0]!r}, and it "
                        f"has such as {old[-1]!r}. Check that the ids are written in the same way."
                    )

    def _export_state(self) -> dict[str, Any]:
        return {
            "reader": self._reader.export(),
            "keyed": self._keyed,
            "features": [list(feature) for feature in self._named.values()],
            "exact_spelling": self._exact_spelling,
            "classes": self._classes,
            "target": self._target,
            "pos_label": self.pos_label_,
            "periods": np.array([self._start, self._end, self._pause, self._delay]),
            # In parts, since ids are saved by way of text, which takes four times the room.
            "log": list(self._log.iter_slices(_SAVED_ROWS)) or [self._log],
        }

    def _import_state(self, state: SavedState) -> None:
        names, saved = self.feature_names_in_.tolist(), SavedState(state.value("reader", dict))
        self._reader = reader = FrameReader.restore(saved, len(saved.values("names", str)))
        self._keyed, self._classes = state.values("keyed", str), state.values("classes", str)
        self._target, self._exact_spelling = (
            state.optional("target", str),
            state.value("exact_spelling", bool),
        )
        read = reader.names + self._keyed
        is_whole = reader.names[0] == self.time and set(self._entities) <= set(self._keyed)
        state.require(is_whole and set(read) <= set(names), "reader", "is of other columns")
        state.require(
            reader.kinds[0] != "text" and set(reader.kinds[1:]) <= {"number"}, "reader", "is damaged"
        )
        self._clock = Clock(self.time, reader.kinds[0] == "date")
        self._start, self._end, self._pause, self._delay = state.array("periods", (4,)).tolist()
        self.pos_label_ = state.value("pos_label", object)  # type: ignore[assignment]

        features = [Feature(*entry) for entry in state.values("features", list)]
        for kind, entity, column, window in features:
            columns = (
                reader.names[1:] if kind in kinds.OF_NUMBERS else read[1:] if kind == "repeat" else [column]
            )
            fits = entity in self._entities and column in columns and isinstance(window, float) and window > 0
            state.require(
                kind in kinds.OF_THE_CLOCK or (kind in kinds.KINDS and fits), "features", "are unknown"
            )
        self._name(features)
        has_windows = self._entities and all(map(self._windows, self._entities))
        state.require(has_windows and self._delay >= 0, "features", "lack their windows")

        parts = state.values("log", pl.DataFrame)
        schema: dict[str, Any] = dict.fromkeys([TIME, *map(key, sorted(reader.names[1:]))], pl.Float64)
        schema |= {key(name): pl.String for name in self._keyed} | {LABEL: pl.Int64}
        is_alike = parts and all(list(part.schema.items()) == list(schema.items()) for part in parts)
        state.require(is_alike, "log", "has other columns")
        log = pl.concat(map(as_categories, parts), rechunk=False)
        is_valid = log[TIME].is_sorted() and np.isfinite(log[TIME].to_numpy()).all()
        state.require(is_valid and log[LABEL].is_in([0, 1]).all(), "log", "is damaged")
        self._log = log.cast({pl.Int64: pl.Int8})


def _as_frame(X: object) -> nw.DataFrame[Any]:
    frame = nw.from_native(X, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise RarekinError(
            f"HistoryEncoder finds its columns by name, so X must be a pandas, polars or Arrow table, not "
            f"a {type(X).__name__}."
        )
    return frame


def _require(frame: nw.DataFrame[Any], names: list[str]) -> None:
    for name in names:
        if name not in frame.columns:
            raise RarekinError(
                f"X has no column {name!r}." + did_you_mean(str(name), map(str, frame.columns))
            )


def _columns(frame: nw.DataFrame[Any], names: list[str]) -> nw.DataFrame[Any]:
    # By position: under its own name, polars would take a column called ^a$ for a pattern.
    return frame[:, [frame.columns.index(name) for name in names]]


def _label_column(y: Any, n_rows: int) -> Any:
    series = nw.from_native(y, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        column: Any = series.alias("y").to_frame().to_native()
    else:
        array = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
        column = array[:, None] if array.ndim == 1 else array
    if column.shape != (n_rows, 1):
        raise RarekinError(f"y has shape {np.shape(y)}; give one label for each of the {n_rows:,} rows.")
    return column


def _label_keys(column: Any) -> pl.Series:
    return keys_of(column, exact_spelling=True)


def _ends(log: pl.DataFrame) -> tuple[float, float, float]:
    """The first time, the last, and the last that has a label."""
    times = log[TIME].to_numpy()
    return times.min(), times.max(), times.max(where=log[LABEL].is_not_null().to_numpy(), initial=-np.inf)


def _with_outcomes(compute: Any, entity: str, horizon: float, end: float, log: pl.DataFrame) -> Array:
    outcomes, is_own = np.empty(log[ROW].count(), np.float32), log[ROW].is_not_null().to_numpy()
    outcomes[log[ROW].drop_nulls().to_numpy()] = outcomes_ahead(log, entity, horizon, end)[is_own]
    return np.vstack([outcomes, compute(log)])
