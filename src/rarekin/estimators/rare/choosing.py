"""Solves a `FitProblem` with the time, the groups and the columns that its table calls for."""

from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from rarekin.core import notes
from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.estimators import choices
from rarekin.estimators.choices import RepeatedId
from rarekin.estimators.protocols import Choice
from rarekin.estimators.rare.categories import Keys, mixed
from rarekin.estimators.rare.encoding import SupervisedEncoder
from rarekin.estimators.rare.ensemble import RareModel
from rarekin.estimators.rare.fitting import FitProblem, Learned, on_the_scale_of
from rarekin.scoring.amounts import HeldOutAmounts
from rarekin.scoring.metrics import ThresholdCurve
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.splits import MIN_CLASS_SIZE

# With fewer rare rows, the later ones alone would give too rough an estimate and threshold.
_MIN_RARE_FOR_TIME = 20
# Groups are worth a test if their own rates correlate with the labels this nearly as well as the model does.
RIVALS_THE_MODEL = 0.5
_MUCH_ALIKE = 0.3

Problem = TypeVar("Problem", bound=FitProblem)


class Solution(NamedTuple):
    """`problem` is as it was solved. If not `has_estimate`, the held-out scores foretell nothing."""

    problem: FitProblem
    learned: Learned[RareModel]
    has_estimate: bool
    choices: list[Choice]


def solve(problem: FitProblem, candidate_groups: Integers | None, *, may_change_positive: bool) -> Solution:
    found: list[Choice] = []
    is_table = problem.inputs.rest is None
    if is_table:
        problem = without_serials(problem, found)
    problem = _without_copies(problem, found, may_change_positive=may_change_positive)
    if is_table:
        problem = without_leaks(problem, found)
    time_column = None
    if problem.times is None:
        problem, time_column = with_time(problem)
    repeated = None
    if problem.groups is None:
        table = choices.blanked(problem.inputs.table, problem.options.left_out)
        is_positive = (problem.codes == problem.positive).astype(np.float64)
        rows = _distinct_rows(problem, problem.hashes)
        repeated = choices.repeated_id(table, is_positive, rows, candidate_groups)

    if repeated is None:
        learned, has_estimate = problem.solve()
    else:
        solver = _over_groups if problem.times is None else _forwards_over_groups
        learned, has_estimate = solver(problem, repeated, found), True
    if time_column is not None:
        held_out, start = (
            cast(HeldOut, learned.held_out),
            cast(Floats, problem.times)[learned.held_rows].min(),
        )
        found.append(time_choice(problem, time_column, held_out, start))
    found = completed(found, problem, learned.encoder)
    return Solution(problem=problem, learned=learned, has_estimate=has_estimate, choices=found)


def completed(found: list[Choice], problem: FitProblem, encoder: SupervisedEncoder) -> list[Choice]:
    """With the encoder's own choices, and in their order."""
    fading = [
        Choice("fading", named(problem, column), {"half_life": float(half_life)})
        for column, half_life in encoder.half_lives.items()
    ]
    return sorted(found + fading, key=lambda choice: choices.CODES.index(choice.code))


def named(problem: FitProblem, column: int | None) -> tuple[str, ...]:
    return () if column is None else (problem.inputs.table.reader.names[column],)


def _distinct_rows(problem: FitProblem, hashes: Keys) -> Integers:
    """The first of each set of equal rows of one class, in the table's order."""
    kept = np.flatnonzero(problem.weights)
    keys = hashes[kept] + problem.codes[kept].astype(np.uint64)
    if (np.diff(np.sort(keys)) != 0).all():
        return kept
    return np.asarray(kept[np.sort(np.unique(keys, return_index=True)[1])])


def _leaving_out(
    problem: Problem, code: str, columns: dict[int, dict[str, float]], found: list[Choice]
) -> Problem:
    options = problem.options
    gone = sorted(columns.keys() - options.keep - options.left_out.keys())
    if not gone:
        return problem
    found += [Choice(code, named(problem, column), columns[column]) for column in gone]
    left_out = {**options.left_out, **dict.fromkeys(gone, choices.LEFT_OUT[code])}
    return replace(problem, options=replace(options, left_out=left_out))


def without_serials(problem: Problem, found: list[Choice]) -> Problem:
    table, rows = problem.inputs.table, _distinct_rows(problem, problem.whole_hashes)
    n_rows = len(rows) if problem.source is None else problem.source.n_rows
    serials = choices.serial_columns(table if len(rows) == table.n_rows else table.take(rows), n_rows)
    return _leaving_out(problem, "serial", {column: {} for column in serials}, found)


def without_leaks(problem: Problem, found: list[Choice]) -> Problem:
    is_positive = (problem.codes == problem.positive) & (problem.weights > 0)
    leaks = choices.leak_columns(problem.inputs.table, is_positive, problem.weights * problem.factors)
    return _leaving_out(problem, "leak", leaks, found)


def _without_copies(problem: FitProblem, found: list[Choice], *, may_change_positive: bool) -> FitProblem:
    kept, patterns = np.flatnonzero(problem.weights), problem.hashes
    for own in problem.groups, problem.times:
        if own is not None:
            patterns = mixed(patterns) + np.ascontiguousarray(own).view(np.uint64)
    if (copies := choices.oversampled(patterns[kept], problem.codes[kept], problem.factors[kept])) is None:
        return problem
    weights = problem.weights.copy()
    weights[kept] /= copies[0]
    found.append(Choice("copies", (), copies[1]))
    positive, totals = problem.positive, np.bincount(problem.codes, weights * problem.factors)
    # Oversampling may have made the rare class the larger one.
    if may_change_positive and 2 * totals[totals > 0].min() < totals[positive]:
        positive = int(np.where(totals > 0, totals, np.inf).argmin())
    # The rows that a sampling left would count their copies again.
    return replace(problem, weights=weights, positive=positive, source=None)


