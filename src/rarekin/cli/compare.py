"""`rarekin compare`, and `rarekin reproduce`, which is a comparison at the paper's settings."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, point_to, write_tables
from rarekin.core.errors import RarekinError
from rarekin.estimators.methods import METHODS, parse_settings

if TYPE_CHECKING:
    from rarekin.comparison.results import Comparison

Target = Annotated[
    str | None,
    Option(
        "--target", metavar="COL", help="The column to predict. Default: the declared one, else the last."
    ),
]
Positive = Annotated[
    str | None,
    Option(
        "--positive",
        metavar="LABEL",
        help="The class to find, against all others. Default: the rarer of two; with more, scores are means "
        "over the classes.",
    ),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Seeds the folds and the methods.")]
Repeats = Annotated[int, Option("--repeats", metavar="N", help="How many times to split anew.")]
Jobs = Annotated[
    int | None, Option("--jobs", metavar="N", help="Folds to run at once. Default: one for each CPU.")
]
CheckpointFile = Annotated[
    Path | None,
    Option(
        "--checkpoint",
        metavar="FILE",
        help="Keep every finished fold in this file, and reuse those already in it. Without this, an "
        "interrupted run still resumes when the same command is given again.",
    ),
]

_CLASSIFIERS = ", ".join(name for name, method in METHODS.items() if method.classifies)


@options.learns_from_tables
def compare(
    tables: Annotated[list[str], Argument(metavar="TABLE", help="One or more labelled tables.")],
    target: Target = None,
    positive: Positive = None,
    id_column: options.Id = None,
    drop: options.Drop = None,
    group: options.Group = None,
    methods: Annotated[
        list[str] | None, Option("--methods", metavar="A,B,...", help=f"Default: all of {_CLASSIFIERS}.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="A parameter for every method that has it, or METHOD.NAME=VALUE for one. May be repeated.",
        ),
    ] = None,
    folds: Annotated[int, Option("--folds", metavar="N", help="The number of folds.")] = 5,
    repeats: Repeats = 1,
    seed: Seed = 0,
    jobs: Jobs = None,
    checkpoint: CheckpointFile = None,
    output: options.Output = None,
    report: options.Report = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: options.Reading,
) -> None:
    """Cross-validate methods on tables, and test which is best.

    Writes one row for each table and method. Encoding, scaling and resampling see only the training rows
    of each fold.
    """
    from rarekin.comparison.compare import compare

    def page() -> str:
        from rarekin.reports.comparison_page import comparison_page

        return comparison_page(result)

    sources = reading.sources(*tables)
    check_outputs(sources, output, [report, checkpoint])
    with _resumable(checkpoint, tables, target, positive, methods, settings, seed) as kept:
        result = compare(
            sources,
            ",".join(methods) if methods else None,
            target=target,
            positive=positive,
            group=group,
            drop=[*(drop or []), *([id_column] if id_column not in (None, group) else [])],
            folds=folds,
            repeats=repeats,
            seed=seed,
            settings=parse_settings(settings or []),
            checkpoint=kept,
            n_jobs=jobs,
            read_options=reading.flags,
        )
        _publish(result, output, report, page, keep_formulas)
    _show_summary(result)
    point_to(report)


@options.learns_from_tables
def reproduce(
    tables: Annotated[
        list[str] | None,
        Argument(metavar="TABLE", help="Labelled tables. Default: the 14 bundled sets."),
    ] = None,
    target: Target = None,
    positive: Positive = None,
    repeats: Repeats = 1,
    seed: Seed = 0,
    jobs: Jobs = None,
    checkpoint: CheckpointFile = None,
    output: options.Output = None,
    report: options.Report = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: options.Reading,
) -> None:
    """Rerun Wang and Yang's study of DNN, and test its claims.

    Runs seven methods at the paper's settings over five folds, and writes what `compare` would.
    """
    from rarekin.comparison import study

    def page() -> str:
        from rarekin.reports.comparison_page import study_page

        return study_page(found)

    sources = reading.sources(*(tables or ()))
    check_outputs(sources, output, [report, checkpoint])
    with _resumable(checkpoint, "reproduce", tables, target, positive, seed) as kept:
        found = study.reproduce(
            sources or None,
            target=target,
            positive=positive,
            repeats=repeats,
            seed=seed,
            checkpoint=kept,
            n_jobs=jobs,
            read_options=reading.flags,
        )
        _publish(found.comparison, output, report, page, keep_formulas)

    _show_summary(found.comparison)
    terminal.heading("The paper's claims")
    terminal.table(
        ((claim.statement, claim.verdict, claim.reported, claim.found) for claim in found.claims),
        ["claim", "verdict", "the paper reports", "found here"],
    )
    terminal.say()
    terminal.say(found.conclusion())
    terminal.say(found.caveat)
    point_to(report)


@contextmanager
def _resumable(checkpoint: Path | None, *run: object) -> Iterator[Path | None]:
    """The given checkpoint, else one in the user's own folder that is removed once the run has succeeded."""
    if checkpoint is not None:
        yield checkpoint
        return
    digest = hashlib.sha256(ascii((Path.cwd(), run)).encode()).hexdigest()[:16]
    path = Path(typer.get_app_dir("rarekin"), "unfinished", f"{digest}.jsonl")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError:  # With no home to write in, the run merely can't be resumed.
        yield None
        return
    finished = False
    try:
        yield path
        finished = True
    finally:
        with suppress(OSError):
            if finished or path.read_bytes().count(b"\n") < 2:
                path.unlink()
            else:
                terminal.say("The finished folds are kept. Give the same command again to resume.")


def _publish(
    comparison: "Comparison",
    output: Path | None,
    report: Path | None,
    page: Callable[[], str],
    keep_formulas: bool,
) -> None:
    """Write the table and the page, or refuse if every method failed."""
    if comparison.folds.is_empty():
        name, method, error = comparison.table.select("dataset", "method", "error").row(0)
        raise RarekinError(f"No method gave a result. {method} failed on {name}: {error}")
    from rarekin.tables.write import RESULTS

    write_tables([(comparison.table, RESULTS)], output, keep_formulas, report, page)


def _show_summary(comparison: "Comparison") -> None:
    import numpy as np

    terminal.heading("Data sets")
    terminal.table(
        (
            (
                found["dataset"],
                found["positive"] or f"none: the mean over {found['classes']} classes",
                *(f"{found[size]:,}" for size in ("rows", "rare_rows", "columns", "folds")),
            )
            for found in comparison.datasets.to_dicts()
        ),
        ["name", "positive class", "rows", "rare rows", "columns", "folds"],
        "<<>>>>",
    )
    boards = [comparison.standing(score) for score in ("auc", "ap", "f1", "accuracy")]
    test = boards[0].test
    ranks = dict(zip(test.methods, test.ranks, strict=True)) if test else {}
    rows = []
    for index in np.argsort(-boards[0].means, kind="stable"):
        method = boards[0].methods[index]
        figures = [100 * s.means[index] for s in boards] + ([ranks.get(method, np.nan)] if ranks else [])
        rows.append([method, *("failed" if np.isnan(figure) else f"{figure:.2f}" for figure in figures)])
    terminal.heading("Mean scores, from 0 to 100")
    header = ["method", *(board.name for board in boards), *(["AUC rank"] if ranks else [])]
    terminal.table(rows, header, "<".ljust(len(header), ">"))
    terminal.say()
    terminal.say(comparison.conclusion())
