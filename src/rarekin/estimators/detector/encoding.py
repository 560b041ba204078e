"""Encodes a table for the detector. Every feature depends on one column, as Shapley values need.

The first `n_free` features need no labels: `TableEncoder`'s output, the rarity of each category, and three
measures of each text. The others are Rocchio scores, one for each code or text column.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy import sparse

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.forks import require_polars_threads
from rarekin.core.state import SavedState
from rarekin.estimators.protocols import ColumnUse
from rarekin.estimators.rare.categories import Keys, column_keys, mixed, numbers_of
from rarekin.estimators.rare.columns import MAX_ONE_HOT, id_columns
from rarekin.estimators.rare.text import SIGNATURE, TextModel, Vectorizer
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.frames import ConformedTable
from rarekin.tables.keys import looks_like_an_id

# In standard deviations. Clipping to it keeps squares finite in float32.
FARTHEST = 1e15
# A category in under this share of the rows is rare.
_COMMON_SHARE = 0.02
# Shares of distinct values: above the first a column gets n-grams, and above the second it is no category.
_TEXT_SHARE, _CATEGORY_SHARE, _ID_SHARE = 0.3, 0.8, 0.95
_PHRASE_VALUES = 200  # Values of several words get n-grams from this many up, however they repeat.
_MIN_SERIAL_ROWS, _MIN_CODE = 50, 1000
_TEXT_MEASURES, _N_FOLDS = 3, 5
_WINSORISED = 0.001
# The negatives get this share of the background of a Rocchio score, once there are far more than so many.
_NEGATIVE_SHARE, _MANY_NEGATIVES = 0.5, 30
_NO_DIGITS = str.maketrans("", "", "0123456789")


class Categories(NamedTuple):
    """The sorted keys of the values that repeat. The other arrays end with an entry for every other value."""

    keys: Keys
    rarities: Floats
    scores: Floats

    @classmethod
    def of(cls, keys: Keys) -> Self:
        """A value met once counts as one never met, so that a training row doesn't count itself."""
        distinct, counts = np.unique(keys, return_counts=True)
        common = max(2, min(_COMMON_SHARE * len(keys), counts.max()))
        rarities = np.log(np.maximum(common / np.r_[counts[counts > 1], 1], 1))
        return cls(distinct[counts > 1], rarities, np.zeros(len(rarities)))

    def find(self, keys: Keys) -> Integers:
        at = self.keys.searchsorted(keys)
        return np.where(np.r_[self.keys, np.uint64(0)][at] == keys, at, len(self.keys))


class _Parts(NamedTuple):
    """Raw features that need no labels, and a sparse matrix for each code and then each text."""

    values: Floats
    tokens: list[sparse.csr_array]


