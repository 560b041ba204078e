"""The verdicts that a model's cases can get, in the words that `update --labels` reads."""

import math
from typing import NamedTuple

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_first_n
from rarekin.tables.parsing.strings import category_key
from rarekin.workflow.model import Model
from rarekin.workflow.wording import were

YES, NO, UNSURE = "yes", "no", "unsure"


class Button(NamedTuple):
    verdict: str
    label: str  # The class that it stands for, if that has another name.
    key: str  # On the keyboard.


class Choices:
    """Yes or no for two classes, a label for more, and a number for amounts; or unsure."""

    def __init__(self, model: Model) -> None:
        task, labels = model.task, list(map(str, model.labels))
        self.rare = labels[task.rarest] if labels else None
        self.sought = None if self.rare is None else _told(model, self.rare)
        self._labels = {label: label for label in labels}
        if task.positive is not None:
            self._labels = {YES: labels[task.rarest], NO: labels[1 - task.rarest]}
            # A class that is called yes is meant by that word, even where it is the common one.
            if category_key(self._labels[NO]) == YES or category_key(self._labels[YES]) == NO:
                self._labels = {YES: self._labels[NO], NO: self._labels[YES]}
        keys = "yn" if task.positive is not None else "123456789"
        self.buttons = [
            Button(
                verdict,
                _told(model, label) * (category_key(label) != category_key(verdict)),
                keys[at : at + 1],
            )
            for at, (verdict, label) in enumerate(self._labels.items())
        ]
        self._verdicts = {UNSURE: UNSURE} | ({} if self.rare is None else {YES: self.rare})
        for verdict, label in self._labels.items():
            self._verdicts |= {category_key(label): verdict, category_key(verdict): verdict}

    def parse(self, given: str) -> str:
        """The verdict as it is stored."""
        if given in self._labels:
            return given
        if (found := self._verdicts.get(category_key(given))) is not None:
            return found
        if self.rare is not None:
            allowed = format_first_n([*self._labels, UNSURE], 12)
            raise RarekinError(f"The verdict {given!r:.60} is none of {allowed}.")
        amount = pl.Series([given.strip()]).cast(pl.Float64, strict=False)[0]
        if amount is None or not math.isfinite(amount):
            raise RarekinError(
                f"This model predicts amounts, so a verdict is a number such as 1250.5, or {UNSURE}; got "
                f"{given!r:.60}."
            )
        return f"{amount:.15g}"

    def outcome(self, verdict: str | None) -> float | None:
        """1 for the rare class and 0 for another, or the amount. None if it isn't known."""
        if verdict in (None, UNSURE):
            return None
        return (
            float(str(verdict)) if self.rare is None else float(self._labels.get(str(verdict)) == self.rare)
        )


def _told(model: Model, label: str) -> str:
    """`fraud` or, for a label that says nothing by itself, `fraud = 1`."""
    return were(next(iter(model.targets), "class"), label, is_one=True).partition(" ")[2]
