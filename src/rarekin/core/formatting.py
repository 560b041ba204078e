"""Phrases that messages are made of: lists, shares and hints."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

IDS_IN_A_HINT = 5_000  # Giving `did_you_mean` all of a long table's would hold up the message.


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name or lists a few."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(given.casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return f" Did you mean {by_folded[nearest[0]]!r}?"
    shown = ", ".join(map(repr, list(by_folded.values())[:12]))
    return f" Choose from {shown}{', ...' if len(by_folded) > 12 else '.'}"


def format_first_n(items: Sequence[str], n: int) -> str:
    """`a, b, c` or, with more than `n` items, `a, b and 7 more`."""
    return ", ".join(items[:n]) + (f" and {len(items) - n:,} more" if len(items) > n else "")


def format_all(items: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_share(share: float) -> str:
    """`28%` or `0.62%`: whole per cents, or two digits below ten."""
    return (
        f"{share:.0%}"
        if share >= 0.0995
        else f"{float(f'{100 * share:.2g}'):f}".rstrip("0").rstrip(".") + "%"
    )


def shortened(text: str, width: int = 24) -> str:
    """A user's text, cut to fit a cell or to stand beside an axis."""
    return text if len(text) <= width else text[: width - 1] + "…"


def format_count(number: float, noun: str) -> str:
    """`1 row` or `1,200 rows`."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def format_amount(value: float) -> str:
    """Whole from 100 up, and three digits below."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"
