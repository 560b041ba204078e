"""`rarekin evaluate`"""

from typing import Annotated

from typer import Option

import rarekin
from rarekin.cli import options
from rarekin.cli.outputs import check_outputs, point_to, publish


@options.reads_tables
def evaluate(
    model_file: options.ModelFile,
    table: options.TableFile,
    target: Annotated[
        list[str] | None,
        Option("--target", metavar="COL", help="The column of true labels. Default: the one given to fit."),
    ] = None,
    labels: options.Labels = None,
    top: Annotated[
        int | None, Option("--top", metavar="N", min=1, help="Take the N riskiest rows as the flagged ones.")
    ] = None,
    amount: Annotated[
        str | None,
        Option(
            "--amount", metavar="COL", help="What is at stake in each row. Adds the money caught and missed."
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option("--by", metavar="COL", help="Give the figures for each value of this column, with intervals."),
    ] = None,
    output: options.Output = None,
    report: options.Report = None,
    goal: options.NewGoal = None,
    threshold: options.Threshold = None,
    keep_formulas: options.KeepFormulas = False,
    history: options.History = None,
    *,
    reading: options.Reading,
) -> None:
    """Score a saved model on newly labelled rows, beside what `fit` promised."""
    from rarekin.cli.printing import show_evaluation

    source, outcomes, earlier = reading.sources(table, labels, history)
    check_outputs([model_file, earlier, source, outcomes], output, [report])
    result = rarekin.Model.load(model_file).evaluate(
        source,
        outcomes,
        target=target,
        top=top,
        amount=amount,
        by=by,
        goal=goal,
        threshold=threshold,
        history=earlier,
        **reading.flags,
    )
    publish(result, output, keep_formulas, report)
    show_evaluation(result)
    point_to(report)
