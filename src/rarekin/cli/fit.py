"""`rarekin fit`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rarekin.cli import options, terminal
from rarekin.cli.outputs import STANDARD_STREAM, check_outputs, with_page
from rarekin.cli.running import notes_so_far
from rarekin.cli.summaries import CLASSES_LISTED, show_measures
from rarekin.cli.table_flags import learns_from_tables
from rarekin.evaluation.catalogue import METHODS, parse_settings
from rarekin.tables.options import ReadOptions

if TYPE_CHECKING:
    from rarekin.workflow.examples import Examples
    from rarekin.workflow.training import Training

COLUMNS_ONE_BY_ONE = 50
NAMES_LISTED = 200

_METHODS = ", ".join(name for name, method in METHODS.items() if not method.yardstick)


@learns_from_tables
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
    check_outputs([model_path, report], [table])

    from rarekin.workflow.examples import Roles, read_examples
    from rarekin.workflow.pitfalls import survey
    from rarekin.workflow.recipe import Recipe
    from rarekin.workflow.saving import save_table_model
    from rarekin.workflow.training import train

    recipe = Recipe.checked(method, goal, parse_settings(settings or ()), seed)
    roles = Roles(target or (), positive, id_, drop or (), group, time)
    examples = read_examples(table, reading, roles, recipe.predicts_numbers)
    _show_examples(examples, positive is not None)
    found = survey(examples)
    for pitfall in found.pitfalls:
        terminal.warning(pitfall)
    training = train(examples, recipe, always_estimate=report is not None)

    def page() -> str:
        from rarekin.reports.quality_pages import fit_page

        return fit_page(training, found.strengths, found.pitfalls + notes_so_far())

    with with_page(report, page):
        save_table_model(training.model, model_path)
    if hasattr(training.model.final, "k_scores_"):
        terminal.say(
            f"The best number of neighbours, by leave-one-out, is {training.model.final.n_neighbors_}."
        )
    _show_columns(training.columns)
    _show_estimate(training)
    terminal.say()
    terminal.say(f"Saved the {method} model as {model_path}. It holds the training rows; share it with care.")
    if report is not None:
        terminal.say(f"Open {report} in a browser for the report.")


def _default_path(table: Path) -> Path:
    stem = Path(table.name.removesuffix(".gz")).stem
    return Path(f"{'model' if table == STANDARD_STREAM or not stem else stem}.rarekin")


def _show_examples(examples: "Examples", positive_was_given: bool) -> None:
    rows, columns = examples.n_rows, len(examples.feature_names)
    terminal.say(
        f"Learning {', '.join(map(repr, examples.targets))} from {terminal.count(rows, 'row')} and "
        f"{terminal.count(columns, 'column')} of {examples.table.name}."
    )
    if (classes := examples.classes) is None:
        return
    if classes.positive is None:
        counts = [f"{name!r} ({count:,})" for name, count in zip(classes.names, classes.counts, strict=True)]
        terminal.say(f"There are {len(counts):,} classes: {terminal.listed(counts, CLASSES_LISTED)}.")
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
        terminal.say(f"  Read as {read_as}; {used_as}: {terminal.listed(names, NAMES_LISTED)}")


def _show_estimate(training: "Training") -> None:
    from rarekin.reports import wording

    terminal.heading("What to expect on new rows")
    if training.assessment is None:
        terminal.say(f"  No estimate: {training.why_no_estimate}")
    else:
        show_measures(training.assessment)
        terminal.say(f"  {wording.basis(training.assessment)}")
    for doubt in wording.doubts(training.assessment):
        terminal.warning(doubt)
