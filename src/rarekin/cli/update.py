"""`rarekin update`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rarekin.cli import options, terminal
from rarekin.cli.evaluate import show_measures
from rarekin.cli.fit import fit_and_save, show_data, show_estimate
from rarekin.cli.outputs import check_outputs, point_to
from rarekin.core import notes
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_all
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    from rarekin.tables.read import Table
    from rarekin.workflow.update import Revision


@options.reads_tables
def update(
    model_file: options.ModelFile,
    tables: Annotated[
        list[Path] | None, Argument(metavar="[TABLE]...", help="Newly labelled rows.", show_default=False)
    ] = None,
    labels: Annotated[
        Path | None,
        Option("--labels", metavar="FILE", help="Take the outcomes from this table, by each row's id."),
    ] = None,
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
    reading: ReadOptions,
) -> None:
    """Add labelled rows to a model or forget some, and fit it again with the same options.

    A row whose id the model already has replaces the old one.
    """
    if not tables and (labels or not forget):
        raise RarekinError("Give a table of newly labelled rows, or --forget and an id.")
    model_path = output or model_file
    check_outputs([*(tables or ()), labels], others=[model_path, report])
    check_outputs([model_file], others=[report])

    from rarekin.workflow.model import open_table_model
    from rarekin.workflow.update import Revision

    with notes.collected():  # About the old model's goal, which is set afresh.
        first = revision = Revision.of(open_table_model(model_file), model_file)
    new = first.read(tables or (), reading, labels)
    for table in new:
        revision = revision.with_table(table)
    revision = revision.forgetting(forget or ())
    data, history = revision.data()

    _show_old_model(first, new)
    terminal.heading("The new model")
    _show_changes(revision, bool(tables), bool(forget))
    show_data(data)
    show_estimate(fit_and_save(data, revision.options, model_path, report, history=history), model_path)
    if forget and not model_path.samefile(model_file):
        terminal.note(f"{model_file} still holds the forgotten rows. Delete it, and any copies.")
    point_to(report)


def _show_old_model(revision: "Revision", tables: list["Table"]) -> None:
    from rarekin.workflow.evaluate import evaluate

    if (data := revision.unseen(tables)) is not None:
        terminal.heading(f"How the old model did on the {terminal.count(data.n_rows, 'new row')}")
        show_measures(evaluate(revision.model, data))


def _show_changes(revision: "Revision", has_tables: bool, forgets: bool) -> None:
    changes = [f"added {terminal.count(revision.added, 'row')}"] * has_tables
    if has_tables and revision.key:
        key = "values" if revision.key[2:] else format_all(list(map(repr, revision.key)))
        changes.append(f"replaced {revision.replaced:,} that had the same {key}")
    changes += [f"forgot {terminal.count(revision.forgotten, 'row')}"] * forgets
    sentence = format_all(changes)
    terminal.say(f"{sentence[0].upper()}{sentence[1:]}.")
