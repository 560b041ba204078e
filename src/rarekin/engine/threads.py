"""Runs blocks of work on threads, with Ctrl-C and progress handled between blocks."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from threading import Thread
from typing import TypeVar

import numpy as np
from joblib import cpu_count

from rarekin.core import progress
from rarekin.core.errors import RarekinError

Block = TypeVar("Block")
Result = TypeVar("Result")

_MAX_BLOCK = 512
# In values scanned where boxes skip nothing: about a millisecond, and about a tenth of a second.
_SMALL_BLOCK_VALUES = 1 << 25
_LARGE_BLOCK_VALUES = 1 << 32


@cache
def _usable_cpus(process: int) -> int:
    """Asking takes longer than a small search, so each process asks once."""
    return int(cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """None means every usable CPU, capped by OMP_NUM_THREADS; -1 every CPU, -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise RarekinError(f"n_jobs can't be {n_jobs!r}. Give a number of threads, or None for all of them.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    usable = _usable_cpus(os.getpid())
    if n_jobs is not None:
        return max(1, usable + 1 + n_jobs)
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(usable, int(cap)) if cap.isdigit() and int(cap) > 0 else usable


def gen_batches(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def block_size(n_queries: int, values_per_query: int, max_size: int = _MAX_BLOCK, n_blocks: int = 16) -> int:
    """How many queries go in a block: enough to share panels, few enough to end soon and to spread evenly."""
    min_size = _SMALL_BLOCK_VALUES // values_per_query
    size = min(max(-(-n_queries // n_blocks), min_size), max(_LARGE_BLOCK_VALUES // values_per_query, 4))
    return max(1, min(-(-size // 4) * 4, max_size, _MAX_BLOCK))


def run_blocks(
    work: Callable[[Block], Result], blocks: Sequence[Block], n_jobs: int | None, description: str
) -> list[Result]:
    """The result of `work` on each block, in order. Keep a block under about a fifth of a second."""
    if len(blocks) == 1:
        return [work(blocks[0])]
    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    pending = deque(enumerate(blocks))

    def take_blocks() -> Iterator[None]:
        while not failures:
            try:
                index, block = pending.popleft()
            except IndexError:
                return
            results[index] = work(block)
            yield

    def run_worker() -> None:
        try:
            deque(take_blocks(), maxlen=0)
        except BaseException as failure:
            failures.append(failure)

    # This thread works too: waking it for each result would cost more than a small block does.
    threads, reported = [], 0
    try:
        for _ in range(min(thread_count(n_jobs), len(blocks)) - 1):
            (thread := Thread(target=run_worker)).start()
            threads.append(thread)
        with progress.task(description, len(blocks)) as advance:
            for _ in take_blocks():
                advance((done := len(results)) - reported)
                reported = done
            advance(len(blocks) - reported)
    finally:
        pending.clear()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(blocks))]
