"""Lets long work report how far it is, without knowing who is watching."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Watcher = Callable[[str, float | None], AbstractContextManager[Advance]]

_watcher: ContextVar[Watcher | None] = ContextVar("rarekin_progress", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    """Hand every task begun in this block, on this thread, to `watcher`; None silences them."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def task(description: str, total: float | None) -> AbstractContextManager[Advance]:
    """Begin a piece of work. Call what the context yields with each amount that gets done."""
    watcher = _watcher.get()
    return nullcontext(lambda amount: None) if watcher is None else watcher(description, total)
