"""The supervised encoding of a table: `TableEncoder`'s output, and features of codes, text and dates.

It has two stages. The first works on each column alone. The second combines columns, from their keys and from
terms that add up. So a row that mixes the columns of two others, as Shapley values need, is cheap to encode.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarekin.core import progress
from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.estimators.rare.categories import CLEAR_GAIN, Columns, Grouping, Keys, LookupTables, column_keys
from rarekin.estimators.rare.columns import MAX_ONE_HOT, ColumnPlan, PlanOptions, month_of
from rarekin.estimators.rare.cross_fitting import CategoryTotals, CrossFit
from rarekin.estimators.rare.text import SIGNATURE, TextFit, TextModel
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.frames import ConformedTable

# From the samples' keys in each combination, and the bins' widths: a tally of the rows that were not sampled.
Unsampled = Callable[[dict[Columns, Keys], Floats], dict[Columns, CategoryTotals]]

KINDS = ("number", "boolean", "date", "category", "text")
# In the linear model of all columns, the norms of a column's one-hot block, a combination's, and a text's.
_COLUMN_NORM, _COMBINATION_NORM, _TEXT_NORM = 0.6, 0.4, 1.5
_STRENGTH, _SPARSE_STRENGTH = 1.0, 3.0


class Inputs(NamedTuple):
    """A table. For a wide sparse matrix, its last column is a placeholder for `rest`."""

    table: ConformedTable
    rest: sparse.csr_array | None = None

    def take(self, rows: Integers) -> Self:
        return type(self)(self.table.take(rows), None if self.rest is None else self.rest[rows])


class Terms(NamedTuple):
    """The first stage's output. `keys` is (columns, rows), and `addends` is (rows, columns, sums)."""

    features: Array
    keys: Keys
    addends: Floats


