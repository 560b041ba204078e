"""`rarekin explain`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import STANDARD_STREAM, check_outputs, publish
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl


@options.reads_tables
def explain(
    model_file: options.ModelFile,
    table: options.TableFile,
    row: Annotated[
        list[str] | None,
        Option("--row", metavar="ID", help="A row's id, or its number if there are no ids. May be repeated."),
    ] = None,
    top: options.Top = None,
    neighbours: Annotated[
        int, Option("--neighbours", metavar="N", min=1, help="How many past rows of each class.")
    ] = 5,
    output: options.Output = None,
    report: options.Report = None,
    goal: options.NewGoal = None,
    threshold: options.Threshold = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: ReadOptions,
) -> None:
    """Show the past rows behind each prediction.

    Each asked row gets a line of its own values, and under it the past rows of each class that weigh most.
    Without --row or --top, every row is explained.
    """
    from rarekin.workflow.explain import explain_in_chunks, select_queries
    from rarekin.workflow.model import open_table_model

    check_outputs([model_file, table], output, [report])
    model, page, n_rows = open_table_model(model_file, goal, threshold), None, 0
    if report is not None:
        from rarekin.reports.explain_page import ExplainPage

        page = ExplainPage(model, neighbours)

    def results() -> Iterator["pl.DataFrame"]:
        nonlocal n_rows
        for queries in select_queries(model, model.batches(table, reading), row or (), top):
            n_rows += len(queries)
            if page is not None:
                page.add(queries)
            for explanation in explain_in_chunks(model, queries, neighbours):
                yield explanation.table()

    name = "standard input" if table == STANDARD_STREAM else table.name
    publish(results(), output, keep_formulas, report, lambda: page.html(name) if page else "")
    terminal.say(f"Explained {terminal.count(n_rows, 'row')}{f' in {output}' if output else ''}.")
    if report is not None:
        terminal.say(f"Open {report} in a browser to see each beside its past rows.")
