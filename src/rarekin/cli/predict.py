"""`rarekin predict`"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, publish
from rarekin.cli.runtime import needing_dask
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_first_n
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from rarekin.workflow.model import TableModel
    from rarekin.workflow.predict import Tally

Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Predict on this Dask cluster, such as tcp://HOST:8786."),
]
OutputFolder = Annotated[
    Path | None,
    Option(
        "--output-folder",
        metavar="FOLDER",
        help="With --scheduler: the workers write the results into this new folder, as Parquet files.",
    ),
]


@options.reads_tables
def predict(
    model_file: options.ModelFile,
    table: options.TableFile,
    output: options.Output = None,
    sort: Annotated[bool, Option("--sort", help="Put the riskiest rows first.")] = False,
    top: options.Top = None,
    goal: options.NewGoal = None,
    threshold: options.Threshold = None,
    keep_formulas: options.KeepFormulas = False,
    scheduler: Scheduler = None,
    output_folder: OutputFolder = None,
    history: options.History = None,
    *,
    reading: ReadOptions,
) -> None:
    """Give each row of a table its prediction and probabilities.

    Columns are matched by name, and extra ones are ignored. The column `unusual` marks the rows that are
    unlike anything in training.
    """
    from rarekin.workflow.model import open_table_model
    from rarekin.workflow.predict import Tally, riskiest

    check_outputs([model_file, history, table], output)
    if output_folder and (scheduler is None or output or sort or top):
        raise RarekinError("--output-folder needs --scheduler, and can't go with -o, --sort or --top.")
    model, tally = open_table_model(model_file, goal, threshold).with_history(history, reading), Tally()

    def write_all(predictions: Iterable["pl.DataFrame"]) -> None:
        publish([riskiest(model, predictions, top)] if sort or top else predictions, output, keep_formulas)

    if scheduler is None:
        write_all(tally.predict(model, batch) for batch in model.batches(table, reading))
    else:
        with needing_dask():
            from rarekin.cluster.streaming import predictor_at
        with predictor_at(scheduler, model, tally) as cluster:
            if output_folder is None:
                write_all(cluster.predictions(table, reading))
            else:
                cluster.write_predictions(table, reading, output_folder)
    _show_tally(model, tally)
    tally.drift.note(model)
    if written := output or output_folder:
        terminal.say(f"Wrote {terminal.count(min(tally.rows, top or tally.rows), 'row')} to {written}.")


def _show_tally(model: "TableModel", tally: "Tally") -> None:
    rows = terminal.count(tally.rows, "row")
    if model.positive is not None:
        label = model.labels[model.positive]
        above = f"probability above {model.threshold:.3g}"
        terminal.say(f"Flagged {tally.predicted[label]:,} of {rows} as {str(label)!r}: {above}.")
    else:
        by_count = sorted(tally.predicted.items(), key=lambda item: (-item[1], item[0]))
        counts = format_first_n([f"{str(label)!r} ({n:,})" for label, n in by_count], terminal.CLASSES_LISTED)
        terminal.say(f"Predicted {rows}{': ' if counts else ''}{counts}.")
    if tally.unusual:
        terminal.note(
            f"{terminal.count(tally.unusual, 'row')} {'is' if tally.unusual == 1 else 'are'} unlike anything "
            "in training and marked in the column 'unusual'. Predictions for such rows are guesses."
        )
        for example in tally.examples:
            terminal.say(f"  {example}")