@dataclass(frozen=True, eq=False)
class SupervisedEncoder:
    """A table's `values` are a log odds ratio for each target, the log count, and a coefficient for each.

    The first `n_single` and `n_combined` tables give features; the others serve only the linear model of all
    columns. Its scores, if `is_linear`, and then the `differences` of dates, are the sums.
    """

    plain: TableEncoder
    kept: Integers
    n_targets: int
    months: list[int]
    widths: Floats
    singles: LookupTables
    n_single: int
    texts: dict[int, TextModel]
    sparse_coef: Floats | None
    combined: LookupTables
    n_combined: int
    is_linear: bool
    differences: Integers
    # For the sums, each column's share in them; and for each column, its kind and how it is used, in words.
    sum_shares: Floats
    kinds: list[str]
    uses: list[str]
    # Those of the codes whose rates fade. They are for the fit's report, and aren't saved.
    half_lives: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.plain._other_uses = dict(enumerate(self.uses))

    @classmethod
    def fit(
        cls,
        inputs: Inputs,
        names: list[str] | None,
        fit: CrossFit,
        ids: list[int],
        times: Floats | None,
        unsampled: Unsampled | None,
        options: PlanOptions | None = None,
    ) -> tuple[Self, Floats, Integers, NDArray[np.uint32]]:
        """Also gives the samples' features, their `TrainingSet.scored_classes`, and the signatures.

        The features are out-of-fold where they use labels.
        """
        table, n_targets, n_columns = inputs.table, len(fit.targets), len(inputs.table.reader.kinds)
        plan = ColumnPlan(table, fit, np.zeros(n_columns), options or PlanOptions())
        with progress.task("Learning from codes and text", None):
            plan.make(ids, times)
            tables = _TableFits(plan, unsampled)
        plain = TableEncoder(scale=None, max_categories=MAX_ONE_HOT)._fit(table)
        if names is not None:
            plain.feature_names_in_ = np.array(names, dtype=object)
        counts = zip(plain._text_columns, plain._n_distinct, strict=True)
        plain._omit_categories([column for column, count in counts if count > MAX_ONE_HOT])
        uses, rest = [plan.describe(column, plain) for column in range(n_columns)], None
        used = {*plain.sources_[plan.kept_outputs(plain)].tolist(), *plan.months, *plan.texts}
        used.update(*tables.values, *plan.differences)
        plain._forget([column for column in range(n_columns) if column not in used])
        plain._ignore_units(plan.unordered | plan.fading.keys())
        kept = plan.kept_outputs(plain)
        if inputs.rest is not None:
            rest = fit.logistic(inputs.rest, np.arange(table.n_rows), _SPARSE_STRENGTH)
            uses[-1] = "a linear score of them all"
        pairs = np.array(plan.differences, np.int64).reshape(-1, 2)
        shares = [tables.linear_shares] * n_targets * plan.has_linear
        shares += [np.isin(np.arange(n_columns), pair) / 2 for pair in pairs]
        singles = [columns for columns in tables.values if len(columns) == 1]
        combined = [columns for columns in tables.values if len(columns) > 1]
        has_features = len(kept) or plan.months or plan.texts or any(own in tables.oof for own in singles)
        encoder = cls(
            plain,
            kept if has_features else np.arange(len(plain.sources_)),
            n_targets,
            plan.months,
            plan.widths,
            LookupTables.of({c: tables.values[c] for c in singles}, n_columns, 2 * n_targets + 1),
            sum(columns in tables.oof for columns in singles),
            tables.texts,
            None if rest is None else rest.coef,
            LookupTables.of({c: tables.values[c] for c in combined}, n_columns, 2 * n_targets + 1),
            sum(columns in tables.oof for columns in combined),
            tables.joint is not None,
            pairs,
            np.array(shares).reshape(-1, n_columns),
            [plan.kind(column) for column in range(n_columns)],
            uses,
            {column: half_life for column, half_life in plan.fading.items() if np.isfinite(half_life)},
        )
        # Each block of features, and how many scores of every target it starts with. The whole row's may
        # rightly work in reverse: in a table without duplicates, a row's twin is of the other class.
        blocks = [
            *((own, 0) for own in encoder._label_free(table.take(np.arange(table.n_rows)))),
            *((tables.oof[columns], 1) for columns in singles[: encoder.n_single]),
            *((text.oof, 2) for text in plan.texts.values()),
            *([] if rest is None else [(rest.oof, 1)]),
            *((tables.oof[own], int(own != plan.whole_row)) for own in combined[: encoder.n_combined]),
            *([] if tables.joint is None else [(tables.joint, 1)]),
            *((np.nan_to_num(table.days[last] - table.days[first]), 0) for first, last in plan.differences),
        ]
        scored = [
            code
            for block, n_scores in blocks
            for code in fit.targets * n_scores + [-1] * (block[0].size - n_targets * n_scores)
        ]
        features = np.column_stack([block for block, _ in blocks])
        return encoder, features, np.array(scored), encoder.signatures(table, plan.texts)

    def leans_on_labels(self, features: Floats, fit: CrossFit) -> bool:
        """Whether the best of the single columns' cross-fitted features rivals the best of the others."""
        n_free = len(self.kept) + len(self.months)
        encoded = max((fit.gain(own[:, None]) for own in features.T[n_free : len(self.sources)]), default=0)
        if encoded < CLEAR_GAIN:
            return False
        free = (own[:, None] / (np.abs(own).max() or 1) for own in features.T[:n_free])
        return all(max(fit.gain(own), fit.gain(-own)) < 2 * encoded for own in free)

    def transform(self, inputs: Inputs) -> Floats:
        """This may overwrite the table's numbers."""
        terms = self.terms(inputs)
        if not self.combines:
            return terms.features
        return np.column_stack([terms.features, self.combine(terms.keys, terms.addends)])

    def terms(self, inputs: Inputs) -> Terms:
        table, n_targets = inputs.table, self.n_targets
        features, keys = [], column_keys(table, self.combined.columns, self.widths)
        addends = np.zeros((table.n_rows, self.n_columns, len(self.sum_shares)))
        if len(self.singles.members):
            found = self.singles.find(column_keys(table, self.singles.columns, self.widths))
            features += list(found[: self.n_single, :, :-n_targets])
            if self.is_linear:
                addends[:, self._single_columns, :n_targets] = found[:, :, -n_targets:].swapaxes(0, 1)
        for column, model in self.texts.items():
            values, codes = table.strings(column)
            scores, linear = model.scores([value or "" for value in values])
            features.append(scores[codes])
            if self.is_linear:
                addends[:, column, :n_targets] += linear[codes]
        if self.sparse_coef is not None and inputs.rest is not None:
            features.append(inputs.rest @ self.sparse_coef)
        for at, (first, second) in enumerate(self.differences.tolist(), self.is_linear * n_targets):
            addends[:, first, at], addends[:, second, at] = -table.days[first], table.days[second]
        features[:0] = self._label_free(table)
        return Terms(np.column_stack(features) if len(features) > 1 else features[0], keys, addends)

    def combine(self, keys: Keys, addends: Floats) -> Floats:
        """The second stage's features. A difference with a missing date is 0."""
        sums, features = np.nan_to_num(addends.sum(axis=1)), []
        if len(self.combined.members):
            found = self.combined.find(keys)
            features = list(found[: self.n_combined, :, : -self.n_targets])
            if self.is_linear:
                sums[:, : self.n_targets] += found[:, :, -self.n_targets :].sum(axis=0, dtype=np.float64)
        return np.column_stack([*features, sums])

    def signatures(self, table: ConformedTable, fits: dict[int, TextFit] | None = None) -> NDArray[np.uint32]:
        """Hashes of each row's codes and main n-grams, for `signature_sources`. 0 stands for none."""
        parts: list[Array] = [column_keys(table, self._single_columns[: self.n_single], self.widths).T >> 32]
        for column, model in self.texts.items():
            values, rows = table.strings(column)
            if fits is None:
                matrix = model.vectorizer.transform([value or "" for value in values])
            else:
                matrix, rows = fits[column].matrix, fits[column].rows
            parts.append((model.vectorizer.signatures(matrix) * np.uint32(2 * column + 1))[rows])
        return np.column_stack(parts).astype(np.uint32)

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @property
    def combines(self) -> bool:
        return bool(len(self.sum_shares) or self.n_combined)

    @cached_property
    def sources(self) -> Integers:
        """The column behind each feature of the first stage."""
        parts: list[Any] = [
            self.plain.sources_[self.kept],
            self.months,
            np.repeat(self._single_columns[: self.n_single], self.n_targets + 1),
            np.repeat(list(self.texts), 2 * self.n_targets + 2),
            [self.n_columns - 1] * self.n_targets * (self.sparse_coef is not None),
        ]
        return np.concatenate(parts).astype(np.int64)

    @cached_property
    def used_columns(self) -> Booleans:
        """Those that any feature depends on."""
        sources = self.sources[int(self.plain._is_empty and len(self.kept)) :]
        is_used = np.isin(
            np.arange(self.n_columns), [*sources, *self.singles.columns, *self.combined.columns]
        )
        return np.asarray(is_used | self.sum_shares.any(axis=0))

    @cached_property
    def signature_sources(self) -> Integers:
        texts = [column for column in self.texts for _ in range(SIGNATURE)]
        return np.array(self._single_columns[: self.n_single] + texts, np.int64)

    @cached_property
    def _combined_shares(self) -> Floats:
        members = self.combined.members[: self.n_combined].repeat(self.n_targets + 1, axis=0)
        return np.concatenate([members / members.sum(axis=1, keepdims=True), self.sum_shares])

    @property
    def n_features(self) -> int:
        return len(self.sources) + len(self._combined_shares)

    def by_column(self, amounts: Floats) -> Floats:
        """Amounts for the features, as shares for the table's own columns."""
        own, combined = np.split(amounts, [len(self.sources)])
        sums = np.bincount(self.sources, own, self.n_columns) + combined @ self._combined_shares
        return np.asarray(sums / sums.sum() if sums.any() else np.full(len(sums), 1 / len(sums)))

    @cached_property
    def _single_columns(self) -> list[int]:
        return list(map(int, self.singles.members.argmax(axis=1)))

    def _label_free(self, table: ConformedTable) -> list[Floats]:
        plain = self.plain._encode(table)
        months = [month_of(table.days[column]) for column in self.months]
        return [plain if len(self.kept) == plain.shape[1] else plain[:, self.kept], *months]

    def export(self) -> dict[str, Any]:
        names = ("kept", "n_targets", "n_single", "sparse_coef", "n_combined", "is_linear", "differences")
        saved = {
            name: getattr(self, name) for name in (*names, "sum_shares", "kinds", "uses", "months", "widths")
        }
        texts = [model.export() | {"column": column} for column, model in self.texts.items()]
        return saved | self.singles.export("singles") | self.combined.export("combined") | {"texts": texts}

    @classmethod
    def restore(cls, state: SavedState, plain: TableEncoder) -> Self:
        n_columns, n_targets = plain.n_features_in_, state.integer("n_targets", 1, 1000)
        singles, combined = (
            LookupTables.restore(state, name, n_columns, 2 * n_targets + 1)
            for name in ("singles", "combined")
        )
        texts = {
            own.integer("column", high=n_columns - 1): TextModel.restore(own, n_targets)
            for own in map(SavedState, state.values("texts", dict))
        }
        months, is_linear = state.values("months", int), state.value("is_linear", bool)
        differences = state.indices("differences", ("differences", 2), n_columns)
        kinds, uses = state.values("kinds", str), state.values("uses", str)
        state.require(
            len(kinds) == len(uses) == n_columns and set(kinds) <= set(KINDS), "kinds", "are unknown"
        )
        for kind, columns in ("text", texts), ("date", [*months, *differences.flat]):
            allowed = {column for column, own in enumerate(plain.kinds_) if own == kind}
            state.require(allowed.issuperset(columns), "encoding", f"takes another column for a {kind}")
        has_sparse = state.has("sparse_coef")
        return cls(
            plain,
            state.indices("kept", ("kept",), len(plain.sources_)),
            n_targets,
            months,
            state.array("widths", (n_columns,), low=0, high=1e100),
            singles,
            state.integer("n_single", high=len(singles.members)),
            texts,
            state.array("sparse_coef", ("sparse", n_targets), low=-1e6, high=1e6) if has_sparse else None,
            combined,
            state.integer("n_combined", high=len(combined.members)),
            is_linear,
            differences,
            state.array("sum_shares", (is_linear * n_targets + len(differences), n_columns), low=0, high=1),
            kinds,
            uses,
        )


