"""The base class of the sharded estimators: it keeps shards on the workers, and runs reductions over them."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.dataframe.utils import make_meta
from dask.delayed import Delayed
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from rarekin import __version__
from rarekin.cluster.client import LazyHandle, checked_client
from rarekin.cluster.partitions import (
    Moments,
    Partition,
    RowBlock,
    TrainingPartitions,
    blocks_of,
    finite_array,
    require_table,
)
from rarekin.cluster.reductions import Reduction
from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.engine.threads import gen_batches
from rarekin.estimators.neighborhoods import PAIR_BUDGET
from rarekin.estimators.validation import align_columns, check_numbers, require_choice

_MAX_QUERIES = 1 << 14
_MERGED_AT_ONCE = 8
# What an index adds to its rows: a float32 copy, and a few numbers for each row.
_INDEX_BYTES_A_VALUE, _INDEX_BYTES_A_ROW = 4, 40


class Output(NamedTuple):
    """An array with a row for each query: how it comes from the merged state, and an empty one like it."""

    of: Callable[[Any], Array]
    empty: Array


class ShardedEstimator(BaseEstimator, metaclass=ABCMeta):
    scale: str | None

    @abstractmethod
    def _fit_globals(
        self, parts: TrainingPartitions, moments: Callable[[], Moments]
    ) -> Callable[[Partition], Any]:
        """Learn what depends on all rows, and return a function from a scaled partition to its shard."""

    @staticmethod
    def _checked_targets(y: Any) -> Any:
        return None

    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> None:
        require_choice("scale", self.scale, "standard", None)
        checked_client()
        self._shards: Sequence[Delayed] = ()
        X = self._table(X, reset=True)
        shards = self._make_shards(TrainingPartitions(X, y, sample_weight, self._checked_targets))
        # By now nothing here holds the partitions, so the workers drop each once it has become a shard.
        dask.compute(*map(dask.delayed(bool), shards))
        self._shards = shards

    def _make_shards(self, parts: TrainingPartitions) -> Sequence[Delayed]:
        self.n_samples_fit_, self.n_shards_ = parts.n_rows, len(parts.counted)
        if self.scale is None:
            self.mean_ = self.scale_ = None
            build = self._fit_globals(parts, parts.moments)
        else:
            means, deviations = parts.moments()
            self.mean_, self.scale_ = means, np.where(deviations > 0, deviations, 1)
            build = self._fit_globals(parts, lambda: Moments(np.zeros(len(means)), np.sign(deviations)))
        make = partial(_shard, build, self.mean_, self.scale_, parts.unit, __version__)
        shards: Sequence[Delayed] = dask.persist(*map(dask.delayed(make), parts.counted))
        return shards

    def _table(self, X: Any, reset: bool) -> Any:
        """Records or checks the columns, without computing anything."""
        if X is None:
            raise RarekinError("X is None, and sharded rows have no leave-one-out. Give a table of queries.")
        if not dask.is_dask_collection(X):
            return check_numbers(self, X, reset=reset, dtype=np.float64)
        require_table(X)
        X = align_columns(self, X, reset)
        no_rows = np.empty((0, X.shape[1])) if isinstance(X, da.Array) else make_meta(X)
        validate_data(self, no_rows, reset=reset, skip_check_array=True)
        return X

    def __sklearn_is_fitted__(self) -> bool:
        return bool(getattr(self, "_shards", ()))

    def _run(self, X: Any, reduction: Reduction, *outputs: Output) -> list[Any]:
        """NumPy arrays for queries in memory. For Dask's, lazy arrays with the same partitions."""
        X = self._table(X, reset=False)
        blocks = blocks_of(X)
        size = min(_MAX_QUERIES, max(1, PAIR_BUDGET // reduction.width))
        states = [
            RowBlock(self._merged(reduction, self._queries(block.rows, span)), span.stop - span.start)
            for block in blocks
            for span in gen_batches(block.length, size)
        ]
        arrays = [
            _as_array(states, output).rechunk({0: tuple(b.length for b in blocks)}) for output in outputs
        ]
        return arrays if dask.is_dask_collection(X) else list(dask.compute(*arrays))

    def _queries(self, table: Delayed, span: slice) -> Delayed:
        return dask.delayed(partial(_scaled_queries, self.mean_, self.scale_, span))(table)

    def _merged(self, reduction: Reduction, queries: Delayed) -> Delayed:
        scan, merge = dask.delayed(partial(_scanned, reduction)), dask.delayed(reduction.merge)
        states = [scan(shard, queries) for shard in self._shards]
        while len(states) > 1:
            states = [merge(states[some]) for some in gen_batches(len(states), _MERGED_AT_ONCE)]
        return states[0]


def _scaled(rows: Array, mean: Array | None, scale: Array | None) -> Array:
    return rows if mean is None or scale is None else (rows - mean) / scale


def _shard(
    build: Callable[[Partition], Any],
    mean: Array | None,
    scale: Array | None,
    unit: float,
    version: str,
    part: Partition,
) -> LazyHandle[Any]:
    part = replace(part, rows=_scaled(part.rows, mean, scale), weights=part.weights / unit)
    index_bytes = _INDEX_BYTES_A_VALUE * part.rows.size + _INDEX_BYTES_A_ROW * len(part.rows)
    shard = LazyHandle(partial(build, part), part.__sizeof__() + index_bytes, version)
    shard.get()
    return shard


def _scaled_queries(mean: Array | None, scale: Array | None, span: slice, table: Any) -> Array:
    rows = getattr(table, "iloc", table)[span]
    return _scaled(finite_array(rows, np.float64), mean, scale)


def _scanned(reduction: Reduction, shard: LazyHandle[Any], queries: Array) -> Any:
    return reduction.scan(shard.get(), queries)


def _as_array(states: Sequence[RowBlock], output: Output) -> Any:
    finish, tail = dask.delayed(output.of), output.empty.shape[1:]
    arrays = [da.from_delayed(finish(state), (length, *tail), meta=output.empty) for state, length in states]
    return da.concatenate(arrays or [da.from_array(output.empty)])
