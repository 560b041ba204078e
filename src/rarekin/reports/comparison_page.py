"""The page of a comparison, and that of Wang and Yang's study, which adds the paper's claims to it."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from rarekin.comparison.results import LEVEL, Comparison, Leaderboard
from rarekin.core.formatting import format_all
from rarekin.reports.figures import box_plots, critical_difference_diagram, mapping_plot
from rarekin.reports.page import render

if TYPE_CHECKING:
    from rarekin.comparison.study import Study

_SHOWN = ("auc", "f1", "accuracy", "ap")
_RANKED = ("auc", "f1", "accuracy")
_MAX_COLUMNS = 9


class ScoreCell(NamedTuple):
    text: str
    best: bool = False


class ScoreGrid(NamedTuple):
    """A table with a name at the start of each row. Its last `n_summaries` rows sum up the others."""

    corner: str
    columns: list[str]
    rows: list[tuple[str, list[ScoreCell]]]
    n_summaries: int = 0

    def transposed(self, corner: str) -> "ScoreGrid":
        rows = [(name, [cells[index] for _, cells in self.rows]) for index, name in enumerate(self.columns)]
        return ScoreGrid(corner, [name for name, _ in self.rows], rows)


def comparison_page(comparison: Comparison) -> str:
    return render("comparison", **_parts(comparison))


def study_page(study: "Study") -> str:
    plot = mapping_plot(study.iris.mapping, study.iris.codes, study.iris.labels, positive=0)
    return render("study", study=study, iris_plot=plot, **_parts(study.comparison))


def _parts(comparison: Comparison) -> dict[str, Any]:
    boards = [comparison.standing(score) for score in _SHOWN]
    ranked = [board for board in boards if board.score in _RANKED and board.test]
    alone = len(comparison.datasets) == 1
    return {
        "comparison": comparison,
        "datasets": comparison.datasets.to_dicts(),
        "scores": [("Scores", _single_grid(boards))]
        if alone
        else [(_title(s), _score_grid(s)) for s in boards],
        "boxes": _boxes(comparison),
        "ranks": _rank_grid(ranked) if ranked else None,
        "tests": [_tests(board) for board in ranked],
        "left_out": format_all(boards[0].left_out),
        "seconds": _seconds_grid(comparison),
        "level": LEVEL,
    }


def _title(board: Leaderboard) -> str:
    return board.name[0].upper() + board.name[1:]


def _cells(values: Any, best: Any, form: str = "{:.2f}") -> list[ScoreCell]:
    texts = ["failed" if np.isnan(value) else form.format(value) for value in values]
    return [ScoreCell(text, bool(is_best)) for text, is_best in zip(texts, best, strict=True)]


def _fitted_to_the_page(grid: ScoreGrid) -> ScoreGrid:
    return grid.transposed("Method") if len(grid.columns) > max(_MAX_COLUMNS, len(grid.rows)) else grid


def _score_rows(board: Leaderboard) -> list[tuple[str, list[ScoreCell]]]:
    rows = zip(board.datasets, board.values, board.best, strict=True)
    return [(name, _cells(100 * values, best)) for name, values, best in rows]


def _score_grid(board: Leaderboard) -> ScoreGrid:
    means, wins = board.means.round(10), board.best.sum(axis=0)
    summaries = [
        ("Mean", _cells(100 * means, means == np.fmax.reduce(means))),
        ("Wins", _cells(wins, (wins == wins.max()) & (wins > 0), "{}")),
    ]
    return _fitted_to_the_page(ScoreGrid("Data set", board.methods, _score_rows(board) + summaries, 2))


def _single_grid(boards: list[Leaderboard]) -> ScoreGrid:
    """With one data set, all the scores fit in one table, the best AUC first."""
    by_score = [(_title(board), _score_rows(board)[0][1]) for board in boards]
    wins = np.sum([board.best[0] for board in boards], axis=0)
    by_score.append(("Wins", _cells(wins, (wins == wins.max()) & (wins > 0), "{}")))
    grid = ScoreGrid("", boards[0].methods, by_score).transposed("Method")
    return grid._replace(rows=[grid.rows[j] for j in np.argsort(-boards[0].comparable[0], kind="stable")])


def _rank_grid(boards: list[Leaderboard]) -> ScoreGrid:
    tests = [(board, test) for board in boards if (test := board.test)]
    rows = [(_title(board), _cells(test.ranks, test.ranks == test.ranks.min())) for board, test in tests]
    first = tests[0][1]
    grid = ScoreGrid("", list(map(str, first.methods)), rows).transposed("Method")
    return grid._replace(rows=[grid.rows[j] for j in np.argsort(first.ranks, kind="stable")])


def _tests(board: Leaderboard) -> dict[str, Any]:
    test = board.test
    assert test is not None
    names = list(map(str, test.methods))
    return {
        "name": board.name,
        "conclusion": board.conclusion(),
        "test": test,
        "holm": [
            (method, board.record(str(test.control), str(method)))
            for method in sorted(test.z, key=test.z.__getitem__, reverse=True)
        ],
        "diagram": critical_difference_diagram(names, test.ranks, test.critical_difference),
    }


def _boxes(comparison: Comparison) -> Any:
    """Over the data sets or, if there is only one, over its folds."""
    frame = comparison.folds
    if len(comparison.datasets) > 1:  # As with the means, every box must be of the same data sets.
        board = comparison.standing("auc")
        sets, methods = map(np.compress, board.complete, (board.datasets, board.methods))
        frame = comparison.table.filter(
            pl.col("dataset").is_in(sets.tolist()), pl.col("method").is_in(methods.tolist())
        )
    by_method = frame.group_by("method", maintain_order=True).agg(*_RANKED)
    if by_method.is_empty():
        return None
    by_method = by_method.sort(pl.col("auc").list.mean(), descending=True, maintain_order=True)
    panels = {_title(comparison.standing(s)): [values.to_numpy() for values in by_method[s]] for s in _RANKED}
    return box_plots(by_method["method"].to_list(), panels)


def _seconds_grid(comparison: Comparison) -> ScoreGrid:
    seconds = comparison.table["seconds"].to_numpy().reshape(len(comparison.datasets), -1)
    rows = [
        (name, _cells(row, row == np.fmin.reduce(row), "{:,.3f}"))
        for name, row in zip(comparison.datasets["dataset"], seconds, strict=True)
    ]
    grid = ScoreGrid("Data set", list(comparison.methods), rows)
    return grid.transposed("Method") if len(rows) == 1 else _fitted_to_the_page(grid)
