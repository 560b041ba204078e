"""Words for the person at the terminal. They go to standard error, leaving standard output to results."""

import os
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import typer

# Control characters could move the cursor or retitle the window; the others reverse the text after them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MIN_ROOM = 24


def printable(text: object) -> str:
    """`text` on one line, with whatever a terminal would obey spelled out instead."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(text: str = "") -> None:
    """Leading spaces indent every line."""
    words = printable(text)
    _write(words[: len(words) - len(words.lstrip(" "))], words.lstrip(" "))


def heading(text: str) -> None:
    _write("\n", printable(text), bold=True)


def note(text: str) -> None:
    _write(_styled("Note: ", fg="yellow"), printable(text))


def warning(text: str) -> None:
    _write(_styled("Warning: ", fg="yellow", bold=True), printable(text))


def error(text: str) -> None:
    _write(_styled("Error: ", fg="red"), printable(text))


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), align: str = "") -> None:
    """Indented, aligned columns. `align` has a `<` or `>` for each of the first columns; the rest go left."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, cells in enumerate(lines):
        padded = []
        for cell, width, side in zip(cells, widths, align.ljust(len(cells), "<"), strict=False):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if side == ">" else cell + padding)
        _write("  ".join(["", *padded[:-1], ""]), padded[-1], dim=bool(header and number == 0) or None)


def _styled(text: str, **style: Any) -> str:
    return typer.style(text, **style) if sys.stderr.isatty() and any(style.values()) else text


def _write(start: str, words: str, **style: Any) -> None:
    """On a terminal, the words wrap in the room that `start` leaves."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        indent = Text.from_ansi(start.lstrip("\n")).cell_len
        if (room := Console(stderr=True).width - indent - 1) >= _MIN_ROOM:
            lines = textwrap.wrap(words, room, break_long_words=False, break_on_hyphens=False)
            words = ("\n" + " " * indent).join(lines)
    # Through sys.stderr as it is now: while bars are shown, rich stands in for it and prints above them.
    try:
        print(_styled((start + words).rstrip(" "), **style), file=sys.stderr, flush=True)
    except OSError:  # Nobody reads on, as after `2>&1 | head`. The work and its files still matter.
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send whatever is still written to this stream nowhere."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