class _TableFits:
    """What a plan asks for: `values` for each lookup table, and `oof` for those that give features."""

    def __init__(self, plan: ColumnPlan, unsampled: Unsampled | None) -> None:
        fit, n_rows, n_targets = plan.fit, plan.table.n_rows, len(plan.fit.targets)
        keys = {c: plan.keys_of(c) for c in dict.fromkeys(plan.encoded + plan.linear)}
        counted = {columns: keys[columns] for columns in plan.encoded if columns[0] not in plan.fading}
        tallies = unsampled(counted, plan.widths) if unsampled and counted else {}
        self.values: dict[Columns, tuple[Keys, Floats]] = {}
        self.oof: dict[Columns, Floats] = {}
        blocks = []
        for columns, own in keys.items():
            tally = tallies.get(columns)
            grouping = Grouping.of(
                own if tally is None else np.r_[own, tally.categories.astype(np.uint64) << 32]
            )
            index, values = grouping.inverse[:n_rows], np.zeros((len(grouping.keys), 2 * n_targets + 1))
            if tally is not None:
                folds, codes = np.r_[fit.folds, tally.folds], np.r_[fit.codes, tally.codes]
                tally = CategoryTotals(grouping.inverse, folds, codes, np.r_[fit.counts, tally.weights])
            if plan.timeline is not None and columns[0] in plan.fading:
                self.oof[columns], values[:, :-n_targets] = plan.timeline.encode(
                    index, plan.fading[columns[0]]
                )
            elif columns in plan.encoded:
                fitted = fit.log_odds(index, tally, jitter=True), fit.log_counts(index, tally)
                self.oof[columns], values[:, :-n_targets] = map(np.column_stack, zip(*fitted, strict=True))
            if columns in plan.linear:
                norm = _COLUMN_NORM if len(columns) == 1 else _COMBINATION_NORM
                parts = (
                    np.full(n_rows, norm, np.float32),
                    index.astype(np.int32),
                    np.arange(n_rows + 1, dtype=np.int32),
                )
                blocks.append((columns, norm, sparse.csr_array(parts, (n_rows, len(values))), values))
            self.values[columns] = grouping.keys, values
            if len(columns) == 1:
                plan.sizes[columns[0]] = len(values)

        text_coef = {c: np.pad(text.coef, [(0, 0), (0, n_targets)]) for c, text in plan.texts.items()}
        self.joint, self.linear_shares = None, np.zeros(len(plan.table.reader.kinds))
        if plan.has_linear:
            for column, text in plan.texts.items():
                blocks.append(
                    ((column,), _TEXT_NORM, (text.matrix * _TEXT_NORM)[text.rows], text_coef[column])
                )
            matrix = sparse.hstack([block for _, _, block, _ in blocks], format="csr", dtype=np.float32)
            self.joint, coef = fit.logistic(matrix, np.arange(n_rows), _STRENGTH)
            for columns, norm, block, values in blocks:
                own_coef, coef = np.split(coef, [len(values)])
                values[:, -n_targets:] = norm * own_coef
                self.linear_shares[list(columns)] += (block @ own_coef[:, 0]).std() / len(columns)
            self.linear_shares /= self.linear_shares.sum() or 1
        self.texts = {
            c: TextModel(plan.texts[c].vectorizer, own.astype(np.float32)) for c, own in text_coef.items()
        }
