"""What surrounds every command: notes, progress, the notice of compiling, and errors as one message."""

import gc
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

import typer
from typer.core import TyperCommand

from rarekin.cli import terminal
from rarekin.cli.meters import progress_shown
from rarekin.errors import RarekinError, RarekinWarning

MISTAKE, INTERRUPTED = 2, 130

_COMPILING = "Compiling for this computer. Each part is compiled once, so later runs start quickly."
_COMPILING_EACH_TIME = (
    "Compiling for this computer. No folder can keep the result, so every run will do so again. To avoid "
    "that, set NUMBA_CACHE_DIR to a folder that you can write to."
)

_notes: dict[str, None] = {}


class GuardedCommand(TyperCommand):
    """A command that may simply raise `RarekinError`, warn, and report through `progress.task`."""

    def invoke(self, ctx: Any) -> Any:
        try:
            _load_libraries()
            with _warnings_as_notes(), progress_shown(), _compiling_announced():
                return super().invoke(ctx)
        except RarekinError as error:
            _fail(str(error))
        except BrokenPipeError:
            raise  # The reader, such as `head`, has had enough. Typer leaves quietly.
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        except MemoryError:
            _fail("There is not enough memory for this. Use fewer rows or columns, or a larger machine.")
        except KeyboardInterrupt:
            terminal.say("Stopped. No file was left half-written.")
            raise typer.Exit(INTERRUPTED) from None


def notes_so_far() -> list[str]:
    """What the running command has noted, so that its page can say the same."""
    return list(_notes)


def _fail(message: str) -> NoReturn:
    terminal.error(message)
    raise typer.Exit(MISTAKE)


@cache
def _load_libraries() -> None:
    # What they build lasts as long as the process, and sweeping it for garbage takes a fifth of a short run.
    gc.disable()
    try:
        for library in ("polars", "numba", "sklearn"):
            import_module(library)
    finally:
        gc.freeze()
        gc.enable()
    if sys.platform != "win32":
        # polars makes a read of standard input start again after Ctrl-C, and so wait for ever.
        signal.siginterrupt(signal.SIGINT, True)


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    """Folds and batches repeat their warnings, so each is shown once."""
    _notes.clear()

    def show(message: Warning | str, *details: object, **more: object) -> None:
        if str(message) not in _notes:
            _notes[str(message)] = None
            terminal.note(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", RarekinWarning)
        warnings.simplefilter("ignore", FutureWarning)
        warnings.showwarning = show
        yield


@contextmanager
def _compiling_announced() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        announced = False

        def on_start(self, begun: Any) -> None:
            if not self.announced:
                self.announced = True
                terminal.say(
                    _COMPILING if begun.data["dispatcher"].stats.cache_path else _COMPILING_EACH_TIME
                )

        def on_end(self, _: object) -> None:
            pass

    # Numba sends this event only when its cache has no code to offer.
    with event.install_listener("numba:compile", Announcer()):
        yield
