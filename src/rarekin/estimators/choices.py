"""What `fit` decides by itself, so that its estimate holds on later rows. Each decision is a `Choice`.

By `code`, its `columns` and its `values` are:

- "time": the date of record. The `periods` that were scored forwards, the `share` of the rows in them, and
  their `start` in days since 1970.
- "fading": a code. The `half_life` of its rate, in the unit of the time, which is days for dates.
- "known_groups" and "new_groups": the repeated id, or no column for a chunk's `candidate_groups`. `known` and
  `new` are the average precision on rows of groups that the model has and hasn't seen, or NaN if too few were
  scored; the code says which the estimate is mostly about. Also `n_groups` and, with a time, the
  `known_share` of the later rows.
- "leak": a column that was left out. The share of the rare class that has it `filled`, and of the `others`.
- "serial": a column that was left out. No values.
- "copies": no column. The `rows` of the oversampled classes, and how many of them are `distinct`.

The functions here find the candidates, for a target of any kind. An estimator then validates accordingly.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.state import SavedState
from rarekin.estimators.protocols import Choice
from rarekin.tables.frames import ConformedTable
from rarekin.tables.inputs import CodedStrings
from rarekin.tables.parsing.infer import century_of

CODES = ("time", "fading", "known_groups", "new_groups", "leak", "serial", "copies")
# The treatments of the columns that a choice leaves out.
LEFT_OUT = {
    "leak": "left out: whether it is filled in gives the answer away",
    "serial": "left out: a serial number",
}

# With fewer rows, or rare rows, a pattern may be an accident.
_MIN_ROWS, _MIN_RARE = 100, 10
_NEARLY_ALL = 0.95
_ID_NAME = re.compile(r"(?i:(\b|_)(id|no|nr|key|ref|reference)\W*$)|[a-z]I[dD]$")
_PLANNED_DATE = re.compile(r"expir|maturity|deadline|(\b|_)(due|until|end)(\b|_|date)", re.IGNORECASE)
_RECORD_DATE = re.compile(
    r"(?i)^(date|time|date.?time|timestamp|when|day|datum|fecha|data)$"
    r"|event|occur|report|record|observ|incident|accident|claim|loss|transact"
)
_MIN_DATES, _LONGEST_RECORD = 8, 25 * 365.25
# Groups number at least this many, by the inverse of the sum of their squared shares. Unless they are very
# many, they are also of about even size, which the values of a category are not.
_MIN_GROUPS, _MANY_GROUPS, _EVENNESS = 15, 200, 0.2
# The least z-score of the correlation within groups, and the largest part that one group may have in it.
_GROUP_Z, _LARGEST_PART = 6.0, 0.3


def kept_columns(keep: Any, names: list[str]) -> frozenset[int]:
    """The positions of the columns that the parameter `keep` names."""
    wanted = [keep] if isinstance(keep, str) else () if keep is None else keep
    if not isinstance(wanted, Collection):
        raise RarekinError(f"keep must be a list of column names; got {keep!r}.")
    for name in map(str, wanted):
        if name not in names:
            raise RarekinError(f"keep names {name!r}, which is no column of X.{did_you_mean(name, names)}")
    return frozenset(names.index(str(name)) for name in wanted)


def blanked(table: ConformedTable, columns: Collection[int]) -> ConformedTable:
    """The table with every value of these columns missing."""
    if not columns:
        return table
    is_blank, nothing = np.isin(table.reader.number_columns, list(columns)), np.full(table.n_rows, np.nan)
    no_strings = CodedStrings([None], np.zeros(table.n_rows, np.int64))
    return replace(
        table,
        numbers=np.where(is_blank, np.nan, table.numbers) if is_blank.any() else table.numbers,
        days={column: nothing if column in columns else days for column, days in table.days.items()},
        _strings=table._strings | dict.fromkeys(columns, no_strings),
    )


def serial_columns(table: ConformedTable, n_rows: int) -> list[int]:
    """Columns that number the rows. `table` holds distinct rows, drawn from `n_rows`. One column stays."""
    reader, found, head = table.reader, [], table.numbers[:64]
    is_whole = ((head == np.floor(head)) | np.isnan(head)).all(axis=0)
    for at in np.flatnonzero(is_whole).tolist():
        column = reader.number_columns[at]
        if _is_serial(table.numbers[:, at], n_rows, is_named=bool(_ID_NAME.search(reader.names[column]))):
            found.append(column)
    for column in _text_columns(table) if table.n_rows >= _MIN_ROWS else ():
        values = table.strings(column).values
        if len(values) > _NEARLY_ALL * table.n_rows:
            # As "Claim 17" and "Claim 18" are. Ids without a space are never learned from anyway.
            stems = {re.sub(r"\d+", "", value, count=1) for value in values if value}
            found += [column] * (len(stems) == 1 and " " in min(stems))
    return sorted(found) if len(found) < len(reader.kinds) else []


def _is_serial(values: Floats, n_rows: int, *, is_named: bool) -> bool:
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(distinct) < max(_NEARLY_ALL * len(values), 20 if is_named else _MIN_ROWS) or (distinct % 1).any():
        return False
    if is_named or np.median(np.diff(distinct)) == 1:
        return True
    is_even = np.corrcoef(distinct / np.abs(distinct).max(), np.arange(len(distinct)))[0, 1] > 0.98
    return bool(is_even and (0.9 * n_rows < np.ptp(distinct) < 2 * n_rows or _is_sorted(known)))


def leak_columns(table: ConformedTable, is_rare: Booleans, weights: Floats) -> dict[int, dict[str, float]]:
    """Columns that are filled in for the rare rows alone, or for all but them, with the `Choice`'s values.

    How well a column's values separate the classes plays no part, as many honest columns do that.
    """
    found: dict[int, dict[str, float]] = {}
    if min(is_rare.sum(), (~is_rare).sum()) < _MIN_RARE:
        return found
    rare, common = weights * is_rare, weights * ~is_rare
    for column, is_filled in _partly_filled(table):
        hits, misses = float(rare @ is_filled), float(common @ is_filled)
        filled, others = hits / rare.sum(), misses / common.sum()
        is_pure = hits >= 9 * misses and filled >= max(0.25, 20 * others)
        marks_rare = (is_pure or filled >= max(0.8, 200 * others)) and is_filled[is_rare].sum() >= _MIN_RARE
        if marks_rare or (filled <= 0.02 and others >= _NEARLY_ALL):
            found[column] = {"filled": float(filled), "others": float(others)}
    return found


def _partly_filled(table: ConformedTable) -> Iterator[tuple[int, Booleans]]:
    gaps = np.isnan(table.numbers)
    for at in np.flatnonzero(gaps.any(axis=0)).tolist():
        yield table.reader.number_columns[at], ~gaps[:, at]
    for column, days in table.days.items():
        yield column, ~np.isnan(days)
    for column in _text_columns(table):
        values, codes = table.strings(column)
        is_filled = np.array([bool(value and value.strip()) for value in values])
        if not is_filled.all():
            yield column, is_filled[codes]


def date_of_record(table: ConformedTable) -> int | None:
    """The column that says when each row was recorded: of the dates that nearly all rows have, the latest.

    A date of birth or expiry is none, by its name. Nor is one that spans decades, as those of birth or hiring
    do, unless its name is that of an event or the rows are sorted by it.
    """
    medians = {}
    for column, days in table.days.items():
        name, known = table.reader.names[column], days[~np.isnan(days)]
        if century_of(name) or _PLANNED_DATE.search(name) or len(known) < max(0.9 * len(days), _MIN_ROWS):
            continue
        first, median, last = np.quantile(known, [0.01, 0.5, 0.99])
        is_likely = last - first < _LONGEST_RECORD or _RECORD_DATE.search(name) or _is_sorted(known)
        if is_likely and len(np.unique(known)) >= _MIN_DATES:
            medians[column] = median
    return max(medians, key=medians.__getitem__, default=None)


def times_of(table: ConformedTable, column: int) -> Floats:
    """A date column as times. A row that has none counts as the earliest."""
    days = table.days[column]
    return np.where(np.isnan(days), np.nextafter(np.nanmin(days), -np.inf), days)


class RepeatedId(NamedTuple):
    """`groups` is -1 where the id is missing. `correlation` is of a row's target with its group's others."""

    column: int | None
    groups: Integers
    correlation: float

    @property
    def n_groups(self) -> float:
        return float(len(np.unique(self.groups[self.groups >= 0])))

    @property
    def whole(self) -> Integers:
        """The groups, with one of its own for each row that has no id."""
        is_missing = self.groups < 0
        return np.where(is_missing, self.groups.max() + is_missing.cumsum(), self.groups)


def repeated_id(
    table: ConformedTable, target: Floats, rows: Integers, candidate_groups: Integers | None = None
) -> RepeatedId | None:
    """The column of many, evenly repeated values within which the targets of these `rows` are most alike.

    Whether holding its groups out whole lowers the score is for the caller to test.
    """
    if len(rows) < _MIN_ROWS or not np.ptp(target[rows]):
        return None
    residuals = (target[rows] - target[rows].mean()) / target[rows].std()
    candidates: dict[int | None, Integers] = {} if candidate_groups is None else {None: candidate_groups}
    candidates |= _repeating_columns(table, rows)
    best, highest = None, _GROUP_Z / np.sqrt(len(rows))
    for column, groups in candidates.items():
        is_number = column is not None and table.reader.kinds[column] != "text"
        is_amount = is_number and not _ID_NAME.search(table.reader.names[column or 0])
        correlation = _correlation_within(groups[rows], residuals, is_amount=is_amount)
        # Between equals, an id is a likelier cause than a number that is constant for each id.
        if (rank := correlation * (0.9 if is_amount else 1)) > highest:
            best, highest = RepeatedId(column, groups, correlation), rank
    return best


def _repeating_columns(table: ConformedTable, rows: Integers) -> dict[int | None, Integers]:
    """Each row's rank among a column's values, for the columns with neither few values nor mostly unique."""
    found: dict[int | None, Integers] = {}
    most = 0.8 * len(rows)
    for column in _text_columns(table):
        values, codes = table.strings(column)
        if len(values) >= _MIN_GROUPS and np.count_nonzero(np.bincount(codes[rows])) <= most:
            ranks = {value: rank for rank, value in enumerate(sorted(set(filter(None, values))))}
            found[column] = np.array([ranks.get(value or "", -1) for value in values])[codes]
    ordered = np.sort(np.ascontiguousarray(table.numbers[rows].T), axis=1)
    sizes = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    # One value that fills a quarter of the rows leaves too few groups.
    quarter = len(rows) // 4
    is_spread = ~(ordered[:, quarter:] == ordered[:, :-quarter]).any(axis=1)
    for at in np.flatnonzero(is_spread & (sizes >= _MIN_GROUPS) & (sizes <= most)).tolist():
        numbers = table.numbers[:, at]
        places = np.unique(numbers, return_inverse=True)[1]
        found[table.reader.number_columns[at]] = np.where(np.isnan(numbers), -1, places)
    return found


def _correlation_within(groups: Integers, residuals: Floats, *, is_amount: bool) -> float:
    """Of each row's standardised target with the mean of its group's others. 0 if these are no groups."""
    n_rows, groups, residuals = len(groups), groups[groups >= 0], residuals[groups >= 0]
    sizes, sums = np.bincount(groups), np.bincount(groups, residuals)
    n_effective = len(groups) ** 2 / max(int(sizes @ sizes), 1)
    if n_effective < np.clip(_EVENNESS * np.count_nonzero(sizes), _MIN_GROUPS, _MANY_GROUPS):
        return 0.0

    def correlation(means: Floats) -> float:
        return float(means @ residuals / (np.sqrt(n_rows * (means @ means)) + 1e-9))

    others = (sums[groups] - residuals) / sizes[groups]
    parts, found = np.bincount(groups, others * residuals), correlation(others)
    if is_amount:
        # The values beside an amount tell about as much as it does, and those beside a code don't.
        near_sums, near_sizes = (np.convolve(own, [1, 1, 0, 1, 1])[2:-2] for own in (sums, sizes))
        if correlation((near_sums / (near_sizes + 1))[groups]) > 0.5 * found:
            return 0.0
    return found if parts.max() <= _LARGEST_PART * parts.sum() else 0.0


def collapses(known: float, new: float, chance: float) -> bool:
    """Whether a score from 0 to 1 falls so far on new groups that the estimate must be theirs."""
    return bool(known - new >= np.clip(0.4 * (known - chance), 0.05, 0.15))


def oversampled(patterns: Array, codes: Integers, factors: Floats) -> tuple[Floats, dict[str, float]] | None:
    """For each row, how often oversampling has repeated it; and the `Choice`'s values. None if it hasn't.

    A class is oversampled if many of its rows repeat, and those of the most varied class hardly do. Equal
    rows have equal `patterns`, and `factors` undo a sampling.
    """
    if not (np.diff(np.sort(patterns)) == 0).any():
        return None
    counts, shares, n_distinct = np.ones(len(codes)), {}, {}
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        own = codes == code
        _, index, sizes = np.unique(patterns[own], return_inverse=True, return_counts=True)
        totals = np.bincount(index, factors[own])
        counts[own], n_distinct[code] = totals[index], len(sizes)
        # A sampling hides most of a row's twins, so each that is seen stands for several.
        twins = np.average(totals[index] - factors[own], weights=factors[own] / counts[own])
        shares[code] = min(float(twins), 1.0)
        if (sizes > 1).sum() < max(_MIN_RARE, len(sizes) / 4):
            counts[own] = 1
    usual = shares[max(n_distinct, key=n_distinct.__getitem__)]
    copied = [
        code for code, share in shares.items() if share > 5 * usual and (counts[codes == code] > 1).any()
    ]
    if not copied:
        return None
    is_copied = np.isin(codes, copied)
    values = {"rows": float(factors[is_copied].sum()), "distinct": float(sum(n_distinct[c] for c in copied))}
    return np.where(is_copied, counts, 1), values


def _text_columns(table: ConformedTable) -> list[int]:
    return [column for column, kind in enumerate(table.reader.kinds) if kind == "text"]


def _is_sorted(values: Floats) -> bool:
    steps = np.diff(values)
    return bool(min((steps < 0).sum(), (steps > 0).sum()) <= 0.01 * len(steps))


def export_choices(choices: Sequence[Choice]) -> list[dict[str, Any]]:
    return [
        {"code": code, "columns": list(columns), "values": dict(values)} for code, columns, values in choices
    ]


def restore_choices(state: SavedState) -> list[Choice]:
    choices = []
    for own in map(SavedState, state.values("choices", dict)):
        code, values = own.value("code", str), own.value("values", dict)
        is_sound = code in CODES and all(isinstance(value, float) for value in values.values())
        state.require(is_sound, "choices", "are unknown")
        choices.append(Choice(code, tuple(own.values("columns", str)), values))
    return choices
