"""What rarekin raises and warns when the input, not the program, is at fault."""

from collections.abc import Iterable
from difflib import get_close_matches


class RarekinError(ValueError):
    """A mistake in the data or the options. The message names it and says what to do."""


class RarekinWarning(UserWarning):
    """Something about the data that the user should know, though the work goes on."""


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name or lists a few."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(given.casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return f" Did you mean {by_folded[nearest[0]]!r}?"
    shown = ", ".join(map(repr, list(by_folded.values())[:12]))
    return f" Choose from {shown}{', ...' if len(by_folded) > 12 else '.'}"
