"""Free text and names, as tf-idf weights of word and character n-grams, and linear scores of those."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.estimators.rare.categories import Keys, mixed
from rarekin.estimators.rare.cross_fitting import N_FOLDS, TRAINED_SHARE, CrossFit, shrunk_log_odds

# How much is read for words and for character n-grams: of one text, and of a whole training column.
_MAX_LENGTHS = (4000, 300)
_MAX_TOTALS = (20_000_000, 3_000_000)
# Longer texts get character n-grams only if many words occur once, as in a script without spaces.
_SHORT, _SINGLETON_SHARE = 120, 0.3
_MAX_NGRAM = 4
_MAX_VOCABULARY = 1 << 18
_STRENGTH = 3.0
_BAYES_PRIOR = 5.0
# An n-gram's hash has 32 bits. This one is set for those of characters.
_OF_CHARACTERS = 1 << 31
SIGNATURE = 16
# Scripts that are written without spaces, by the start of their letters' Unicode names, and about how many
# characters a word of theirs has.
_UNSPACED = {"CJK": 2, "HIRAGANA": 3, "KATAKANA": 3, "THAI": 5, "LAO": 5, "KHMER": 5, "MYANMAR": 5, "YI": 2}
# Of such a text, so many pieces are tried as words.
_N_PIECES = 20


class Counts(NamedTuple):
    """The distinct hashes in order, and how often each text holds each, as (texts, hashes)."""

    hashes: NDArray[np.uint32]
    matrix: sparse.csc_array


@dataclass(frozen=True, eq=False)
class Vectorizer:
    """Word 1- and 2-grams and character 1- to 4-grams, of the first `lengths` characters of a text.

    If it `segments`, each letter of a script without spaces counts as a word.
    """

    lengths: tuple[int, int]
    vocabulary: NDArray[np.uint32]
    idf: NDArray[np.float32]
    segments: bool = True

    @classmethod
    def fit(cls, texts: list[str], frequencies: Array) -> tuple[Self, sparse.csr_array, Floats]:
        """From distinct texts and their numbers of rows. Also gives their matrix, and each n-gram's rows."""
        sizes = np.array(list(map(len, texts)))
        for_words, for_characters = map(_longest, (sizes, sizes), _MAX_LENGTHS, _MAX_TOTALS)
        if sizes @ frequencies >= _SHORT * frequencies.sum():
            words = _word_hashes(*_code_points(texts[:: 1 + len(texts) // 2000], for_words), segments=False)[
                0
            ]
            if (np.unique(words, return_counts=True)[1] == 1).sum() < _SINGLETON_SHARE * len(words):
                for_characters = 0
        counts = _count(texts, (for_words, for_characters), segments=True)
        rows = frequencies @ _binary(counts.matrix)
        least = np.sort(rows)[-_MAX_VOCABULARY - 1] if len(rows) > _MAX_VOCABULARY else 0
        kept = rows > max(least, 1.5)
        idf = (1 + np.log((1 + frequencies.sum()) / (1 + rows[kept]))).astype(np.float32)
        vectorizer = cls((for_words, for_characters), counts.hashes[kept], idf)
        return vectorizer, vectorizer._weighted(counts), rows[kept]

    def transform(self, texts: Sequence[str]) -> sparse.csr_array:
        return self._weighted(_count(texts, self.lengths, segments=self.segments))

    def _weighted(self, counts: Counts) -> sparse.csr_array:
        """Sublinear tf-idf. Words and characters get the same norm."""
        at = self.vocabulary.searchsorted(counts.hashes)
        is_known = at < len(self.vocabulary)
        is_known[is_known] = self.vocabulary[at[is_known]] == counts.hashes[is_known]
        known = counts.matrix[:, np.flatnonzero(is_known)].tocsr()
        columns = at[is_known].astype(np.int32)[known.indices]
        values = (1 + np.log(known.data)) * self.idf[columns]
        parts = np.repeat(2 * np.arange(known.shape[0]), np.diff(known.indptr))
        parts += columns >= self.vocabulary.searchsorted(np.uint32(_OF_CHARACTERS))
        norms = np.sqrt(np.bincount(parts, values**2) * (2 if self.lengths[1] else 1))
        shape = known.shape[0], len(self.vocabulary)
        return sparse.csr_array(((values / norms[parts]).astype(np.float32), columns, known.indptr), shape)

    def signatures(self, matrix: sparse.csr_array) -> NDArray[np.uint32]:
        """(texts, SIGNATURE): the hashes of each text's heaviest n-grams, padded with zeros."""
        texts = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        lightness = ((1.001 - matrix.data) * 65000).astype(np.int64)
        columns = np.sort(texts << 36 | lightness << 20 | matrix.indices) & (1 << 20) - 1
        places = np.arange(len(texts)) - matrix.indptr[texts]
        found, kept = np.zeros((matrix.shape[0], SIGNATURE), np.uint32), places < SIGNATURE
        found[texts[kept], places[kept]] = self.vocabulary[columns[kept]]
        return found


@dataclass(frozen=True, eq=False)
class TextModel:
    """For each n-gram, `coef` holds: for each target a logistic coefficient, then for each a naive Bayes log
    odds ratio, the log of its frequency, and for each target its coefficient in the model of all columns.
    """

    vectorizer: Vectorizer
    coef: NDArray[np.float32]

    def scores(self, texts: Sequence[str]) -> tuple[Floats, Floats]:
        """The features, and the terms of the model of all columns."""
        matrix = self.vectorizer.transform(texts)
        sums, n_targets = (matrix @ self.coef).astype(np.float64), self.coef.shape[1] // 3
        return _with_sizes(sums[:, :-n_targets], matrix.sum(axis=1), texts), sums[:, -n_targets:]

    def word_weights(self, text: str) -> dict[str, float]:
        """How much the first target's logistic score falls when each word is taken out of the text."""
        # A joined word, such as "T/O" or "can't", is named whole, though it is two words to the model.
        read = text[: self.vectorizer.lengths[0]]
        shape = "".join(" " if _word_length(c) else "w" if _is_in_words(c) else c for c in read)
        parts = [text[slice(*found.span())] for found in re.finditer(r"w+(?:[-/'\u2019&]w+)*|[^w]+", shape)]
        folded = [part.casefold() for part in parts]
        words = {
            key: part
            for key, part in zip(folded[::-1], parts[::-1], strict=True)
            if _is_in_words(part[0]) and not _word_length(part[0])
        }
        without = ["".join(p for p, key in zip(parts, folded, strict=True) if key != word) for word in words]
        pieces = self._telling_pieces(read)
        without += [text.replace(piece, " ") for piece in pieces]
        scores = self.vectorizer.transform([text, *without]) @ self.coef[:, 0]
        return dict(zip([*words.values(), *pieces], (scores[0] - scores[1:]).tolist(), strict=True))

    def _telling_pieces(self, text: str) -> list[str]:
        """In scripts without spaces: word-long pieces that don't overlap, and score most or least alone."""
        spans = []
        for run in re.finditer("w+", "".join("w" if _word_length(c) else " " for c in text)):
            length = min(_word_length(text[run.start()]), len(run[0]))
            spans += [slice(at, at + length) for at in range(run.start(), run.end() - length + 1)]
        if not spans:
            return []
        scores = self.vectorizer.transform([text[span] for span in spans]) @ self.coef[:, 0]
        is_taken, found = np.zeros(len(text), bool), dict[str, None]()
        for at in np.argsort(-np.abs(scores), kind="stable").tolist():
            if len(found) < _N_PIECES and not is_taken[spans[at]].any():
                is_taken[spans[at]], found[text[spans[at]]] = True, None
        return list(found)

    def export(self) -> dict[str, Any]:
        lengths, vocabulary, idf = self.vectorizer.lengths, self.vectorizer.vocabulary, self.vectorizer.idf
        return {
            "lengths": np.array(lengths, np.int64),
            "vocabulary": vocabulary,
            "idf": idf,
            "segments": self.vectorizer.segments,
            "coef": self.coef,
        }

    @classmethod
    def restore(cls, state: SavedState, n_targets: int) -> Self:
        for_words, for_characters = state.indices("lengths", (2,), _MAX_LENGTHS[0] + 1).tolist()
        vocabulary = state.array("vocabulary", ("n-grams",), np.uint32)
        is_sound = len(vocabulary) <= _MAX_VOCABULARY and (vocabulary[1:] > vocabulary[:-1]).all()
        state.require(is_sound, "vocabulary", "is too long or out of order")
        idf = state.array("idf", ("n-grams",), np.float32, low=0.5, high=1e3)
        coef = state.array("coef", ("n-grams", 3 * n_targets + 1), np.float32, low=-1e6, high=1e6)
        segments = state.value("segments", bool)
        return cls(Vectorizer((for_words, for_characters), vocabulary, idf, segments), coef)


class TextFit(NamedTuple):
    """A column's out-of-fold features, and `TextModel.coef` but for the model of all columns."""

    vectorizer: Vectorizer
    matrix: sparse.csr_array
    rows: Integers
    oof: Floats
    coef: Floats

    @classmethod
    def of(cls, texts: list[str], rows: Integers, fit: CrossFit) -> Self:
        """Sample i holds `texts[rows[i]]`."""
        vectorizer, matrix, frequencies = Vectorizer.fit(texts, np.bincount(rows, fit.counts, len(texts)))
        logistic, holds = fit.logistic(matrix, rows, _STRENGTH), _binary(matrix).T

        def by_fold(weights: Floats) -> Array:
            cells = np.bincount(rows * N_FOLDS + fit.folds, weights, len(texts) * N_FOLDS)
            return np.asarray(holds @ cells.reshape(-1, N_FOLDS).astype(np.float32))

        sizes, oof, coef = by_fold(fit.weights), [logistic.oof], [logistic.coef]
        for truth, rate in zip(fit.truths.T, fit.rates.tolist(), strict=True):
            hits = by_fold(fit.weights * truth)
            all_hits, all_sizes = hits.sum(axis=1, keepdims=True), sizes.sum(axis=1, keepdims=True)
            ratios = shrunk_log_odds(all_hits - hits, all_sizes - sizes, rate, _BAYES_PRIOR)
            oof.append((matrix @ ratios)[rows, fit.folds])
            coef.append(
                shrunk_log_odds(TRAINED_SHARE * all_hits, TRAINED_SHARE * all_sizes, rate, _BAYES_PRIOR)
            )
        # A training text is among its own n-grams' rows, and a new one isn't.
        sums = np.column_stack([*oof, (matrix @ np.log(frequencies))[rows]])
        features = _with_sizes(sums, matrix.sum(axis=1)[rows], [texts[row] for row in rows.tolist()])
        return cls(vectorizer, matrix, rows, features, np.column_stack([*coef, np.log1p(frequencies)]))


def _with_sizes(sums: Floats, masses: Array, texts: Sequence[str]) -> Floats:
    """Turns the last column into the n-grams' mean log frequency, and adds the log of the length."""
    lengths = np.log1p(np.fromiter(map(len, texts), np.float64, len(texts)))
    return np.column_stack([sums[:, :-1], sums[:, -1] / np.maximum(masses, 1e-9), lengths])


def _binary(matrix: Any) -> Any:
    return type(matrix)((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), matrix.shape)


def _longest(sizes: Integers, longest: int, most: int) -> int:
    while longest > 16 and np.minimum(sizes, longest).sum() > most:
        longest = longest * 3 // 4
    return longest


@cache
def _is_in_words(character: str) -> bool:
    """Letters, digits, emoji and combining marks. The `re` module splits Hindi or Thai words at the marks."""
    category = unicodedata.category(character)
    return category[0] in "LNM" or category == "So"


@cache
def _word_length(character: str) -> int:
    """A typical word's, for a letter or mark of a script without spaces. Otherwise 0."""
    script = re.split("[ -]", unicodedata.name(character, ""))[0]
    return _UNSPACED.get(script, 0) if unicodedata.category(character)[0] in "LM" else 0


def _code_points(texts: Sequence[str], longest: int) -> tuple[Keys, Keys]:
    """The characters of the normalised texts, each between two spaces, and the text that each is in."""
    padded = [f" {unicodedata.normalize('NFKC', text[:longest]).casefold()} " for text in texts]
    points = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    return points, np.repeat(np.arange(len(texts), dtype=np.uint64), list(map(len, padded)))


def _word_hashes(points: Keys, owners: Keys, *, segments: bool) -> tuple[Keys, Keys]:
    in_words = np.bincount(points.view(np.int64)) > 0
    is_unspaced, present = in_words.copy(), list(map(chr, np.flatnonzero(in_words).tolist()))
    is_unspaced[in_words] = [segments and _word_length(character) > 0 for character in present]
    in_words[in_words] = list(map(_is_in_words, present))
    at = np.flatnonzero(in_words[points.view(np.int64)])
    is_start = np.diff(at, prepend=-2) > 1
    if is_unspaced.any():
        is_alone = is_unspaced[points[at].view(np.int64)]
        is_start |= is_alone | np.roll(is_alone, 1)
    starts = np.flatnonzero(is_start)
    places = np.arange(len(at)) - np.repeat(starts, np.diff(starts, append=len(at)))
    placed = np.asarray(points[at] | places.astype(np.uint64) << 32)
    return np.add.reduceat(mixed(placed), starts), owners[at[starts]]


def _count(texts: Sequence[str], lengths: tuple[int, int], *, segments: bool) -> Counts:
    """Hashes all n-grams at once, and sorts them with their texts' numbers into a sparse matrix."""
    entries = []

    def add(tokens: Keys, owners: Keys, max_order: int, flag: int) -> None:
        hashes = np.zeros(len(tokens), np.uint64)
        for order in range(min(max_order, len(tokens))):
            hashes = mixed(hashes[: len(tokens) - order] + tokens[order:])
            is_whole = owners[: len(hashes)] == owners[order:]
            entries.append(((hashes >> 33 | flag) << 32 | owners[order:])[is_whole])

    add(*_word_hashes(*_code_points(texts, lengths[0]), segments=segments), 2, 0)
    if lengths[1]:
        add(*_code_points(texts, lengths[1]), _MAX_NGRAM, _OF_CHARACTERS)
    packed, counts = np.unique(np.concatenate([np.zeros(0, np.uint64), *entries]), return_counts=True)
    hashes = (packed >> 32).astype(np.uint32)
    starts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]][: len(hashes)])
    parts = counts.astype(np.float32), packed.astype(np.int32), np.r_[starts, len(packed)].astype(np.int32)
    return Counts(hashes[starts], sparse.csc_array(parts, (len(texts), len(starts))))
