"""Words for the person at the terminal. They go to standard error, leaving standard output to results."""

import re
import sys
from collections.abc import Iterable, Sequence

import typer

# Control characters could move the cursor or retitle the window; the others reverse the text after them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """`text` on one line, with whatever a terminal would obey spelled out instead."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def say(text: str = "") -> None:
    _write(printable(text))


def heading(text: str) -> None:
    _write("\n" + _styled(printable(text), bold=True))


def note(text: str) -> None:
    _write(f"{_styled('Note:', 'yellow')} {printable(text)}")


def warning(text: str) -> None:
    _write(f"{_styled('Warning:', 'yellow', bold=True)} {printable(text)}")


def error(text: str) -> None:
    _write(f"{_styled('Error:', 'red')} {printable(text)}")


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), align: str = "") -> None:
    """Indented, aligned columns. `align` has a `<` or `>` for each of the first columns; the rest go left."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, cells in enumerate(lines):
        padded = []
        for cell, width, side in zip(cells, widths, align.ljust(len(cells), "<"), strict=False):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if side == ">" else cell + gap)
        line = "  " + "  ".join(padded).rstrip()
        _write(_styled(line, dim=True) if header and number == 0 else line)


def _styled(
    text: str, colour: str | None = None, *, bold: bool | None = None, dim: bool | None = None
) -> str:
    return typer.style(text, fg=colour, bold=bold, dim=dim) if sys.stderr.isatty() else text


def _write(line: str) -> None:
    # Through sys.stderr as it is now: while bars are shown, rich stands in for it and prints above them.
    print(line, file=sys.stderr, flush=True)
