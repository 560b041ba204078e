"""`rarekin predict`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import rarekin
from rarekin.cli import options, terminal
from rarekin.cli.outputs import (
    check_outputs,
    publish,
    without_bars,
)
from rarekin.cli.runtime import executor_at
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_count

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
    scheduler: options.Scheduler = None,
    output_folder: OutputFolder = None,
    history: options.History = None,
    *,
    reading: options.Reading,
) -> None:
    """Give each row of a table its prediction and probabilities.

    Columns are matched by name, and extra ones are ignored. The column `unusual` marks the rows that are
    unlike anything in training.
    """
    from rarekin.cli.printing import show_predictions

    source, earlier = reading.sources(table, history)
    check_outputs([model_file, earlier, source], output)
    if output_folder and output:
        raise RarekinError("--output-folder can't go with -o. Give one of them.")
    model = rarekin.Model.load(model_file)
    with executor_at(scheduler) as executor, without_bars(output or output_folder):
        result = model.predict(
            source,
            top,
            sort=sort,
            executor=executor,
            output_folder=output_folder,
            goal=goal,
            threshold=threshold,
            history=earlier,
            **reading.flags,
        )
        publish(result, output, keep_formulas)
    show_predictions(result)
    if written := output or output_folder:
        terminal.say(
            f"Wrote {format_count(min(result.counts.rows, top or result.counts.rows), 'row')} to {written}."
        )
