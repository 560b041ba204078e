"""`rarekin reproduce`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from rarekin.cli import comparing, options, terminal
from rarekin.cli.outputs import check_outputs
from rarekin.cli.table_flags import learns_from_tables
from rarekin.tables.options import ReadOptions


@learns_from_tables
def reproduce(
    tables: Annotated[
        list[Path] | None,
        Argument(metavar="TABLE", help="Labelled tables. Default: the 14 bundled sets."),
    ] = None,
    target: comparing.Target = None,
    positive: comparing.Positive = None,
    repeats: comparing.Repeats = 1,
    seed: comparing.Seed = 0,
    jobs: comparing.Jobs = None,
    checkpoint: comparing.CheckpointFile = None,
    output: options.Output = None,
    report: options.Report = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: ReadOptions,
) -> None:
    """Rerun Wang and Yang's study of DNN, and test its claims.

    Runs seven methods at the paper's settings over five folds, and writes what `compare` would.
    """
    from rarekin.evaluation import study
    from rarekin.tables.writing import check_output

    def page() -> str:
        from rarekin.reports.comparison import study_page

        return study_page(found)

    check_outputs([output, report, checkpoint], tables or [])
    check_output(output)
    with comparing.resumable(checkpoint, "reproduce", tables, target, positive, seed) as kept:
        found = study.reproduce(
            tables,
            target=target,
            positive=positive,
            repeats=repeats,
            seed=seed,
            checkpoint=kept,
            n_jobs=jobs,
            read_options=asdict(reading),
        )
        comparing.publish(found.comparison, output, report, page, keep_formulas)

    comparing.summarise(found.comparison)
    terminal.heading("The paper's claims")
    terminal.table(
        ((claim.statement, claim.verdict, claim.reported, claim.found) for claim in found.claims),
        ["claim", "verdict", "the paper reports", "found here"],
    )
    terminal.say()
    terminal.say(found.conclusion())
    terminal.say(found.caveat)
    if report is not None:
        terminal.say(f"Open {report} in a browser for the report.")
