"""`rarekin fit`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.evaluate import show_measures
from rarekin.cli.outputs import STANDARD_STREAM, check_outputs, page_writer, point_to
from rarekin.cli.runtime import notes_so_far
from rarekin.errors import format_first_n
from rarekin.evaluation.methods import METHODS, parse_settings
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    from rarekin.data.labeled import LabeledFile
    from rarekin.workflow.train import FitResult

COLUMNS_ONE_BY_ONE = 50
NAMES_LISTED = 200

_METHODS = ", ".join(name for name, method in METHODS.items() if not method.external_baseline)


@options.learns_from_tables
def fit(
    table: options.TableFile,
    target: Annotated[
        list[str] | None,
        Option("--target", metavar="COL", help="The column to predict. knn-regressor takes several."),
    ] = None,
    positive: options.Positive = None,
    id_: options.Id = None,
    drop: options.Drop = None,
    method: Annotated[str, Option("--method", metavar="NAME", help=f"One of {_METHODS}.")] = "rare",
    goal: Annotated[
        str | None, Option("--goal", metavar="GOAL", help=f"What the threshold aims at: {options.GOALS}.")
    ] = None,
    group: options.Group = None,
    time: Annotated[
        str | None,
        Option("--time", metavar="COL", help="The rows that are latest by this column are held out."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter of the method. May be repeated."),
    ] = None,
    seed: Annotated[int, Option("--seed", metavar="N", min=0, max=2**32 - 1, help="For what is random.")] = 0,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="MODEL",
            callback=options.a_model,
            help="The model file. Default: TABLE's name, as .rarekin.",
        ),
    ] = None,
    report: options.Report = None,
    *,
    reading: ReadOptions,
) -> None:
    """Learn from a labelled table, and say how well it will do."""
    model_path = output or _default_path(table)
    check_outputs([table], others=[model_path, report])

    from rarekin.data.checks import check_table
    from rarekin.data.labeled import Roles, read_labeled
    from rarekin.workflow.options import FitOptions
    from rarekin.workflow.train import train

    how = FitOptions.checked(method, goal, parse_settings(settings or ()), seed)
    roles = Roles(target or (), positive, id_, drop or (), group, time)
    data = read_labeled(table, reading, roles, regression=how.regression)
    _show_data(data, positive is not None)
    findings = check_table(data)
    for warning in findings.warnings:
        terminal.warning(warning)
    result = train(data, how, always_estimate=report is not None)

    def page() -> str:
        from rarekin.reports.quality_page import fit_page

        return fit_page(result, findings.strengths, findings.warnings + notes_so_far())

    with page_writer(report) as write_page:
        write_page(page)
        result.model.save(model_path)
    if (adapter := result.model.adapter).chose_n_neighbors:
        terminal.say(f"The best number of neighbours, by leave-one-out, is {adapter.n_neighbors}.")
    _show_columns(result.columns)
    _show_estimate(result)
    terminal.say()
    terminal.say(f"Saved the {method} model as {model_path}. It holds the training rows; share it with care.")
    point_to(report)


def _default_path(table: Path) -> Path:
    stem = Path(table.name.removesuffix(".gz")).stem
    return Path(f"{'model' if table == STANDARD_STREAM or not stem else stem}.rarekin")


def _show_data(data: "LabeledFile", positive_was_given: bool) -> None:
    rows, columns = data.n_rows, data.X.width
    terminal.say(
        f"Learning {', '.join(map(repr, data.roles.targets))} from {terminal.count(rows, 'row')} and "
        f"{terminal.count(columns, 'column')} of {data.name}."
    )
    if (classes := data.classes) is None:
        return
    if classes.positive is None:
        counts = [f"{name!r} ({count:,})" for name, count in zip(classes.names, classes.counts, strict=True)]
        terminal.say(f"There are {len(counts):,} classes: {format_first_n(counts, terminal.CLASSES_LISTED)}.")
        terminal.say("None is taken as positive. To find one against the rest, give --positive.")
        return
    count = int(classes.counts[classes.positive])
    why = "" if positive_was_given else ", the rarer one" if 2 * count < rows else ", the last in order"
    terminal.say(
        f"The positive class is {classes.names[classes.positive]!r}{why}: {terminal.count(count, 'row')}, "
        f"{count / rows:.1%}." + (f" All other labels become {classes.rest!r}." if classes.rest else "")
    )


def _show_columns(columns: list[tuple[str, str, str]]) -> None:
    terminal.heading("How each column was read")
    if len(columns) <= COLUMNS_ONE_BY_ONE:
        terminal.table(columns, header=["column", "read as", "used"])
        return
    alike: dict[tuple[str, str], list[str]] = {}
    for name, read_as, used_as in columns:
        alike.setdefault((read_as, used_as), []).append(name)
    for (read_as, used_as), names in alike.items():
        terminal.say(f"  Read as {read_as}; {used_as}: {format_first_n(names, NAMES_LISTED)}")


def _show_estimate(result: "FitResult") -> None:
    from rarekin.reports import summary_text

    terminal.heading("What to expect on new rows")
    if result.report is None:
        terminal.say(f"  No estimate: {result.why_no_estimate}")
    else:
        show_measures(result.report)
        terminal.say(f"  {summary_text.basis(result.report)}")
    for doubt in summary_text.doubts(result.report):
        terminal.warning(doubt)