@dataclass(frozen=True, eq=False)
class DetectorEncoder:
    """`codes` are those of the `categories` that have too many values for one-hot encoding."""

    plain: TableEncoder
    kept: Integers
    categories: dict[int, Categories]
    codes: list[int]
    texts: dict[int, TextModel]
    ids: list[int]
    centres: Floats
    scales: Floats
    ceilings: Floats
    is_binary: Booleans

    @classmethod
    def fit(cls, table: ConformedTable, verdicts: Integers, n_rows: int) -> tuple[Self, Array, Array]:
        """Also gives the rows' features, each without its own label, and their signatures.

        `table` may be a sample of `n_rows`. Its numbers may be overwritten.
        """
        plain = TableEncoder(scale=None, max_categories=MAX_ONE_HOT)._fit(table)
        ids, categories, codes, matrices, texts = _ids(table, n_rows), {}, [], [], {}
        for column, kind in enumerate(table.reader.kinds):
            if column in ids or not (kind == "text" or (kind == "number" and _is_code(table, column))):
                continue
            keys = column_keys(table, [column])[0]
            size, n_values = len(np.unique(keys)), len(set(table.strings(column).values) - {None})
            if 1 < size < _CATEGORY_SHARE * table.n_rows:
                categories[column] = Categories.of(keys)
                codes += [column] * (n_values > MAX_ONE_HOT)
            if kind == "text" and n_values > MAX_ONE_HOT:
                values, rows = _texts_of(table, column)
                is_phrases = size > _PHRASE_VALUES and 2 * sum(" " in value for value in values) > size
                if not is_phrases and size <= _TEXT_SHARE * table.n_rows:
                    continue
                vectorizer, matrix, _ = Vectorizer.fit(values, np.bincount(rows, minlength=len(values)))
                texts[column] = TextModel(vectorizer, np.zeros((matrix.shape[1], 1), np.float32))
                matrices.append(matrix)
        sizes = zip(plain._text_columns, plain._n_distinct, strict=True)
        plain._omit_categories([column for column, size in sizes if size > MAX_ONE_HOT])
        used = {*plain.sources_[plain._is_empty :].tolist(), *categories, *texts} - set(ids)
        plain._forget([column for column in range(plain.n_features_in_) if column not in used])

        empty = np.zeros(0)
        encoder = cls(
            plain=plain,
            kept=np.arange(len(plain.sources_)),
            categories=categories,
            codes=codes,
            texts=texts,
            ids=ids,
            centres=empty,
            scales=empty,
            ceilings=empty,
            is_binary=empty.astype(bool),
        )
        return encoder._fitted(encoder._parts(table, matrices), verdicts)

    def _fitted(self, parts: _Parts, verdicts: Integers) -> tuple[Self, Array, Array]:
        plain, values, n_plain = self.plain, parts.values, len(self.kept)
        is_one_hot = np.array([suffix.startswith("=") for suffix in plain._suffixes])
        # A category that was met once is left to its rarity, as a new one is.
        is_lone = is_one_hot & (np.count_nonzero(values[:, :n_plain], axis=0) == 1)
        is_lone &= np.isin(plain.sources_, list(self.categories))
        kept, values = np.flatnonzero(~is_lone), np.delete(values, np.flatnonzero(is_lone), axis=1)

        ordered = np.sort(values.T, axis=1)
        centres, scales = ordered[:, len(values) // 2].copy(), np.array(list(map(_spread, ordered)))
        for at, own in enumerate(self.categories.values(), len(kept)):
            scales[at] = max(scales[at], own.rarities[-1] / np.sqrt(len(values)))
        # New rows are expected to be later.
        is_day = np.zeros(len(centres), bool)
        is_day[: len(kept)] = [plain._suffixes[at] == " (days)" for at in kept]
        low, high = ordered[:, :1], ordered[:, -1:]

        weights, held_out = [], []
        for matrix in parts.tokens:
            folds = row_keys(values.clip(-FARTHEST, FARTHEST).astype(np.float32)) % _N_FOLDS
            own_weights, scores = _rocchio(matrix, verdicts, folds)
            weights.append(own_weights)
            held_out.append(scores)
        coded = {c: self.categories[c]._replace(scores=weights.pop(0)) for c in self.codes}
        texts = {
            c: replace(own, coef=weights.pop(0).astype(np.float32)[:, None]) for c, own in self.texts.items()
        }
        encoder = replace(
            self,
            kept=kept,
            categories=self.categories | coded,
            texts=texts,
            centres=np.r_[centres, [np.mean(own) for own in held_out]],
            scales=np.maximum(
                np.where(every := np.r_[scales, list(map(np.std, held_out))], every, 1), 1e-300
            ),
            ceilings=np.r_[np.where(is_day, high[:, 0], np.inf), np.full(len(held_out), np.inf)],
            is_binary=((ordered == low) | (ordered == high)).all(axis=1) & (low < high)[:, 0],
        )
        return encoder, encoder._standardised(values, held_out), encoder._signatures(parts)

    def transform(self, table: ConformedTable) -> Array:
        """(rows, features) in float32. This may overwrite the table's numbers."""
        return self._features(self._parts(table))

    def with_signatures(self, table: ConformedTable) -> tuple[Array, Array]:
        """The features, and each row's codes and main n-grams as whole numbers, where 0 stands for none."""
        parts = self._parts(table)
        return self._features(parts), self._signatures(parts)

    @property
    def n_free(self) -> int:
        return len(self.is_binary)

    @cached_property
    def sources(self) -> Integers:
        """The column behind each feature."""
        measured = np.repeat(list(self.texts), _TEXT_MEASURES)
        parts = self.plain.sources_[self.kept], list(self.categories), measured, self.codes, list(self.texts)
        return np.concatenate(parts).astype(np.int64)

    @cached_property
    def signature_sources(self) -> Integers:
        return np.array(self.codes + [column for column in self.texts for _ in range(SIGNATURE)], np.int64)

    def uses(self) -> list[ColumnUse]:
        used, uses = set(self.sources[self.plain._is_empty :].tolist()), []
        for column, kind in enumerate(self.plain.kinds_):
            if column in self.texts:
                use = "text", "free text"
            elif column in self.codes:
                use = "category", f"a code with {len(self.categories[column].keys):,} repeated values"
            else:
                treatment = "left out: an id" if column in self.ids else self.plain._treatment(column)
                use = kind.replace("text", "category"), treatment
            uses.append(ColumnUse(*use, is_used=column in used))
        return uses

    def _parts(self, table: ConformedTable, matrices: list[sparse.csr_array] | None = None) -> _Parts:
        """`matrices` are those of the distinct texts, if they are known."""
        values, tokens, each = [], [], np.arange(table.n_rows + 1)
        for (column, own), keys in zip(
            self.categories.items(), column_keys(table, list(self.categories)), strict=True
        ):
            values.append(own.rarities[at := own.find(keys)])
            if column in self.codes:
                is_known = (at < len(own.keys)).astype(np.float32)
                tokens.append(sparse.csr_array((is_known, at, each), (table.n_rows, len(own.scores))))
        for number, (column, model) in enumerate(self.texts.items()):
            texts, rows = _texts_of(table, column)
            matrix = model.vectorizer.transform(texts) if matrices is None else matrices[number]
            values.append(_measures(texts, matrix, model.vectorizer.idf)[rows])
            tokens.append(matrix[rows])
        plain = self.plain._encode(table)
        plain = plain if len(self.kept) == plain.shape[1] else plain[:, self.kept]
        return _Parts(np.column_stack([plain, *values]) if values else plain, tokens)

    def _features(self, parts: _Parts) -> Array:
        weights = [self.categories[column].scores for column in self.codes]
        weights += [model.coef[:, 0].astype(np.float64) for model in self.texts.values()]
        return self._standardised(parts.values, [a @ b for a, b in zip(parts.tokens, weights, strict=True)])

    def _standardised(self, values: Floats, scores: list[Floats]) -> Array:
        values = np.minimum(np.column_stack([values, *scores]) if scores else values, self.ceilings)
        with np.errstate(over="ignore"):
            values -= self.centres
            values /= self.scales
        return values.clip(-FARTHEST, FARTHEST, out=values).astype(np.float32, order="C")

    def _signatures(self, parts: _Parts) -> Array:
        found = [(own.indices + 1) * (own.data > 0) for own in parts.tokens[: len(self.codes)]]
        for model, matrix in zip(self.texts.values(), parts.tokens[len(self.codes) :], strict=True):
            found.append(model.vectorizer.signatures(matrix))
        return np.column_stack([np.zeros((len(parts.values), 0)), *found]).astype(np.uint32)

    def export(self) -> dict[str, Any]:
        names = ("plain", "kept", "codes", "ids", "centres", "scales", "ceilings", "is_binary")
        return {name: getattr(self, name) for name in names} | {
            "categories": [own._asdict() | {"column": c} for c, own in self.categories.items()],
            "texts": [own.export() | {"column": c} for c, own in self.texts.items()],
        }

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        plain, categories = state.value("plain", TableEncoder), {}
        kinds, last = plain.kinds_, plain.n_features_in_ - 1
        for own in map(SavedState, state.values("categories", dict)):
            keys = own.array("keys", ("keys",), np.uint64)
            arrays = [own.array(n, (len(keys) + 1,), low=-1e6, high=1e6) for n in ("rarities", "scores")]
            categories[own.integer("column", high=last)] = Categories(keys, *arrays)
        texts = {
            own.integer("column", high=last): TextModel.restore(own, 0)
            for own in map(SavedState, state.values("texts", dict))
        }
        codes, kept = state.values("codes", int), state.indices("kept", ("kept",), len(plain.sources_))
        state.require(codes == [column for column in categories if column in codes], "codes", "are unknown")
        state.require(all(kinds[column] == "text" for column in texts), "texts", "are of other columns")
        n_free = len(kept) + len(categories) + _TEXT_MEASURES * len(texts)
        shape = (n_free + len(codes) + len(texts),)
        ceilings = state.array("ceilings", shape, finite=False)
        state.require(n_free and (ceilings > -np.inf).all(), "ceilings", "are no numbers")
        return cls(
            plain=plain,
            kept=kept,
            categories=categories,
            codes=codes,
            texts=texts,
            ids=state.values("ids", int),
            centres=state.array("centres", shape),
            scales=state.array("scales", shape, low=1e-300),
            ceilings=ceilings,
            is_binary=state.array("is_binary", (n_free,), np.bool_),
        )


def _ids(table: ConformedTable, n_rows: int) -> list[int]:
    """Text ids, and whole numbers that hardly repeat, are evenly spread, and count up or are named so."""
    found, reader = id_columns(table, table.n_rows), table.reader
    for column in reader.number_columns if table.n_rows >= _MIN_SERIAL_ROWS else ():
        values = numbers_of(table, column)
        if (values[:_MIN_SERIAL_ROWS] % 1).any() or (values % 1).any() or np.abs(values).max() >= 2**63:
            continue
        distinct = np.unique(values)
        if len(distinct) < _ID_SHARE * len(values):
            continue
        if np.corrcoef(distinct, np.arange(len(distinct)))[0, 1] < 0.98:
            continue
        if not (is_id := bool(np.ptp(distinct) < 2 * n_rows)) and reader.has_names:
            require_polars_threads()
            # Out of order, since a table may be sorted by an amount.
            is_id = looks_like_an_id(pl.Series(reader.names[column], np.roll(distinct, 1).astype(np.int64)))
        found += [column] * is_id
    return found


def _is_code(table: ConformedTable, column: int) -> bool:
    """Whether it holds long whole numbers that repeat, and whose counts don't follow their size."""
    values = numbers_of(table, column)
    values = values[~np.isnan(values)]
    if not len(values) or (values[:_MIN_SERIAL_ROWS] % 1).any() or (values % 1).any():
        return False
    distinct, counts = np.unique(values, return_counts=True)
    if not MAX_ONE_HOT + 1 < len(distinct) < len(values) / 2 or distinct[0] < _MIN_CODE:
        return False
    # Neighbouring values of a measurement have counts that differ by Poisson noise, which makes this 1.
    return bool(np.mean(np.diff(counts) ** 2 / (counts[1:] + counts[:-1])) > 2)


def _texts_of(table: ConformedTable, column: int) -> tuple[list[str], Array]:
    values, rows = table.strings(column)
    return [value or "" for value in values], rows


def _measures(texts: list[str], matrix: sparse.csr_array, idf: Array) -> Floats:
    """Each text's log length, share of digits, and mean inverse document frequency."""
    lengths = np.fromiter(map(len, texts), np.float64, len(texts))
    digits = lengths - [len(text.translate(_NO_DIGITS)) for text in texts]
    masses, rarest = matrix @ np.ones(len(idf)), float(idf.max(initial=0))
    rarities = np.where(masses > 0, matrix @ idf.astype(np.float64) / np.maximum(masses, 1e-9), rarest)
    return np.column_stack([np.log1p(lengths), digits / np.maximum(lengths, 1), rarities])


def _spread(ordered: Floats) -> float:
    """The standard deviation, without the most extreme values unless only they vary."""
    cut = int(np.ceil(_WINSORISED * len(ordered))) * (len(ordered) > _MIN_SERIAL_ROWS)
    low, high = ordered[cut], ordered[-1 - cut]
    values = ordered.clip(low, high) if low < high else ordered
    unit = max(-values[0], values[-1]) or 1  # So that squares neither overflow nor vanish.
    return float((values / unit).std() * unit)


def _rocchio(matrix: sparse.csr_array, verdicts: Integers, folds: Array) -> tuple[Floats, Floats]:
    """Weights from the background's centroid to the positives', and each row's score.

    The background is all rows, and leans to the negatives as those grow. A labelled row is scored out of
    fold: from leave-one-out scores of a code, trees would read the label that was left out.
    """
    overall = np.full(len(verdicts), 1 / len(verdicts)) @ matrix
    labelled = np.flatnonzero(verdicts >= 0)
    own, verdicts, folds = matrix[labelled], verdicts[labelled], folds[labelled]
    share = _NEGATIVE_SHARE * (verdicts == 0).sum() / ((verdicts == 0).sum() + _MANY_NEGATIVES)

    def weights_from(is_used: Booleans) -> Floats:
        weights = np.zeros(len(overall))
        for label, factor in (1, 1.0), (0, -share):
            if (members := is_used & (verdicts == label)).any():
                weights += factor * (members / members.sum() @ own - overall)
        return weights

    scores = matrix @ (weights := weights_from(verdicts >= 0))
    for fold in np.unique(folds):
        scores[labelled[folds == fold]] = (own @ weights_from(folds != fold))[folds == fold]
    return weights, scores


def row_keys(rows: Array) -> Keys:
    """The same for equal float32 rows, and in practice for no others."""
    multipliers = mixed(np.arange(1, rows.shape[1] + 1, dtype=np.uint64)) | 1
    return mixed((rows + np.float32(0)).view(np.uint32).astype(np.uint64) @ multipliers)
