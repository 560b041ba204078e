"""Cross-validates several methods on several tables."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from numbers import Integral
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from rarekin.comparison.checkpoint import Checkpoint
from rarekin.comparison.results import Comparison, summarize
from rarekin.comparison.runner import Trial, TrialResult, process_count, run_trials
from rarekin.core.arrays import Label, TableLike
from rarekin.core.errors import RarekinError
from rarekin.core.files import stem_of
from rarekin.core.forks import require_polars_threads
from rarekin.core.notes import note, option
from rarekin.estimators.methods import resolve_methods
from rarekin.scoring.splits import Folds, make_folds
from rarekin.tables import sources
from rarekin.tables.labeled import LabeledTable, from_arrays, from_frame, read_labeled
from rarekin.tables.options import ReadOptions
from rarekin.tables.roles import Roles

_Arrays: TypeAlias = tuple[TableLike, ArrayLike] | tuple[TableLike, ArrayLike, ArrayLike]
TableSource: TypeAlias = "str | os.PathLike[str] | TableLike | _Arrays"
MethodLike: TypeAlias = "str | BaseEstimator"


def compare(
    tables: "TableSource | Iterable[TableSource] | Mapping[str, TableSource]",
    methods: "MethodLike | Iterable[MethodLike] | Mapping[str, MethodLike] | None" = None,
    *,
    target: str | None = None,
    positive: Label | None = None,
    group: str | None = None,
    drop: str | Sequence[str] = (),
    folds: int = 5,
    repeats: int = 1,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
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
        A column whose equal values, in any letter case, are held out together. A row with no value is a
        group of its own. The column is not learned from.
    drop : str or list of str, default=()
        Columns to leave out.
    folds : int, default=5
        A table with fewer rows of a class than this gets that many folds, and a note says so.
    repeats : int, default=1
        How many times to split anew.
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

    See Also
    --------
    write_report : Writes the result as a page.
    rarekin.stats.friedman : The rank tests, for any table of scores.
    sklearn.model_selection.cross_validate : Cross-validates one estimator on one table.

    References
    ----------
    J. Demšar, "Statistical Comparisons of Classifiers over Multiple Data Sets", Journal of Machine Learning
    Research 7, 2006.

    Examples
    --------
    >>> from rarekin import datasets
    >>> compare(datasets.path("wine"), ["knn", "c45"], n_jobs=1).table.columns[:6]
    ['dataset', 'method', 'auc', 'ap', 'f1', 'accuracy']
    """
    for name, value, least in (("folds", folds, 2), ("repeats", repeats, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or not least <= value < 1 << 31:
            raise RarekinError(
                f"{option(name)} must be a whole number from {least} up to 2^31; got {value!r}."
            )
    require_polars_threads()
    n_jobs = process_count(n_jobs)
    dropped = [drop] if isinstance(drop, str) else list(drop)
    roles = Roles([] if target is None else [target], positive, drop=dropped, group=group)
    data_sets = _load_all(tables, roles, ReadOptions(**(read_options or {})))
    specs = resolve_methods(methods, settings or {}, binary=any(d.positive is not None for d in data_sets))

    splits: dict[str, Folds | str] = {}
    for data in data_sets:
        try:
            splits[data.name] = make_folds(data.y, data.groups, folds, repeats, seed)
        except RarekinError as error:
            splits[data.name] = str(error)
    trials = [
        Trial(data, spec, repeat, fold, split.test_fold[repeat], seed + repeat)
        for data in data_sets
        if isinstance(split := splits[data.name], Folds)
        for spec in specs
        for repeat in range(repeats)
        for fold in range(split.n_folds)
    ]
    if not trials:
        raise RarekinError(f"In {data_sets[0].name!r}, {splits[data_sets[0].name]}")

    results = _run(trials, None if checkpoint is None else Checkpoint(checkpoint, trials), n_jobs)
    comparison = summarize(data_sets, specs, splits, list(zip(trials, results, strict=True)), repeats, seed)
    for message in comparison.notes:
        note(message)
    return comparison


def _run(trials: list[Trial], checkpoint: Checkpoint | None, n_jobs: int) -> list[TrialResult]:
    done = checkpoint.finished() if checkpoint else {}
    if done:
        note(f"Resuming: {len(done):,} of the {len(trials):,} fits were finished earlier.")
    waiting = {number: trial for number, trial in enumerate(trials) if number not in done}
    with closing(run_trials(waiting, n_jobs)) as results:
        for number, result in results:
            done[number] = result
            if checkpoint:
                checkpoint.record(number, result)
    return [done[number] for number in range(len(trials))]


def _load_all(tables: Any, roles: Roles, options: ReadOptions) -> list[LabeledTable]:
    """One table, a list of them or a mapping by name. A table is a path, a frame or a tuple of arrays."""
    if isinstance(tables, Mapping):
        named = [(str(name), table) for name, table in tables.items()]
    else:
        several = isinstance(tables, Iterable) and not (
            _is_path(tables) or _is_arrays(tables) or hasattr(tables, "shape")
        )
        listed = _each_file_once(tables if several else [tables])
        named = list(zip(_names(listed), listed, strict=True))
    if not named:
        raise RarekinError("There is no table to compare the methods on. Give at least one.")
    return [_load(name, table, roles, options) for name, table in named]


def _is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def _is_arrays(table: Any) -> bool:
    if not (isinstance(table, tuple) and len(table) in (2, 3)) or isinstance(table[1], tuple):
        return False
    return not (_is_path(table[1]) or nw.dependencies.is_into_dataframe(table[1]))


def _each_file_once(tables: Iterable[Any]) -> list[Any]:
    """Overlapping patterns can name a file twice, which the rank tests would take for further evidence."""
    distinct: dict[object, Any] = {}
    for table in tables:
        key = os.path.realpath(table) if _is_path(table) else object()
        if key in distinct:
            note(f"{os.fspath(table)} was given twice, and counts once.")
        distinct.setdefault(key, table)
    return list(distinct.values())


def _names(tables: list[Any]) -> list[str]:
    """Each file's name without its extension or, where that repeats, its path. Other tables are numbered."""
    stems = [stem_of(table) if _is_path(table) else "table" for table in tables]
    return [
        stem if stems.count(stem) == 1 else os.fspath(table) if _is_path(table) else f"table {number}"
        for number, (table, stem) in enumerate(zip(tables, stems, strict=True), 1)
    ]


def _load(name: str, table: Any, roles: Roles, options: ReadOptions) -> LabeledTable:
    if _is_path(table) or isinstance(table, sources.TableSource):
        data = read_labeled(table, options, roles)
        return LabeledTable(name, data.X, data.y, data.classes, data.groups)  # All that workers need.
    if nw.dependencies.is_into_dataframe(table):
        return from_frame(name, table, roles)
    if not _is_arrays(table):
        raise RarekinError(
            f"A table is a path, a data frame or a tuple (X, y); got {type(table).__name__} for {name!r}."
        )
    if roles.targets or roles.group is not None or roles.drop:
        raise RarekinError(
            "target, group and drop name columns of a file or frame. For arrays, give (X, y, groups)."
        )
    return from_arrays(name, table[0], table[1], table[2] if len(table) > 2 else None, roles.positive)
