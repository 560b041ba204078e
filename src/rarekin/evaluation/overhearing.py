# ALIAS: use rarekin.notes.collected
"""Collects the warnings of one piece of work, even while others run on threads beside it."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rarekin.errors import RarekinWarning

# Python's warning filters belong to the whole process, so the first listener sets them and the last one
# puts them back.
_lock = threading.Lock()
_filters = ExitStack()
_heard_by_thread: dict[int, list[str]] = {}


@contextmanager
def overheard() -> Iterator[list[str]]:
    """The text of each warning that this thread gives within the block. None of them is shown."""
    with _lock:
        if not _heard_by_thread:
            _filters.enter_context(warnings.catch_warnings())
            warnings.simplefilter("always", RarekinWarning)
            warnings.simplefilter("ignore", FutureWarning)
            warnings.showwarning = _keep
        heard = _heard_by_thread[threading.get_ident()] = []
    try:
        yield heard
    finally:
        with _lock:
            del _heard_by_thread[threading.get_ident()]
            if not _heard_by_thread:
                _filters.close()


def _keep(message: Warning | str, *details: object, **more: object) -> None:
    _heard_by_thread.get(threading.get_ident(), []).append(str(message))
