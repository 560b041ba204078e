"""`rarekin fit`"""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from rarekin.cli import options, terminal
from rarekin.cli.evaluate import show_measures
from rarekin.cli.outputs import STANDARD_STREAM, check_outputs, page_writer, point_to
from rarekin.cli.runtime import needing_dask, notes_so_far
from rarekin.core.errors import RarekinError
from rarekin.core.files import stem_of
from rarekin.core.formatting import format_first_n
from rarekin.estimators.methods import METHODS, parse_settings
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    from rarekin.checks.table import Findings
    from rarekin.tables.labeled import LabeledFile
    from rarekin.workflow.history import History
    from rarekin.workflow.options import FitOptions
    from rarekin.workflow.train import FitResult, Fitter

COLUMNS_ONE_BY_ONE = 50
NAMES_LISTED = 200

_METHODS = ", ".join(name for name, method in METHODS.items() if not method.external_baseline)


def _share(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise BadParameter(f"{text!r} is no share, such as 0.02 or 2%.") from None


@options.learns_from_tables
def fit(
    tables: Annotated[
        list[Path],
        Argument(
            metavar="TABLE...", help=f"{options.TABLE} Several need the same columns.", show_default=False
        ),
    ],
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
    entity: Annotated[
        list[str] | None,
        Option(
            "--entity",
            metavar="COL",
            help="With --time: learn from the past of each card, machine or customer. May be repeated.",
        ),
    ] = None,
    label_delay: Annotated[
        str | None,
        Option(
            "--label-delay",
            metavar="SPAN",
            help="With --entity: also learn from earlier labels, once this old. Such as 90s, 15m, 12h or 7d.",
        ),
    ] = None,
    weight: Annotated[
        str | None,
        Option("--weight", metavar="COL", help="A column that says how many times each row counts."),
    ] = None,
    base_rate: Annotated[
        float | None,
        Option(
            "--base-rate",
            metavar="P",
            parser=_share,
            help="The positive class's share of new rows, such as 0.02 or 2%, if this table was thinned.",
        ),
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
            help="The model file. Default: the first TABLE's name, as .rarekin.",
        ),
    ] = None,
    report: options.Report = None,
    scheduler: Annotated[
        str | None,
        Option(
            "--scheduler", metavar="ADDRESS", help="Pass over the rows on this Dask cluster: tcp://HOST:8786."
        ),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Learn from a labelled table, and say how well it will do."""
    model_path = output or _default_path(tables[0])
    check_outputs(tables, others=[model_path, report])
    _refuse_repeats(tables)

    from rarekin.tables.roles import Roles
    from rarekin.workflow.history import check_history_options
    from rarekin.workflow.options import FitOptions
    from rarekin.workflow.streaming import opened_for_fit

    how = FitOptions.checked(method, goal, parse_settings(settings or ()), seed, base_rate, label_delay)
    check_history_options(time, entity or (), label_delay, how.regression)
    roles = Roles(target or (), positive, id_, drop or (), group, time, weight, entity or ())
    with ExitStack() as stack:
        run = None
        if scheduler is not None:
            with needing_dask():
                from rarekin.cluster.streaming import runner_at
            run = stack.enter_context(runner_at(scheduler))
        data, fitter = stack.enter_context(opened_for_fit(tables, reading, roles, how, run))
        data = how.with_positive(data)
        show_data(data)
        result = fit_and_save(data, how, model_path, report, fitter)
    _show_columns(result.columns)
    show_estimate(result, model_path)
    point_to(report)


def fit_and_save(
    data: "LabeledFile",
    how: "FitOptions",
    path: Path,
    report: Path | None,
    fitter: "Fitter | None" = None,
    history: "History | None" = None,
) -> "FitResult":
    from rarekin.checks.table import check_table
    from rarekin.workflow.train import fit_in_memory, train

    def checked(samples: "LabeledFile") -> "Findings":
        findings = check_table(samples)
        for warning in findings.warnings:
            terminal.warning(warning)
        return findings

    # Of a streamed table, only the rows that the model keeps hold enough of the rare class to be judged.
    early = None if data.is_sample else checked(data)
    result = train(data, how, report is not None, fitter or fit_in_memory, history)
    findings = early or checked(result.data)

    def page() -> str:
        from rarekin.reports.quality_page import fit_page

        return fit_page(result, findings.strengths, findings.warnings + notes_so_far())

    with page_writer(report) as write_page:
        write_page(page)
        result.model.save(path)
    return result


def _refuse_repeats(tables: list[Path]) -> None:
    path, count = Counter(table.resolve() for table in tables).most_common(1)[0]
    if count > 1:
        raise RarekinError(f"{path.name} is given twice, so its rows would count twice. Give it once.")


def _default_path(table: Path) -> Path:
    stem = stem_of(table)
    return Path(f"{'model' if table == STANDARD_STREAM or not stem else stem}.rarekin")


def show_data(data: "LabeledFile") -> None:
    counts = data.totals.rows
    terminal.say(
        f"Learning {', '.join(map(repr, data.roles.targets))} from {terminal.count(counts.sum(), 'row')} and "
        f"{terminal.count(data.X.width, 'column')} of {data.name}."
    )
    if (classes := data.classes) is None:
        return
    if classes.positive is None:
        sizes = [f"{name!r} ({count:,})" for name, count in zip(classes.names, counts, strict=True)]
        terminal.say(f"There are {len(sizes):,} classes: {format_first_n(sizes, terminal.CLASSES_LISTED)}.")
        terminal.say("None is taken as positive. To find one against the rest, give --positive.")
        return
    count, share = counts[classes.positive], data.totals.weights[classes.positive] / data.totals.weights.sum()
    why = ", the rarer one" if min(share, count / counts.sum()) < 0.5 else ", the last in order"
    terminal.say(
        f"The positive class is {classes.names[classes.positive]!r}{why * (data.roles.positive is None)}: "
        f"{terminal.count(count, 'row')}, {share:.1%}{' of the weight' * bool(data.roles.weight)}."
        + (f" All other labels become {classes.rest!r}." if classes.rest else "")
    )


def _show_columns(columns: list[tuple[str, str, str]]) -> None:
    terminal.heading("How each column was read and used")
    if len(columns) <= COLUMNS_ONE_BY_ONE:
        terminal.table(columns, header=["column", "read as", "used"])
        return
    alike: dict[tuple[str, str], list[str]] = {}
    for name, read_as, used_as in columns:
        alike.setdefault((read_as, used_as), []).append(name)
    for (read_as, used_as), names in alike.items():
        terminal.say(f"  Read as {read_as}; {used_as}: {format_first_n(names, NAMES_LISTED)}")


def show_estimate(result: "FitResult", path: Path) -> None:
    from rarekin.reports import summary_text

    model = result.model
    if model.history is not None:
        terminal.say(f"  {model.history.summary}")
    if model.adapter.chose_n_neighbors:
        terminal.say(f"The best number of neighbours, by leave-one-out, is {model.adapter.n_neighbors}.")
    terminal.heading("What to expect on new rows")
    if result.report is None:
        terminal.say(f"  No estimate: {result.why_no_estimate}")
    else:
        show_measures(result.report)
        terminal.say(f"  {summary_text.basis(result.report, model)}")
    for doubt in summary_text.doubts(result.report) + summary_text.decline(result):
        terminal.warning(doubt)
    terminal.say()
    terminal.say(f"Saved the {model.method} model as {path}. {summary_text.contents(model)}")
