"""Finds the rows that `update` is to forget, and takes their names out of the text of the others."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rarekin.core.arrays import Booleans
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import IDS_IN_A_HINT, did_you_mean, format_first_n
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.keys import id_keys
from rarekin.tables.parsing.strings import as_text
from rarekin.tables.roles import Roles

_SHORTEST_NAME = 4  # Characters. A shorter value stands in other text by coincidence.
_FEW_CATEGORIES = 20


def rows_to_forget(
    frame: pl.DataFrame, roles: Roles, wanted: Sequence[str], is_whole: bool
) -> list[tuple[str, Booleans]]:
    """For each id or COLUMN=VALUE: the value, and its rows in all their spellings."""
    return [rows_named(frame, roles, typed, wanted, is_whole)[:2] for typed in wanted]


def without_mentions(frame: pl.DataFrame, roles: Roles, value: str) -> pl.DataFrame:
    """With the value taken out of other rows' text. Ids and categories that equal it mean something else."""
    word = rf"(?i)(^|[^\w]){pl.escape_regex(value.strip())}($|[^\w])"
    found = [column.name for column in frame.select(pl.col(pl.String).str.contains(word).any()) if column[0]]
    if len(value.strip()) < _SHORTEST_NAME:
        return frame

    def is_free(name: str) -> bool:
        is_category = frame[name].n_unique() <= _FEW_CATEGORIES and id_keys(pl.Series([value]))[0] in id_keys(
            frame[name]
        )
        return name not in (*roles.ids, *roles.targets) and not is_category

    free = list(filter(is_free, found))
    if free:
        note(
            f"{value!r} also stood in other rows, in {format_first_n(list(map(repr, free)), 5)}, and was "
            "taken out there."
        )
    if kept := [repr(name) for name in found if name not in free]:
        note(
            f"{value!r} is also an id or a category of other rows, in {format_first_n(kept, 5)}. Those are "
            "kept."
        )
    # Twice, since two mentions in a row share the character between them.
    return frame.with_columns(
        frame[name]
        .str.replace_all(word, "$1$2")
        .str.replace_all(word, "$1$2")
        .str.strip_chars()
        .replace("", None)
        for name in free
    )


def rows_named(
    frame: pl.DataFrame, roles: Roles, typed: str, wanted: Sequence[str], is_whole: bool
) -> tuple[str, Booleans, list[str]]:
    """As `rows_to_forget` for one of the `wanted`, with the columns that it may mean."""
    columns, value, is_exact = roles.ids, typed, False
    name, equals, rest = typed.partition("=")
    if equals and not any(_rows_with(frame[each], typed).any() for each in columns):
        if named := list(names.match([name], frame.columns, "the model").values()):
            columns, value, is_exact = named, rest.removeprefix("="), rest.startswith("=")
        elif rest.strip("="):
            raise RarekinError(
                f"The model keeps no column {name!r}, so it can't find those rows, and nothing was changed."
                + did_you_mean(name, frame.columns)
            )
    if not columns:
        raise RarekinError(
            f"The model was fitted without {option('id')}, so name the rows by one of its columns, as in "
            f"{option('forget', f'{frame.columns[0]}=VALUE')}."
        )
    found = {name: rows for name in columns if (rows := _rows_with(frame[name], value, is_exact)).any()}
    if len(found) > 1:
        choices = " or ".join(option("forget", f"{name}={value}") for name in found)
        raise RarekinError(f"{value!r} stands in several columns, and nothing was changed. Give {choices}.")
    for name, rows in found.items():
        if name == roles.id and name not in (roles.group, *roles.entities):
            _refuse_rivals(frame[name], rows, wanted)
        return value, rows, [name]
    where = " or ".join(map(repr, columns))
    if is_whole:
        known = as_text(frame[columns[0]]).drop_nulls().head(IDS_IN_A_HINT)
        hint = did_you_mean(value, known) if len(known) else ""
        raise RarekinError(f"No row of the model has {value!r} in {where}, so nothing was changed.{hint}")
    note(
        f"No row that the model keeps has {value!r} in {where}. If the whole table had one, it is forgotten "
        "too, since the new model learns from the kept rows alone."
    )
    return value, np.zeros(len(frame), dtype=bool), columns


def _refuse_rivals(ids: pl.Series, rows: Booleans, wanted: Sequence[str]) -> None:
    """Where each row has an id of its own, two that differ by case alone may be two people's."""
    spellings = ids.filter(rows).unique(maintain_order=True).to_list()
    is_named = [any(typed == each or typed.endswith(f"={each}") for typed in wanted) for each in spellings]
    if spellings[1:] and not all(is_named) and ids.n_unique() > 0.45 * len(ids):
        raise RarekinError(
            f"{ids.name!r} holds {' and '.join(map(repr, spellings[:5]))}, which may be different rows, and "
            f"nothing was changed. Give {option('forget', spellings[:5])} for all, or "
            f"{option('forget', f'{ids.name}=={spellings[0]}')} for one."
        )


def _rows_with(column: pl.Series, value: str, is_exact: bool = False) -> Booleans:
    found = (
        as_text(column) == value
        if is_exact
        else id_keys(column).eq_missing(id_keys(pl.Series([value]))) & bool(value.strip())
    )
    return found.fill_null(False).to_numpy()
