"""`rarekin predict`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin import progress
from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs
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
    from rarekin.tables.writing import check_output, table_writer
    from rarekin.workflow.goals import redirected
    from rarekin.workflow.predictions import riskiest
    from rarekin.workflow.saving import open_table_model
    from rarekin.workflow.tally import Tally

    check_outputs([output], [model_file, table])
    check_output(output)
    model = redirected(open_table_model(model_file), goal, threshold)
    tally = Tally(model)
    batches = _predicted(model, table, reading, tally)
    with table_writer(output, keep_formulas=keep_formulas) as write:
        for predictions in [riskiest(model, batches, top)] if sort or top else batches:
            write(predictions)
    _show_tally(model, tally)
    if output is not None:
        terminal.say(f"Wrote {terminal.count(min(tally.rows, top or tally.rows), 'row')} to {output}.")


def _predicted(
    model: "TableModel", table: Path, reading: ReadOptions, tally: "Tally"
) -> Iterator["pl.DataFrame"]:
    from rarekin.workflow.predictions import predict_frame

    with progress.task("Predicting", 1) as advance:
        for batch in model.batches(table, reading):
            predictions = predict_frame(model, batch.frame, batch.start)
            tally.add(batch.frame, predictions)
            yield predictions
            advance(batch.share)


def _show_tally(model: "TableModel", tally: "Tally") -> None:
    rows = terminal.count(tally.rows, "row")
    if model.positive is None:
        terminal.say(f"Predicted {rows}.")
    else:
        label = str(model.labels[model.positive])
        terminal.say(f"Flagged {tally.flagged:,} of {rows} as {label!r}: probability above {model.cut:.3g}.")
    if tally.unusual:
        terminal.note(
            f"{terminal.count(tally.unusual, 'row')} {'is' if tally.unusual == 1 else 'are'} unlike anything "
            "in training and marked in the column 'unusual'. Predictions for such rows are guesses."
        )
        for example in tally.examples:
            terminal.say(f"  {example}")
