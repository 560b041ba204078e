"""`rarekin review`"""

from typing import Annotated

from typer import Option

import rarekin
from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, point_to, publish


@options.reads_tables
def review(
    model_file: options.ModelFile,
    table: options.TableFile,
    top: Annotated[int, Option("--top", metavar="N", min=1, help="How many cases to list.")] = 50,
    amount: Annotated[
        str | None,
        Option("--amount", metavar="COL", help="What is at stake in each row. Ranks by risk times this."),
    ] = None,
    audit: Annotated[
        int,
        Option(
            "--audit",
            metavar="N",
            min=0,
            help="Add N rows at random. Their verdicts show what the list misses.",
        ),
    ] = 0,
    per: Annotated[
        str | None,
        Option(
            "--per",
            metavar="COL",
            help="One row for each value of this column: its riskiest or, under a horizon, its latest.",
        ),
    ] = None,
    all_: Annotated[bool, Option("--all", help="Also list the cases that are decided.")] = False,
    output: options.Output = None,
    report: options.Report = None,
    keep_formulas: options.KeepFormulas = False,
    history: options.History = None,
    *,
    reading: options.Reading,
) -> None:
    """List the riskiest undecided cases, each with its reasons and similar past cases.

    A workbook (-o review.xlsx) also gets a sheet of those past cases, and the page draws the reasons.
    """
    from rarekin.cli.printing import show_review

    source, earlier = reading.sources(table, history)
    check_outputs([model_file, earlier, source], output, [report])
    listed = rarekin.Model.load(model_file).review(
        source, top, amount, audit=audit, per=per, all=all_, history=earlier, **reading.flags
    )
    publish(listed, output, keep_formulas, report)
    show_review(listed)
    if output is not None:
        terminal.say(
            f"Wrote the list to {output}. Fill in its column 'verdict', and give it to `rarekin update "
            "--labels`."
        )
    point_to(report, "to see each case's reasons")
