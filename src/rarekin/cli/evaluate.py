"""`rarekin evaluate`"""

from typing import Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, with_page, write_results
from rarekin.cli.running import notes_so_far
from rarekin.cli.summaries import show_measures
from rarekin.cli.table_flags import reads_tables
from rarekin.tables.options import ReadOptions


@reads_tables
def evaluate(
    model_file: options.ModelFile,
    table: options.TableFile,
    target: Annotated[
        list[str] | None,
        Option("--target", metavar="COL", help="The column of true labels. Default: the one given to fit."),
    ] = None,
    output: options.Output = None,
    report: options.Report = None,
    goal: options.NewGoal = None,
    threshold: options.Threshold = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: ReadOptions,
) -> None:
    """Score a saved model on newly labelled rows."""
    from rarekin.reports import wording
    from rarekin.tables.writing import check_output
    from rarekin.workflow.checking import check_model, score_table
    from rarekin.workflow.goals import redirected
    from rarekin.workflow.saving import open_table_model

    check_outputs([output, report], [model_file, table])
    check_output(output)
    model = redirected(open_table_model(model_file), goal, threshold)
    table_name, assessment = check_model(model, table, reading, target or ())

    def page() -> str:
        from rarekin.reports.quality_pages import evaluation_page

        return evaluation_page(model, assessment, table_name, notes_so_far())

    with with_page(report, page):
        write_results(score_table(assessment), output, keep_formulas)
    terminal.heading(f"How the model did on {terminal.count(assessment.n_rows, 'row')} of {table_name}")
    show_measures(assessment)
    if expected := wording.expectation(model):
        terminal.say(f"  {expected}")
    if report is not None:
        terminal.say(f"Open {report} in a browser for the report.")
