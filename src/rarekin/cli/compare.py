"""`rarekin compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rarekin.cli import comparing, options, terminal
from rarekin.cli.outputs import check_outputs
from rarekin.cli.table_flags import learns_from_tables
from rarekin.evaluation.catalogue import METHODS, parse_settings
from rarekin.tables.options import ReadOptions

_CLASSIFIERS = ", ".join(name for name, method in METHODS.items() if not method.regressor)


@learns_from_tables
def compare(
    tables: Annotated[list[Path], Argument(metavar="TABLE", help="One or more labelled tables.")],
    target: comparing.Target = None,
    positive: comparing.Positive = None,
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
    """Cross-validate methods on tables, and test which is best.

    Writes one row for each table and method. Encoding, scaling and resampling see only the training rows
    of each fold.
    """
    from rarekin.evaluation import comparison
    from rarekin.tables.writing import check_output

    def page() -> str:
        from rarekin.reports.comparison import comparison_page

        return comparison_page(result)

    check_outputs([output, report, checkpoint], tables)
    check_output(output)
    with comparing.resumable(checkpoint, tables, target, positive, methods, settings, seed) as kept:
        result = comparison.compare(
            tables,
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
            read_options=asdict(reading),
        )
        comparing.publish(result, output, report, page, keep_formulas)
    comparing.summarise(result)
    if report is not None:
        terminal.say(f"Open {report} in a browser for the report.")
