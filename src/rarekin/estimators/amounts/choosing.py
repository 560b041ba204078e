"""Solves an `AmountProblem` with the time, the groups and the columns that its table calls for."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from rarekin.core import notes
from rarekin.core.arrays import Floats, Integers
from rarekin.estimators import choices
from rarekin.estimators.amounts.fitting import AmountFit, AmountProblem, mid_ranks
from rarekin.estimators.protocols import Choice
from rarekin.estimators.rare import choosing
from rarekin.scoring.amounts import HeldOutAmounts, amount_scores

# A model that allows for time replaces the ordinary one if it ranks later rows better by this much.
_CLEARLY_BETTER = 0.03


class AmountSolution(NamedTuple):
    fit: AmountFit
    held_out: HeldOutAmounts | None
    choices: list[Choice]


def solve(problem: AmountProblem, candidate_groups: Integers | None, *, auto: bool) -> AmountSolution:
    if not auto:
        return AmountSolution(*problem.estimated(), [])
    found: list[Choice] = []
    if problem.inputs.rest is None:
        problem = _without_leaks(choosing.without_serials(problem, found), found)
    timed, column = choosing.with_time(problem) if problem.times is None else (problem, None)
    if column is not None:
        fit, held_out = _forwards(problem, timed, column, found)
    elif problem.groups is None and problem.times is None:
        fit, held_out = _over_groups(problem, candidate_groups, found)
    else:
        fit, held_out = problem.estimated()
    return AmountSolution(fit, held_out, choosing.completed(found, problem, fit.learned.encoder))


def _without_leaks(problem: AmountProblem, found: list[Choice]) -> AmountProblem:
    """A column that is filled in only where there is an amount, as the date of a claim is, or the reverse."""
    codes = (problem.amounts != 0).astype(np.int64)
    rarer = int(np.bincount(codes, problem.weights * problem.factors, 2).argmin())
    options = choosing.without_leaks(replace(problem, codes=codes, positive=rarer), found).options
    return replace(problem, options=options)


def _forwards(
    problem: AmountProblem, timed: AmountProblem, column: int, found: list[Choice]
) -> tuple[AmountFit, HeldOutAmounts | None]:
    """The estimate is always for later rows. The model keeps its dates unless they mislead it there.

    Prices and costs drift, so the date is often among the most useful columns for amounts.
    """
    times, splits = cast(Floats, timed.times), timed.forward_splits()
    fit, held_out = problem.fit(problem.weights), problem.validated(splits, times)
    shuffled, later = _rank_score(fit.amounts, fit.oof_index, fit.train.weights), _score(held_out)
    if choices.collapses(shuffled, later, 0):
        other = timed.validated(splits, times)
        if _score(other) > later + _CLEARLY_BETTER:
            fit, held_out = timed.fit(timed.weights), other
    found.append(choosing.time_choice(problem, column, held_out, times[splits[0][1]].min()))
    return fit, held_out


def _over_groups(
    problem: AmountProblem, candidate_groups: Integers | None, found: list[Choice]
) -> tuple[AmountFit, HeldOutAmounts | None]:
    """If the score collapses on new groups, the estimate is for those."""
    fit, known = problem.estimated()
    table, ranks = problem.inputs.table, mid_ranks(problem.amounts, problem.weights * problem.factors)
    repeated = choices.repeated_id(
        choices.blanked(table, problem.options.left_out), ranks, fit.learned.held_rows, candidate_groups
    )
    if known is None or repeated is None or repeated.correlation < choosing.RIVALS_THE_MODEL * _score(known):
        return fit, known
    with notes.collected():
        grouped, new = replace(problem, groups=repeated.whole).estimated()
    if new is None or not choices.collapses(_score(known), _score(new), 0):
        return fit, known
    before, after = (amount_scores(own.amounts, own.predicted, own.weights)["gini"] for own in (known, new))
    values = {"known": before, "new": after, "n_groups": repeated.n_groups}
    found.append(Choice("new_groups", choosing.named(problem, repeated.column), values))
    if repeated.column is None:
        return grouped, new
    return replace(problem, groups=choosing.half_of(repeated)).fit(problem.weights), new


def _score(held_out: HeldOutAmounts) -> float:
    return _rank_score(held_out.amounts, held_out.predicted, held_out.weights)


def _rank_score(amounts: Floats, predicted: Floats, weights: Floats) -> float:
    """The Gini of the amounts' ranks. That of the amounts themselves is too noisy to decide by."""
    return amount_scores(mid_ranks(amounts, weights), predicted, weights)["gini"]
