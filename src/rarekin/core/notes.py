"""Tells the user something about the data without stopping the work, and without knowing who listens.

With no sink installed, a note is a `RarekinWarning`. The command line, and work that runs in another process,
install a sink. Messages name options through `option`, so that each interface can spell them its own way.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rarekin.core.errors import RarekinWarning

T = TypeVar("T")

Sink = Callable[[str], None]
# From a Python argument's name and a value for it, or None, to what the user would type.
Spelling = Callable[[str, object], str]


COMMAND = "command"  # As a name to spell, it stands for the verb that is given as its value.


def _as_argument(name: str, value: object) -> str:
    if name == COMMAND:
        return f"`{'rarekin' if value in ('fit', 'compare') else 'Model'}.{value}`"
    return name if value is None else f"{name}={value!r}"


_sink: ContextVar[Sink | None] = ContextVar("rarekin_notes", default=None)
_spelling: ContextVar[Spelling] = ContextVar("rarekin_spelling", default=_as_argument)


def note(message: str) -> None:
    """Send a message to the current sink, or else warn at the first caller outside rarekin."""
    if (sink := _sink.get()) is not None:
        sink(message)
        return
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("rarekin", "contextlib"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RarekinWarning, stacklevel=level)


def option(name: str, value: object = None) -> str:
    """An option, by its Python name, as this user gives it: `dates='dmy'`, or `--dates dmy`."""
    return _spelling.get()(name, value)


def command(verb: str) -> str:
    """A verb as this user calls it: `Model.drift`, or `rarekin drift`."""
    return _spelling.get()(COMMAND, verb)


def spelling() -> Spelling:
    """The current spelling of options, to hand to `spelled_by` in another thread or process."""
    return _spelling.get()


@contextmanager
def sent_to(sink: Sink | None) -> Iterator[None]:
    """Hand every note given in this block, on this thread, to `sink`. None restores warnings."""
    with _set(_sink, sink):
        yield


@contextmanager
def collected() -> Iterator[list[str]]:
    """Keep the notes given in this block, on this thread, in a list. None of them is shown."""
    messages: list[str] = []
    with sent_to(messages.append):
        yield messages


@contextmanager
def recorded(messages: list[str] | None = None) -> Iterator[list[str]]:
    """Keep the notes given in this block in a list, and also pass on each that is new to it."""
    kept, outer = [] if messages is None else messages, _sink.get()

    def record(message: str) -> None:
        if message not in kept:
            kept.append(message)
            with sent_to(outer):
                note(message)

    with sent_to(record):
        yield kept


@contextmanager
def spelled_by(spelling: Spelling) -> Iterator[None]:
    """Spell the options that messages name, in this block and on this thread, by `spelling`."""
    with _set(_spelling, spelling):
        yield


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
