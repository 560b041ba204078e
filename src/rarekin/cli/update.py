"""`rarekin update`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rarekin
from rarekin.cli import options, terminal
from rarekin.cli.outputs import (
    check_outputs,
    page_of,
    page_writer,
    point_to,
)


@options.reads_tables
def update(
    model_file: options.ModelFile,
    tables: Annotated[
        list[str] | None,
        Argument(metavar="[TABLE]...", help="New rows, with their labels.", show_default=False),
    ] = None,
    labels: options.Labels = None,
    forget: Annotated[
        list[str] | None,
        Option(
            "--forget",
            metavar="ID",
            help="Remove this id's rows; or, as COL=VALUE, all rows with that value. May be repeated.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="MODEL",
            callback=options.a_model,
            help="Default: replace the old model.",
        ),
    ] = None,
    report: options.Report = None,
    *,
    reading: options.Reading,
) -> None:
    """Add rows or verdicts to a model, or forget rows, and fit it again with the same options.

    A row that the model already has replaces the old one.
    """
    from rarekin.cli.printing import show_update

    *sources, outcomes = reading.sources(*(tables or ()), labels)
    path = output or model_file
    check_outputs([*sources, outcomes], others=[path, report])
    check_outputs([model_file], others=[report])
    result = rarekin.Model.load(model_file).update(
        sources or None, outcomes, forget, report=report is not None, **reading.flags
    )
    with page_writer(report, result.access) as write_page:
        write_page(lambda: page_of(result))
        if result.is_changed or not (path.exists() and path.samefile(model_file)):
            result.model.save(path)
    show_update(result, path, bool(sources or outcomes), bool(forget))
    if forget and not path.samefile(model_file):
        terminal.note(f"{model_file} still holds the forgotten rows. Delete it, and any copies.")
    point_to(report)
