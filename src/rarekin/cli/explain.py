"""`rarekin explain`"""

from typing import Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import STANDARD_STREAM, check_outputs, with_page, write_results
from rarekin.cli.table_flags import reads_tables
from rarekin.tables.options import ReadOptions


@reads_tables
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

    Each asked row gets a line of its own values, and under it the most telling past rows of each class.
    Without --row or --top, every row is explained.
    """
    from rarekin.tables.writing import check_output
    from rarekin.workflow.goals import redirected
    from rarekin.workflow.reasons import explain_rows
    from rarekin.workflow.saving import open_table_model

    check_outputs([output, report], [model_file, table])
    check_output(output)
    model = redirected(open_table_model(model_file), goal, threshold)
    reasons = explain_rows(model, model.batches(table, reading), row or (), top, neighbours)

    def page() -> str:
        from rarekin.reports.reason_page import reason_page

        return reason_page(reasons, "standard input" if table == STANDARD_STREAM else table.name)

    with with_page(report, page):
        write_results(reasons.table(), output, keep_formulas)
    terminal.say(f"Explained {terminal.count(len(reasons.asked), 'row')}{f' in {output}' if output else ''}.")
    if report is not None:
        terminal.say(f"Open {report} in a browser to see each beside its past rows.")
