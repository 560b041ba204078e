"""`rarekin explain`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, publish
from rarekin.cli.runtime import notes_so_far
from rarekin.core.files import name_of
from rarekin.core.formatting import format_share
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from rarekin.workflow.model import TableModel

ROWS_WITH_REASONS = 10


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
    reading: ReadOptions,
) -> None:
    """Set each row beside past rows of each class.

    For the method rare they are similar cases; for the others they are the rows that vote. Without --row or
    --top, every row is explained. The page also draws the reasons, and --row prints them.
    """
    from rarekin.workflow.explain import explain_in_chunks, select_queries
    from rarekin.workflow.model import open_table_model
    from rarekin.workflow.predict import noting_drift

    check_outputs([model_file, history, table], output, [report])
    model = open_table_model(model_file, goal, threshold).with_history(history, reading)
    page, n_rows = None, 0
    if report is not None:
        from rarekin.reports.case_pages import ExplainPage

        page = ExplainPage(model, neighbours)

    def results() -> Iterator["pl.DataFrame"]:
        nonlocal n_rows
        batches = noting_drift(model, model.batches(table, reading))
        for queries in select_queries(model, batches, row or (), top):
            n_rows += len(queries)
            if page is not None:
                page.add(queries)
            for explanation in explain_in_chunks(model, queries, neighbours):
                yield explanation.table()
            if row and model.labels and model.training is not None:
                _show_reasons(model, queries.head(ROWS_WITH_REASONS))

    publish(
        results(),
        output,
        keep_formulas,
        report,
        lambda: page.html(name_of(table), notes_so_far()) if page else "",
    )
    terminal.say(f"Explained {terminal.count(n_rows, 'row')}{f' in {output}' if output else ''}.")
    if report is not None:
        terminal.say(f"Open {report} in a browser to see each beside its past rows.")


def _show_reasons(model: "TableModel", queries: "pl.DataFrame") -> None:
    from rarekin.workflow.explain import features_of, gather_evidence
    from rarekin.workflow.predict import risk_index
    from rarekin.workflow.reasons import Reasoner, main_reasons

    reasoner, label = Reasoner(model), str(model.labels[model.rarest])
    for at, evidence in enumerate(gather_evidence(model, reasoner, features_of(queries), 0)):
        risk = queries[at, risk_index(model)]
        terminal.say(
            f"{queries.columns[0]} {queries[at, 0]}: the risk of {label!r} is {format_share(risk)}, and "
            f"{format_share(reasoner.base)} for the average past case."
        )
        for line in [*main_reasons(evidence.reasons, risk - reasoner.base), evidence.similar.fact]:
            terminal.say(f"  {line}")
