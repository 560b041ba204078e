"""`rarekin evaluate`"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, point_to, publish
from rarekin.cli.runtime import notes_so_far
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    from rarekin.workflow.evaluate import Report


@options.reads_tables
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
    from rarekin.reports import summary_text
    from rarekin.workflow import evaluate
    from rarekin.workflow.model import open_table_model

    check_outputs([model_file, table], output, [report])
    model = open_table_model(model_file, goal, threshold)
    data = evaluate.read_for_model(model, table, reading, target or ())
    scores = evaluate.evaluate(model, data)

    def page() -> str:
        from rarekin.reports.quality_page import evaluation_page

        return evaluation_page(model, scores, data.name, notes_so_far())

    publish([scores.table()], output, keep_formulas, report, page)
    terminal.heading(f"How the model did on {terminal.count(data.n_rows, 'row')} of {data.name}")
    show_measures(scores)
    if expected := summary_text.expectation(model):
        terminal.say(f"  {expected}")
    point_to(report)


def show_measures(scores: "Report") -> None:
    from rarekin.reports import summary_text

    measures = summary_text.measures(scores)
    header = ["", "", "90% interval", ""] if any(measure.interval for measure in measures) else []
    terminal.table(measures, header, align="<>")
    if rule := summary_text.rule(scores):
        terminal.say(f"  {rule}")
