"""`rarekin evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, point_to, publish
from rarekin.cli.runtime import notes_so_far
from rarekin.core.errors import RarekinError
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
    labels: Annotated[
        Path | None,
        Option("--labels", metavar="FILE", help="Take the outcomes from this table, by each row's id."),
    ] = None,
    top: Annotated[
        int | None, Option("--top", metavar="N", min=1, help="Take the N riskiest rows as the flagged ones.")
    ] = None,
    amount: Annotated[
        str | None,
        Option(
            "--amount", metavar="COL", help="What is at stake in each row. Adds the money caught and missed."
        ),
    ] = None,
    output: options.Output = None,
    report: options.Report = None,
    goal: options.NewGoal = None,
    threshold: options.Threshold = None,
    keep_formulas: options.KeepFormulas = False,
    history: options.History = None,
    *,
    reading: ReadOptions,
) -> None:
    """Score a saved model on newly labelled rows, beside what `fit` promised."""
    from rarekin.reports import summary_text
    from rarekin.workflow import evaluate
    from rarekin.workflow.model import open_table_model

    check_outputs([model_file, history, table, labels], output, [report])
    if top is not None and (goal, threshold) != (None, None):
        raise RarekinError("--top decides which rows are flagged, so it can't go with --goal or --threshold.")
    model = open_table_model(model_file, goal, threshold).with_history(history, reading)
    evaluate.check_budget(model, top, amount)
    data = evaluate.read_for_model(model, table, reading, target or (), labels, amount)
    scores = evaluate.evaluate(model, data, top, amount)

    def page() -> str:
        from rarekin.reports.quality_page import evaluation_page

        return evaluation_page(model, scores, data.name, notes_so_far())

    publish([scores.table()], output, keep_formulas, report, page)
    terminal.heading(f"How the model did on {terminal.count(data.n_rows, 'row')} of {data.name}")
    show_measures(scores)
    if remedy := summary_text.remedy(scores):
        terminal.say(remedy)
    point_to(report)


def show_measures(scores: "Report") -> None:
    """For new rows, they stand beside what `fit` promised, with a verdict."""
    from rarekin.reports import summary_text

    measures = summary_text.measures(scores)
    if any(measure.promised for measure in measures):
        lines = [(*each[:3], each.promised, "clearly worse" if each.is_worse else "") for each in measures]
        terminal.table(lines, ["", "", "90% interval", "promised", ""], align="<><>")
    else:
        header = ["", "", "90% interval", ""] if any(measure.interval for measure in measures) else []
        terminal.table([measure[:4] for measure in measures], header, align="<>")
    for sentence in (summary_text.rule, summary_text.money, summary_text.verdict):
        if said := sentence(scores):
            terminal.say(f"  {said}")
