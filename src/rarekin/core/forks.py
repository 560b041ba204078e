"""Turns the hang of polars in a forked process into an error.

A fork copies no threads. If polars had started its thread pool in the parent, a query in the child waits for
those threads for ever. `import rarekin` imports this module, so that it sees every fork.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from rarekin.core.errors import RarekinError

_pool_was_started = _pool_is_lost = False


def require_polars_threads() -> None:
    """Call this before the first polars query that a public function would run."""
    if _pool_is_lost:
        raise RarekinError(
            "This process was forked from one that had used polars, which would now hang. Start processes "
            "with multiprocessing.get_context('spawn'), or use joblib."
        )


def _before_fork() -> None:
    # polars can't be asked without starting the pool, so this goes by the names of Linux's threads.
    global _pool_was_started
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has ended.
            _pool_was_started |= bool(re.match(rb"polars-\d", name.read_bytes()))


def _in_child() -> None:
    global _pool_is_lost
    _pool_is_lost = _pool_was_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
