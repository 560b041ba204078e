"""Categories of any number, and their combinations, as hashed keys with a table of statistics.

A value's key depends on the value and its column alone, so chunks of a table need no shared dictionary. A
combination's key is the sum of its columns' keys. Tables keep 32 bits, so among a million categories, one new
value in 4,000 is taken for a known one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches
from rarekin.estimators.rare.cross_fitting import CrossFit
from rarekin.tables.frames import ConformedTable

Keys = NDArray[np.uint64]
Columns = tuple[int, ...]

# The combinations that are tried: of this many columns, up to this order, extending this many of each order.
N_COMBINED, _MAX_ORDER, _BEAM = 9, 4, 6
_MAX_COMBINATIONS = 12
# Gains are squared z-scores. The first is no accident even among hundreds of candidates.
CLEAR_GAIN, SOME_GAIN = 25.0, 4.0


def mixed(values: Keys) -> Keys:
    """The finaliser of SplitMix64: a bijection that spreads every bit over all."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31))


def uniforms_of(keys: Keys) -> Floats:
    """A number from 0 to 1 that depends on the key alone."""
    return np.asarray((mixed(keys) >> 11) / 2**53)


def string_keys(values: Sequence[str | None]) -> Keys:
    digests = (blake2b((v or "").encode(errors="replace"), digest_size=8).digest() for v in values)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def column_keys(table: ConformedTable, columns: Sequence[int], widths: Floats | None = None) -> Keys:
    """(columns, rows). A date's category is its day, and a missing value is a category too.

    The category of a number whose column has one of the `widths`, other than 0, is its bin.
    """
    keys, reader = np.empty((len(columns), table.n_rows), np.uint64), table.reader
    for own, column in zip(keys, columns, strict=True):
        inexact: Any = slice(None)
        if reader.kinds[column] != "text":
            values = np.floor(table.days[column]) if column in table.days else numbers_of(table, column)
            if widths is not None and (width := widths[column]):
                values = np.floor(values.clip(-width * 2**52, width * 2**52) / width)
            own[:] = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
            if not (inexact := np.abs(values) >= 2**53).any():
                continue
        strings, codes = table.strings(column)
        own[inexact] = string_keys(strings)[codes[inexact]]
    salts = (np.array(columns, np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    return mixed(keys + salts[:, None])


def row_hashes(table: ConformedTable, without: Sequence[int] = ()) -> Keys:
    """The same for rows with the same values, `without` those of these text columns."""
    texts = [c for c, kind in enumerate(table.reader.kinds) if kind == "text" and c not in without]
    values = np.column_stack([table.numbers, *table.days.values()]) if table.days else table.numbers
    multipliers = mixed(np.arange(1, values.shape[1] + 1, dtype=np.uint64)) | 1
    hashes = column_keys(table, texts).sum(axis=0)
    for block in gen_batches(len(values), 1 + (1 << 15) // (values.shape[1] or 1)):
        bits = (np.fmin(values[block], np.inf) + 0.0).view(np.uint64)
        hashes[block] += (bits ^ bits >> 32) @ multipliers
    return mixed(hashes)


def numbers_of(table: ConformedTable, column: int) -> Floats:
    return table.numbers[:, table.reader.number_columns.index(column)]


class Grouping(NamedTuple):
    """The distinct 32-bit keys, in order, and each row's index among them."""

    keys: Keys
    inverse: Integers

    @classmethod
    def of(cls, keys: Keys) -> Self:
        # Sorting keys that carry their row is several times faster than argsort.
        packed = np.sort((keys >> 32 << 32) | np.arange(len(keys), dtype=np.uint64))
        is_first = np.r_[True, np.diff(packed >> 32) != 0]
        index = np.empty(len(keys), np.int64)
        index[packed.astype(np.uint32)] = is_first.cumsum() - 1
        return cls(np.asarray(packed[is_first] >> 32), index)


@dataclass(frozen=True, eq=False)
class LookupTables:
    """Table t is for the combination of the columns `members[t]`. An unseen category gets zeros.

    An entry of `keys` is a table's number, then 32 bits of key. `values` has a row for each.
    """

    members: Booleans
    keys: Keys
    values: NDArray[np.float32]

    @classmethod
    def of(cls, tables: dict[Columns, tuple[Keys, Floats]], n_columns: int, width: int) -> Self:
        members = np.zeros((len(tables), n_columns), bool)
        keys, values = [np.zeros(0, np.uint64)], [np.zeros((0, width))]
        for number, (columns, (own_keys, own_values)) in enumerate(tables.items()):
            members[number, list(columns)] = True
            keys.append(own_keys | np.uint64(number << 32))
            values.append(own_values)
        return cls(members, np.concatenate(keys), np.concatenate(values).astype(np.float32))

    @cached_property
    def columns(self) -> list[int]:
        """Those that any table uses."""
        return list(map(int, np.flatnonzero(self.members.any(axis=0))))

    def find(self, keys: Keys) -> Array:
        """(tables, rows, values), from the keys of `columns`."""
        wanted = self.members[:, self.columns].astype(np.uint64) @ keys >> 32
        wanted |= np.arange(len(wanted), dtype=np.uint64)[:, None] << 32
        at = np.minimum(self.keys.searchsorted(wanted), len(self.keys) - 1)
        return np.asarray(self.values[at] * (self.keys[at] == wanted)[:, :, None])

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{key}": getattr(self, key) for key in ("members", "keys", "values")}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_columns: int, width: int) -> Self:
        members = state.array(f"{name}.members", (f"{name} tables", n_columns), bool)
        keys = state.array(f"{name}.keys", (f"{name} keys",), np.uint64)
        is_sound = (keys[1:] > keys[:-1]).all() and len(keys) >= len(members) and members.any(axis=1).all()
        state.require(is_sound, f"{name}.keys", "don't form tables")
        values = state.array(f"{name}.values", (len(keys), width), np.float32, low=-1e6, high=1e6)
        return cls(members, keys, values)


def select_combinations(
    keys: dict[int, Keys],
    eligible: set[int],
    idle: set[int],
    known: list[Floats],
    fit: CrossFit,
    *,
    has_signal: bool,
) -> list[Columns]:
    """Forward selection of combinations, by what their log odds add to the `known` scores and each other.

    Those with no `eligible` column, or with an `idle` one, need clear evidence. So does the first, if there
    is no other signal.
    """
    basis = np.linalg.qr(fit.standardised(np.column_stack(known)))[0]
    residual = fit.standardised_truths[:, 0] - basis @ (basis.T @ fit.standardised_truths[:, 0])
    sizes: dict[Columns, int] = {(column,): len(Grouping.of(own).keys) for column, own in keys.items()}
    candidates: dict[Columns, Array] = {}

    def gain(score: Array) -> float:
        # The floor keeps a near copy of a known score from passing for news.
        return float(fit.weights.sum() * max(score @ residual, 0) ** 2 / (score @ score + 0.02))

    wanted: list[Columns] = list(combinations(sorted(keys), 2))
    for _ in range(_MAX_ORDER - 1):
        tried = {}
        for columns in wanted:
            grouping = Grouping.of(np.sum([keys[column] for column in columns], axis=0))
            sizes[columns] = len(grouping.keys)
            parts = combinations(columns, len(columns) - 1)
            if sizes[columns] > 1.02 * max(sizes.get(part, 0) for part in parts):
                score = fit.standardised(fit.log_odds(grouping.inverse, n_targets=1).oof)[:, 0]
                tried[columns] = (score - basis @ (basis.T @ score)).astype(np.float32)
        candidates |= tried
        gains = {columns: gain(score) for columns, score in tried.items()}
        best = [c for c in sorted(gains, key=gains.__getitem__)[-_BEAM:] if gains[c] >= SOME_GAIN]
        wanted = sorted(
            {tuple(sorted((*own, column))) for own in best for column in keys if column not in own}
        )

    chosen: list[Columns] = []
    while len(chosen) < _MAX_COMBINATIONS:
        lenient = eligible if has_signal or chosen else set()
        gains = {columns: gain(score) for columns, score in candidates.items()}
        passing = [
            c
            for c in gains
            if gains[c] >= (SOME_GAIN if lenient & set(c) and not idle & set(c) else CLEAR_GAIN)
        ]
        if not passing:
            break
        chosen.append(max(passing, key=gains.__getitem__))
        score = candidates.pop(chosen[-1])
        score = score / np.linalg.norm(score)
        residual = residual - score * (score @ residual)
        for other in candidates.values():
            other -= score * (score @ other)
    return chosen