def with_time(problem: Problem) -> tuple[Problem, int | None]:
    """With the date of record for its times, and that column, if it has one that can be validated by."""
    table = problem.inputs.table
    if (
        not table.days
        or np.count_nonzero(problem.weights[problem.codes == problem.positive]) < _MIN_RARE_FOR_TIME
    ):
        return problem, None
    if (column := choices.date_of_record(choices.blanked(table, problem.options.left_out))) is None:
        return problem, None
    times, source = choices.times_of(table, column), problem.source
    if source is not None:
        rows = replace(source.rows, time_column=column)
        source = source._replace(sample=source.sample._replace(time=times), rows=rows)
    timed = replace(problem, times=times, source=source)
    try:
        timed.forward_splits()
    except RarekinError:
        return problem, None
    return timed, column


def time_choice(problem: FitProblem, column: int, held_out: HeldOut | HeldOutAmounts, start: float) -> Choice:
    values = {
        "periods": float(cast(Integers, held_out.periods).max() + 1),
        "share": float(held_out.weights.sum() / (problem.weights @ problem.factors)),
        "start": float(start),
    }
    return Choice("time", named(problem, column), values)


def half_of(repeated: RepeatedId) -> Integers:
    """With only half of the groups held out whole, a model learns to use a known id and to do without one."""
    return np.where(mixed(repeated.groups.astype(np.uint64)) & 1, repeated.groups, -1)


def _over_groups(problem: FitProblem, repeated: RepeatedId, found: list[Choice]) -> Learned[RareModel]:
    """Without a time: if the score collapses on new groups, the estimate and the threshold are for those."""
    known = problem.learn(problem.weights)
    if known.held_out is None or not _rivals(repeated, known.held_out, problem.positive):
        return known
    # The rows that a sampling left would bring each group's labels into every fold.
    options = replace(problem.options, codes=frozenset([] if repeated.column is None else [repeated.column]))
    grouped = replace(problem, groups=repeated.whole, source=None, options=options)
    with notes.collected():
        new, has_estimate = grouped.solve()
    if new.held_out is None or not has_estimate:
        return known
    before, after = (_average_precision(own, problem.positive) for own in (known.held_out, new.held_out))
    if not choices.collapses(before, after, _chance(new.held_out, problem.positive)):
        return known
    values = {"known": before, "new": after, "n_groups": repeated.n_groups}
    found.append(Choice("new_groups", named(problem, repeated.column), values))
    if repeated.column is None or problem.n_classes > 2:
        return new
    halved = half_of(repeated)
    both = replace(grouped, groups=halved).learn(problem.weights)
    if (own := both.held_out) is None or not (is_new := halved[both.held_rows] >= 0).any():
        return new
    risk = own.proba[is_new, problem.positive]
    held_out = on_the_scale_of(risk, own.weights[is_new], new.held_out, problem.positive)
    return both._replace(held_out=held_out, held_rows=new.held_rows)


def _forwards_over_groups(
    problem: FitProblem, repeated: RepeatedId, found: list[Choice]
) -> Learned[RareModel]:
    """With a time, the later rows show how many are of known groups, and the backtest holds that mix."""
    groups, splits, weights = repeated.groups, problem.forward_splits(), problem.weights * problem.factors
    is_known, is_tested = np.zeros((2, len(groups)), bool)
    for fitted, tested in splits:
        is_known |= tested & (groups >= 0) & np.isin(groups, groups[fitted])
        is_tested |= tested
    share = float(weights[is_known].sum() / weights[is_tested].sum())
    if share < 0.5:
        # A group then lies in one fold, that of the period in which it began.
        times, firsts = cast(Floats, problem.times), np.full(groups.max() + 2, np.inf)
        np.minimum.at(firsts, groups, times)
        problem = replace(problem, fold_times=np.where(groups < 0, times, firsts[groups]), source=None)
    learned = problem.backtested(problem.learn(problem.weights), splits)
    held_out, is_known = cast(HeldOut, learned.held_out), is_known[learned.held_rows]
    known, new = (_average_precision(held_out, problem.positive, rows) for rows in (is_known, ~is_known))
    # Where one kind of row is too scarce to score, the groups matter if their rows are much alike.
    matters = choices.collapses(known, new, _chance(held_out, problem.positive))
    if matters or (np.isnan(known + new) and repeated.correlation >= _MUCH_ALIKE):
        values = {"known": known, "new": new, "n_groups": repeated.n_groups, "known_share": share}
        code = "new_groups" if share < 0.5 else "known_groups"
        found.append(Choice(code, named(problem, repeated.column), values))
    return learned


def _chance(held_out: HeldOut, positive: int) -> float:
    return float(np.average(held_out.codes == positive, weights=held_out.weights))


def _rivals(repeated: RepeatedId, held_out: HeldOut, positive: int) -> bool:
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(held_out.codes == positive, held_out.proba[:, positive])[0, 1]
    return bool(repeated.correlation >= RIVALS_THE_MODEL * correlation)


def _average_precision(held_out: HeldOut, positive: int, rows: Booleans | bool = True) -> float:
    truth = held_out.codes == positive
    if (truth & rows).sum() < MIN_CLASS_SIZE:
        return np.nan
    curve = ThresholdCurve(held_out.proba[:, positive])
    return curve.auc_and_average_precision(truth, held_out.weights * rows)[1]
