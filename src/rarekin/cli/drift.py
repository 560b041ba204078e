"""`rarekin drift`"""

import rarekin
from rarekin.cli import options
from rarekin.cli.outputs import check_outputs, point_to, publish


@options.reads_tables
def drift(
    model_file: options.ModelFile,
    table: options.TableFile,
    output: options.Output = None,
    report: options.Report = None,
    history: options.History = None,
    keep_formulas: options.KeepFormulas = False,
    *,
    reading: options.Reading,
) -> None:
    """Check whether new rows still resemble the training rows. It needs no labels.

    Each column, and then the risk, gets its population stability index and is marked stable or moved. The
    columns that matter most to the model come first.
    """
    from rarekin.cli.printing import show_drift

    source, earlier = reading.sources(table, history)
    check_outputs([model_file, earlier, source], output, [report])
    result = rarekin.Model.load(model_file).drift(source, history=earlier, **reading.flags)
    publish(result, output, keep_formulas, report)
    show_drift(result)
    point_to(report)
