"""What surrounds every command: notes, progress, the notice of compiling, and errors as one message."""

import _thread
import logging
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NoReturn

import typer
from typer.core import TyperCommand

from rarekin.cli import terminal
from rarekin.cli.progress import progress_shown
from rarekin.core import notes
from rarekin.core.errors import RarekinError
from rarekin.core.imports import import_for_good

MISTAKE, INTERRUPTED = 2, 130

_COMPILING = "Compiling for this computer. Each part is compiled once, so later runs start quickly."
_COMPILING_EACH_TIME = (
    "Compiling for this computer. No folder can keep the result, so every run will do so again. To avoid "
    "that, set NUMBA_CACHE_DIR to a folder that you can write to."
)

# The Python arguments whose flags have other names.
_FLAGS = {
    "entities": "entity",
    "executor": "scheduler",
    "n": "neighbours",
    "groups": "group",
    "ids": "id",
    "n_jobs": "jobs",
    "pos_label": "positive",
    "random_state": "seed",
}
_SECONDS_TO_RETRY = 0.01


class GuardedCommand(TyperCommand):
    """A command that may simply raise `RarekinError`, give notes, and report through `progress.task`."""

    def invoke(self, ctx: Any) -> Any:
        commands = ctx.find_root().command.commands.values()
        flags = frozenset(flag for command in commands for option in command.params for flag in option.opts)
        try:
            with _interruptible():
                _load_libraries()
                with (
                    notes.sent_to(terminal.note),
                    notes.recorded(),  # Folds and batches repeat their notes.
                    notes.spelled_by(partial(_as_flag, flags)),
                    progress_shown(),
                    _compiling_announced(),
                ):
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


@contextmanager
def executor_at(scheduler: str | None) -> Iterator[Any]:
    """An executor on that Dask cluster, if one is named."""
    if scheduler is None:
        yield None
        return
    try:
        from rarekin.cluster import Executor, client
    except ModuleNotFoundError as error:
        raise RarekinError(str(error)) from error
    # Dask logs a lost connection with tracebacks. The command says it in one message.
    logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
    with client.connected(scheduler) as connected:
        yield Executor(connected)


def _as_flag(flags: frozenset[str], name: str, value: object) -> str:
    """A Python argument as it is typed here. One that has no flag is a parameter of the method."""
    if name == notes.COMMAND:
        return f"`rarekin {value}`"
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    if flag not in flags:
        return f"--set {name}={'...' if value is None else shlex.quote(str(value))}"
    if value is None or value is True:
        return flag
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    values = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag} {shlex.quote(str(each))}" for each in values)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C stops the block, even if it strikes where Python must drop exceptions.

    That is so in finalizers, in the import system's weak references and in callbacks from C. The interrupt is
    then sent again, and any error that the broken callback causes meanwhile is put down to it.
    """
    usual_hook, retries = sys.unraisablehook, []

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            usual_hook(dropped)
            return
        retries.append(threading.Timer(_SECONDS_TO_RETRY, _thread.interrupt_main))
        retries[-1].start()

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
        for retry in retries:
            retry.cancel()
        if retries:
            raise KeyboardInterrupt


def _fail(message: str) -> NoReturn:
    terminal.error(message)
    raise typer.Exit(MISTAKE)


@cache
def _load_libraries() -> None:
    import_for_good("polars", "numba", "sklearn")
    if sys.platform != "win32":
        # polars makes a read of standard input start again after Ctrl-C, and so wait for ever.
        signal.siginterrupt(signal.SIGINT, True)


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
