"""Runs blocks of work on threads, in a way that Ctrl-C and a progress bar can get between them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

from rarekin import progress
from rarekin.errors import RarekinError

Block = TypeVar("Block")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """None means every usable CPU, capped by OMP_NUM_THREADS; -1 every CPU, -2 all but one."""
    if n_jobs == 0:
        raise RarekinError("n_jobs can't be 0. Give a number of threads, or None for all of them.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    usable = int(cpu_count())
    if n_jobs is not None:
        return max(1, usable + 1 + n_jobs)
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(usable, int(cap)) if cap.isdigit() and int(cap) > 0 else usable


def spans(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def run_blocks(
    work: Callable[[Block], Result], blocks: Sequence[Block], n_jobs: int | None, description: str
) -> list[Result]:
    """The result of `work` on each block, in order. Keep a block under about a fifth of a second."""
    if len(blocks) == 1:
        return [work(blocks[0])]
    threads = min(thread_count(n_jobs), len(blocks))
    pool = ThreadPoolExecutor(threads) if threads > 1 else None
    results = []
    try:
        with progress.task(description, len(blocks)) as advance:
            for result in pool.map(work, blocks) if pool else map(work, blocks):
                results.append(result)
                advance(1)
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
    return results
