"""Shows the progress of long work: bars on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rarekin.cli import terminal
from rarekin.progress import Advance, Watcher

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BEFORE_A_BAR = 0.5
SECONDS_BEFORE_A_LINE = 3.0
SECONDS_BETWEEN_LINES = 15.0


def meter_for_stderr() -> Watcher:
    return Bars().watch if sys.stderr.isatty() else Lines().watch


class Bars:
    """One bar for each task that has lasted long enough to be worth it. They vanish at the end."""

    def __init__(self) -> None:
        self._bars: Progress | None = None

    @contextmanager
    def watch(self, description: str, total: float | None) -> Iterator[Advance]:
        bars = self._bars = self._bars or _new_bars()
        task = bars.add_task(terminal.printable(description), total=total)
        bars.start()
        try:
            yield lambda amount: bars.advance(task, amount)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()


def _new_bars() -> "Progress":
    from rich.console import Console, RenderableType
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    class LateProgress(Progress):
        def get_renderables(self) -> Iterator[RenderableType]:
            yield self.make_tasks_table(t for t in self.tasks if (t.elapsed or 0) > SECONDS_BEFORE_A_BAR)

    return LateProgress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("left"),
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=120,
    )


class Lines:
    """Reports on the outermost task alone, and only once it has lasted a few seconds."""

    def __init__(self) -> None:
        self._busy = False

    @contextmanager
    def watch(self, description: str, total: float | None) -> Iterator[Advance]:
        if self._busy:
            yield lambda amount: None
            return
        done, due = 0.0, time.monotonic() + SECONDS_BEFORE_A_LINE
        # The pace is taken from the end of the first step, which may have spent its time compiling.
        first: tuple[float, float] | None = None

        def advance(amount: float) -> None:
            nonlocal done, due, first
            done, now = done + amount, time.monotonic()
            then, done_then = first = first or (now, done)
            if total and done_then < done < total and now >= max(due, then + 1):
                due = now + SECONDS_BETWEEN_LINES
                left = _duration((now - then) * (total - done) / (done - done_then))
                terminal.say(f"{description}: {done / total:.0%}, about {left} left")

        self._busy = True
        try:
            yield advance
        finally:
            self._busy = False


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
