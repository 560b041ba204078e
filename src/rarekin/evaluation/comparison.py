"""Cross-validates several methods on several tables."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from rarekin.errors import RarekinError
from rarekin.evaluation.checkpoint import Checkpoint
from rarekin.evaluation.contenders import line_up
from rarekin.evaluation.data_sets import Roles, gather
from rarekin.evaluation.dispatch import outcomes_of, process_count
from rarekin.evaluation.folds import Folds, deal
from rarekin.evaluation.results import Comparison, summarised
from rarekin.evaluation.trials import Trial
from rarekin.forks import require_polars_threads
from rarekin.notes import note, spelling
from rarekin.tables.options import ReadOptions


def compare(
    tables: Any,
    methods: Any = None,
    *,
    target: str | None = None,
    positive: Any = None,
    group: str | None = None,
    drop: str | Sequence[str] = (),
    folds: int = 5,
    repeats: int = 1,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    read_options: Mapping[str, Any] | None = None,
) -> Comparison:
    """Cross-validate methods on tables, all on the same stratified folds.

    Encoding, scaling and resampling are fitted on the training rows of each fold alone. A method that fails
    on a table is recorded as failed there, and the rest go on.

    Parameters
    ----------
    tables : table, list of tables, or dict of name to table
        A table is a file's path, a pandas, polars or Arrow frame, or a tuple `(X, y)` or `(X, y, groups)`.
    methods : list or dict, default=None
        Names such as "knn" and scikit-learn classifiers, or a dict of either by the names to show. A
        classifier gets each fold through a `TableEncoder`, unless it takes text itself or starts with a
        `ColumnTransformer`. None is every classifier that has a name.
    target : str, default=None
        The column to predict. None is a file's declared target, else the last column.
    positive : label, default=None
        The class to find, against all others. None is the rarer of two; with more, scores are macro averages.
    group : str, default=None
        A column whose equal values are held out together. It is not learned from.
    drop : str or list of str, default=()
        Columns to leave out.
    folds : int, default=5
        A table with fewer rows of a class than this gets that many folds, and a note says so.
    repeats : int, default=1
        How many times to deal the folds.
    seed : int, default=0
        Seeds the folds and the named methods.
    settings : dict, default=None
        Parameters of the named methods: `"n_neighbors"` for all that have it, `"krnn.n_neighbors"` for one.
    checkpoint : path, default=None
        A file that keeps each finished fold. Given again, it spares those whose inputs are unchanged.
    n_jobs : int, default=None
        The number of processes. None is what `joblib.parallel_config` says, else one for each CPU. The folds
        run through joblib, so its backends apply, Dask's among them.
    read_options : dict, default=None
        The options of `read_table`, for the tables that are files.

    Returns
    -------
    Comparison
        Its `table` has a row for each table and method.

    Examples
    --------
    >>> from rarekin import datasets
    >>> compare(datasets.path("wine"), ["knn", "c45"]).table.columns[:6]
    ['dataset', 'method', 'auc', 'ap', 'f1', 'accuracy']
    """
    for name, value, least in (("folds", folds, 2), ("repeats", repeats, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or not least <= value < 1 << 31:
            raise RarekinError(f"{name} must be a whole number from {least} up to 2^31; got {value!r}.")
    require_polars_threads()
    n_jobs = process_count(n_jobs)
    roles = Roles(target, positive, group, [drop] if isinstance(drop, str) else list(drop))
    data_sets = gather(tables, roles, ReadOptions(**(read_options or {})))
    contenders = line_up(methods, settings or {}, binary=any(d.positive is not None for d in data_sets))

    dealt: dict[str, Folds | str] = {}
    for data in data_sets:
        try:
            dealt[data.name] = deal(data.y, data.groups, folds, repeats, seed)
        except RarekinError as error:
            dealt[data.name] = str(error)
    trials = [
        Trial(data, contender, repeat, fold, plan.places[repeat], seed + repeat, spelling())
        for data in data_sets
        if isinstance(plan := dealt[data.name], Folds)
        for contender in contenders
        for repeat in range(repeats)
        for fold in range(plan.n_folds)
    ]
    if not trials:
        raise RarekinError(f"In {data_sets[0].name!r}, {dealt[data_sets[0].name]}")

    outcomes = outcomes_of(trials, None if checkpoint is None else Checkpoint(checkpoint, trials), n_jobs)
    result = summarised(data_sets, contenders, dealt, list(zip(trials, outcomes, strict=True)), repeats, seed)
    for message in result.notes:
        note(message)
    return result
