"""Finds columns by name, forgiving letter case and spacing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def folded(name: str) -> str:
    return tidy(unicodedata.normalize("NFKC", name)).casefold()


def normalize_name(name: str) -> str:
    """The same for `claim_amount`, `ClaimAmount` and `Claim amount`."""
    return re.sub(r"[ _.-]", "", folded(name))


def replacements(present: Sequence[str]) -> dict[str, str]:
    """New names for the columns that polars can't address: it takes * and ^a$ for patterns."""
    new: dict[str, str] = {}
    taken = set(present)
    for place, name in enumerate(present):
        if name in ("", "*") or (name[0], name[-1]) == ("^", "$"):
            new[name] = name or f"column_{place + 1}"
            while new[name] in taken:
                new[name] += "_"
            taken.add(new[name])
    return new


def match(wanted: Iterable[str], present: Sequence[str], table: str) -> dict[str, str]:
    """For each wanted name that the table has, its spelling there. Closer spellings claim first."""
    found: dict[str, str] = {}
    left = list(wanted)
    for key in (str, folded, normalize_name):
        taken = set(found.values())
        free = defaultdict(list)
        for name in present:
            if name not in taken:
                free[key(name)].append(name)
        for name in left:
            rivals = free.pop(key(name), [])
            if len(rivals) > 1:
                raise RarekinError(
                    f"In {table}, both {rivals[0]!r} and {rivals[1]!r} could be the column {name!r}. "
                    "Spell it exactly, or rename one of them."
                )
            if rivals:
                found[name] = rivals[0]
        left = [name for name in left if name not in found]
        if not left:
            break
    return found


def find(name: str, present: Sequence[str], table: str) -> str:
    found = match([name], present, table)
    if not found:
        raise RarekinError(f"{table} has no column {name!r}." + did_you_mean(name, present))
    return found[name]
