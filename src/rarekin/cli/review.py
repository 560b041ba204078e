"""`rarekin review`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, publish
from rarekin.cli.runtime import notes_so_far
from rarekin.core.files import name_of
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from rarekin.tables.write import Sheet


@options.reads_tables
def review(
    model_file: options.ModelFile,
    table: options.TableFile,
    top: Annotated[int, Option("--top", metavar="N", min=1, help="How many cases to list.")] = 50,
    amount: Annotated[
        str | None,
        Option("--amount", metavar="COL", help="What is at stake in each row. Ranks by risk times this."),
    ] = None,
    output: options.Output = None,
    report: options.Report = None,
    keep_formulas: options.KeepFormulas = False,
    history: options.History = None,
    *,
    reading: ReadOptions,
) -> None:
    """List the riskiest cases, each with its reasons and similar past cases.

    A workbook (-o review.xlsx) also gets a sheet of those past cases, and the page draws the reasons.
    """
    from rarekin.reports import summary_text
    from rarekin.tables.write import has_sheets
    from rarekin.workflow.model import open_table_model
    from rarekin.workflow.review import MAX_WITH_SIMILAR, ReviewList

    check_outputs([model_file, history, table], output, [report])
    model, page, n_bars = open_table_model(model_file).with_history(history, reading), None, 0
    if report is not None:
        from rarekin.reports.case_pages import N_BARS, ReviewPage

        page, n_bars = ReviewPage(model), N_BARS
    listed = ReviewList.read(model, table, reading, top, amount)

    def results() -> Iterator[tuple["pl.DataFrame", "Sheet"]]:
        for cases in listed.cases(n_bars):
            yield listed.table(cases)
            if has_sheets(output) and cases[0].rank <= MAX_WITH_SIMILAR:
                yield listed.similar_table(cases)
            if page is not None:
                page.add(cases)

    def html() -> str:
        return page.html(listed, name_of(table), notes_so_far()) if page else ""

    publish(results(), output, keep_formulas, report, html)
    terminal.say(summary_text.review(listed))
    if has_sheets(output) and len(listed.rows) > MAX_WITH_SIMILAR:
        terminal.note(f"The sheet of similar cases covers the first {MAX_WITH_SIMILAR:,}.")
    if output is not None:
        terminal.say(f"Wrote the list to {output}.")
    if report is not None:
        terminal.say(f"Open {report} in a browser to see each case's reasons.")
