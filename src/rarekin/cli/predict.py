"""`rarekin predict`"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, results_writer
from rarekin.cli.summaries import CLASSES_LISTED
from rarekin.cli.table_flags import reads_tables
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from rarekin.workflow.table_model import TableModel
    from rarekin.workflow.tally import Tally


@reads_tables
def predict(
    model_file: options.ModelFile,
    table: options.TableFile,
    output: options.Output = None,
    sort: Annotated[bool, Option("--sort", help="Put the riskiest rows first.")] = False,
    top: options.Top = None,
    goal: options.NewGoal = None,
    threshold: options.Threshold = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: ReadOptions,
) -> None:
    """Give each row of a table its prediction and probabilities.

    Columns are matched by name, and extra ones are ignored. The column `unusual` marks the rows that are
    unlike anything in training.
    """
    from rarekin.tables.writing import check_output
    from rarekin.workflow.goals import redirected
    from rarekin.workflow.predictions import riskiest
    from rarekin.workflow.saving import open_table_model
    from rarekin.workflow.tally import Tally

    check_outputs([output], [model_file, table])
    check_output(output)
    model = redirected(open_table_model(model_file), goal, threshold)
    tally = Tally(model)
    predictions: Iterable[pl.DataFrame] = map(tally.predict, model.batches(table, reading))
    if sort or top:
        predictions = [riskiest(model, predictions, top)]
    with results_writer(output, keep_formulas) as write:
        for batch in predictions:
            write(batch)
    _show_tally(model, tally)
    if output is not None:
        terminal.say(f"Wrote {terminal.count(min(tally.rows, top or tally.rows), 'row')} to {output}.")


def _show_tally(model: "TableModel", tally: "Tally") -> None:
    rows = terminal.count(tally.rows, "row")
    if model.positive is not None:
        label = model.labels[model.positive]
        terminal.say(
            f"Flagged {tally.given[label]:,} of {rows} as {str(label)!r}: probability above {model.cut:.3g}."
        )
    else:
        counts = [f"{str(label)!r} ({count:,})" for label, count in tally.given.most_common()]
        terminal.say(f"Predicted {rows}{': ' if counts else ''}{terminal.listed(counts, CLASSES_LISTED)}.")
    if tally.unusual:
        terminal.note(
            f"{terminal.count(tally.unusual, 'row')} {'is' if tally.unusual == 1 else 'are'} unlike anything "
            "in training and marked in the column 'unusual'. Predictions for such rows are guesses."
        )
        for example in tally.examples:
            terminal.say(f"  {example}")
