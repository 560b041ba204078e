"""`rarekin drift`"""

from rarekin.cli import options, terminal
from rarekin.cli.outputs import check_outputs, point_to, publish
from rarekin.cli.runtime import notes_so_far
from rarekin.core.files import name_of
from rarekin.tables.options import ReadOptions

_COLUMNS_LISTED = 12


@options.reads_tables
def drift(
    model_file: options.ModelFile,
    table: options.TableFile,
    output: options.Output = None,
    report: options.Report = None,
    history: options.History = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: ReadOptions,
) -> None:
    """Check whether new rows still resemble the training rows. It needs no labels.

    Each column, and then the risk, gets its population stability index and is marked stable or moved. The
    columns that matter most to the model come first.
    """
    from rarekin.reports.drift_page import advice, drift_page, verdict
    from rarekin.workflow.drift import DriftMonitor, require_training_rows
    from rarekin.workflow.model import open_table_model

    check_outputs([model_file, history, table], output, [report])
    model, monitor = open_table_model(model_file).with_history(history, reading), DriftMonitor()
    require_training_rows(model)
    for batch in model.batches(table, reading):
        monitor.add(batch)
    found, name = monitor.report(model), name_of(table)

    publish([found.table()], output, keep_formulas, report, lambda: drift_page(found, name, notes_so_far()))
    terminal.heading(f"{terminal.count(found.n_rows, 'row')} of {name}, beside the training rows")
    terminal.say(verdict(found))
    terminal.table([(each.column, each.detail) for each in [*found.moved[:_COLUMNS_LISTED], found.risk]])
    if words := advice(found):
        terminal.say(words)
    point_to(report)
