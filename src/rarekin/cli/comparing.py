"""What `compare` and `reproduce` share: their options, resuming, and the summary on the terminal."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rarekin.cli import terminal
from rarekin.cli.outputs import with_page, write_results
from rarekin.errors import RarekinError

if TYPE_CHECKING:
    from rarekin.evaluation.results import Comparison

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
Repeats = Annotated[int, Option("--repeats", metavar="N", help="How many times to deal the folds.")]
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


@contextmanager
def resumable(checkpoint: Path | None, *run: object) -> Iterator[Path | None]:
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


def publish(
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
    with with_page(report, page):
        write_results(comparison.table, output, keep_formulas)


def summarise(comparison: "Comparison") -> None:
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
    standings = [comparison.standing(score) for score in ("auc", "ap", "f1", "accuracy")]
    test = standings[0].test
    ranks = dict(zip(test.methods, test.ranks, strict=True)) if test else {}
    rows = []
    for place in np.argsort(-standings[0].means, kind="stable"):
        method = standings[0].methods[place]
        figures = [100 * s.means[place] for s in standings] + ([ranks.get(method, np.nan)] if ranks else [])
        rows.append([method, *("failed" if np.isnan(figure) else f"{figure:.2f}" for figure in figures)])
    terminal.heading("Mean scores, from 0 to 100")
    header = ["method", *(standing.name for standing in standings), *(["AUC rank"] if ranks else [])]
    terminal.table(rows, header, "<".ljust(len(header), ">"))
    terminal.say()
    terminal.say(comparison.conclusion())
