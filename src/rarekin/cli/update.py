"""`rarekin update`"""

from contextlib import ExitStack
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
    store: Annotated[
        list[str] | None,
        Option(
            "--store",
            metavar="URL",
            envvar="RAREKIN_STORE",
            help="With --forget: also forget in this store of `rarekin serve`. The one beside the model is "
            "always included.",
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
    from rarekin.core.formatting import format_count

    *sources, outcomes = reading.sources(*(tables or ()), labels)
    path = output or model_file
    check_outputs([*sources, outcomes], others=[path, report])
    check_outputs([model_file], others=[report])
    model, adds, kept, result = rarekin.Model.load(model_file), bool(sources or outcomes), None, None
    with ExitStack() as stack:
        if forget:
            from rarekin.service.forgetting import kept_rows

            kept = stack.enter_context(kept_rows(model, model_file, store or (), forget))
            forget = kept.for_the_model() if kept and not (adds or output or report) else forget
        if forget or not kept:
            result = model.update(sources or None, outcomes, forget, report=bool(report), **reading.flags)
        # The desk goes first: if that fails, the model still has the rows, and the command can be run again.
        n_rows, n_models = kept.forget(result.forgotten_ids if result else []) if kept else (0, 0)
    if result is None:
        terminal.say("The model has no such row, so it is unchanged.")
    else:
        with page_writer(report, result.access) as write_page:
            write_page(lambda: page_of(result))
            if result.is_changed or not (path.exists() and path.samefile(model_file)):
                result.model.save(path)
        show_update(result, path, bool(forget))
    if kept:
        terminal.say(
            f"Deleted {format_count(n_rows, 'row')} from the store of `rarekin serve`, and the "
            f"{format_count(n_models, 'model')} that its desk had learned. Take the rows out of the table "
            "that you serve, too."
        )
    if forget and not path.samefile(model_file):
        terminal.note(f"{model_file} still holds the forgotten rows. Delete it, and any copies.")
    point_to(report)
