"""`rarekin explain`"""

from typing import Annotated

from typer import Option

import rarekin
from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, point_to, publish, without_bars
from rarekin.core.formatting import format_count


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
    history: options.History = None,
    *,
    reading: options.Reading,
) -> None:
    """Set each row beside past rows of each class.

    For the method rare they are similar cases; for the others they are the rows that vote. Without --row or
    --top, every row is explained. The page also draws the reasons, and --row prints them.
    """
    from rarekin.cli.printing import show_reasons

    source, earlier = reading.sources(table, history)
    check_outputs([model_file, earlier, source], output, [report])
    with without_bars(output):
        result = rarekin.Model.load(model_file).explain(
            source, row, neighbours, top=top, goal=goal, threshold=threshold, history=earlier, **reading.flags
        )
    publish(result, output, keep_formulas, report)
    if row:
        show_reasons(result)
    terminal.say(f"Explained {format_count(result.n_rows, 'row')}{f' in {output}' if output else ''}.")
    point_to(report, "to see each beside its past rows")
