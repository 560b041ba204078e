"""Shows the progress of long work: bars on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rarekin.cli import terminal
from rarekin.core.progress import Advance, watched_by

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BEFORE_A_BAR = 0.5
SECONDS_BEFORE_A_LINE = 3.0
SECONDS_BETWEEN_LINES = 15.0


@contextmanager
def progress_shown() -> Iterator[None]:
    bars = Bars()
    try:
        with watched_by(bars.watch if sys.stderr.isatty() else Lines().watch):
            yield
    finally:
        bars.stop()  # A task in a generator outlives an error, and its bar would cover the message.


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

    def stop(self) -> None:
        if self._bars is not None:
            self._bars.stop()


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
    """Now and then, a line on the outermost task whose pace is known."""

    def __init__(self) -> None:
        self._tasks: list[_Meter] = []
        self._due = 0.0

    @contextmanager
    def watch(self, description: str, total: float | None) -> Iterator[Advance]:
        if not self._tasks:
            self._due = time.monotonic() + SECONDS_BEFORE_A_LINE
        self._tasks.append(task := _Meter(description, total))

        def advance(amount: float) -> None:
            task.advance(amount, now := time.monotonic())
            if now >= self._due and (line := next(filter(None, map(_Meter.line, self._tasks)), None)):
                self._due = now + SECONDS_BETWEEN_LINES
                terminal.say(line)

        try:
            yield advance
        finally:
            self._tasks.remove(task)


class _Meter:
    def __init__(self, description: str, total: float | None) -> None:
        self._description, self._total = description, total
        self._done = self._now = 0.0
        # The pace is taken from the end of the first step, which may have spent its time compiling.
        self._first: tuple[float, float] | None = None

    def advance(self, amount: float, now: float) -> None:
        self._done, self._now = self._done + amount, now
        self._first = self._first or (now, self._done)

    def line(self) -> str | None:
        then, done_then = self._first or (self._now, self._done)
        if not self._total or not done_then < self._done < self._total or self._now < then + 1:
            return None
        left = (self._now - then) * (self._total - self._done) / (self._done - done_then)
        return f"{self._description}: {self._done / self._total:.0%}, about {_duration(left)} left"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
