"""What every verb's result offers, and the stream behind those that may not fit in memory."""

import html
import json
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Generic, TypeVar, cast

import polars as pl

from rarekin.core import notes
from rarekin.core.files import PUBLIC, Access
from rarekin.tables.write import RESULTS, Sheet, has_sheets, table_writer, with_plain_cells

Item = TypeVar("Item")
Summary = TypeVar("Summary")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """What a verb of `Model` found.

    Attributes
    ----------
    notes : list of str
        What was noted about the data on the way. Each was also given as a `RarekinWarning`.
    source : str
        The name of the table.
    """

    notes: list[str] = field(default_factory=list)
    source: str = ""
    access: Access = PUBLIC

    @abstractmethod
    def table(self) -> pl.DataFrame:
        """Give the table that the command writes.

        Returns
        -------
        polars.DataFrame
        """

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
            `rows`, with a dict for each row of `table()`, and `notes`.
        """
        return {"rows": json.loads(with_plain_cells(self.table()).write_json()), "notes": list(self.notes)}

    def write(self, path: str | os.PathLike[str], keep_formulas: bool = False) -> None:
        """Write the table as the command's `-o` does.

        Parameters
        ----------
        path : str or path-like
            A .csv, .tsv, .csv.gz, .parquet or .xlsx file.
        keep_formulas : bool, default=False
            In CSV, leave text that a spreadsheet would run as a formula.
        """
        with table_writer(path, keep_formulas, self.access) as write:
            for frame, sheet in self._sheets(has_sheets(path)):
                write(frame, sheet)

    def _sheets(self, is_workbook: bool) -> Iterator[tuple[pl.DataFrame, Sheet]]:
        yield self.table(), RESULTS

    def __repr__(self) -> str:
        return "\n".join([type(self).__name__, repr(self.table()), *(f"Note: {each}" for each in self.notes)])

    def _repr_html_(self) -> str:
        table, items = self.table()._repr_html_(), (f"<li>{html.escape(each)}</li>" for each in self.notes)
        return f"<strong>{type(self).__name__}</strong>{table}<ul>{''.join(items)}</ul>"


class Stream(Generic[Item, Summary]):
    """The items of a generator, and what it returns. Its notes are added to `messages`.

    The first two items are made at once, so a short table is done, and a mistake is raised, in the verb's own
    call. Of a longer one, only `kept` holds them all, and otherwise each iteration reads the table again.
    """

    def __init__(self, make: Callable[[], Generator[Item, None, Summary]], messages: list[str]) -> None:
        self._make, self._messages = make, messages
        self._summary: list[Summary] = []
        rest = self._run()
        first = list(islice(rest, 2))
        self._kept = first if self._summary else None
        self._started: Iterator[Item] | None = chain(first, rest)

    def __iter__(self) -> Iterator[Item]:
        if self._kept is not None:
            return iter(self._kept)
        started, self._started = self._started, None
        return started or self._run()

    def kept(self) -> list[Item]:
        if self._kept is None:
            self._kept = list(self)
        return self._kept

    @property
    def summary(self) -> Summary:
        if not self._summary:
            deque(self, maxlen=0)
        return self._summary[-1]

    def _run(self) -> Iterator[Item]:
        items = self._make()
        while True:
            try:
                with notes.recorded(self._messages):
                    item = next(items)
            except StopIteration as end:
                self._summary = [cast(Summary, end.value)]
                return
            yield item
