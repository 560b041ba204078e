"""`rarekin fit`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import rarekin
from rarekin.cli import options
from rarekin.cli.outputs import (
    check_outputs,
    page_of,
    page_writer,
    point_to,
)
from rarekin.cli.runtime import executor_at
from rarekin.core.files import stem_of
from rarekin.estimators.methods import METHODS, parse_settings

_METHODS = ", ".join(name for name, method in METHODS.items() if not method.external_baseline)


def _share(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise BadParameter(f"{text!r} is no share, such as 0.02 or 2%.") from None


@options.learns_from_tables
def fit(
    tables: Annotated[
        list[str],
        Argument(
            metavar="TABLE...", help=f"{options.TABLE} Several need the same columns.", show_default=False
        ),
    ],
    target: Annotated[
        list[str] | None,
        Option(
            "--target",
            metavar="COL",
            help="The column of classes or amounts to predict. Blanks are unknown. Without it, rows are "
            "ranked by how unusual they are.",
        ),
    ] = None,
    positive: options.Positive = None,
    id_: options.Id = None,
    drop: options.Drop = None,
    keep: Annotated[
        list[str] | None,
        Option(
            "--keep",
            metavar="COL",
            help="Learn from this column, though it looks like a leak or a serial number.",
        ),
    ] = None,
    auto: Annotated[
        bool,
        Option(
            " /--no-auto",
            show_default=False,
            help="Don't look for the date of record, repeated customers or leaks.",
        ),
    ] = True,
    method: Annotated[str, Option("--method", metavar="NAME", help=f"One of {_METHODS}.")] = "rare",
    goal: Annotated[
        str | None, Option("--goal", metavar="GOAL", help=f"What the threshold aims at: {options.GOALS}.")
    ] = None,
    group: options.Group = None,
    time: Annotated[
        str | None,
        Option(
            "--time", metavar="COL", help="Validate forwards by this column. Default: the date of record."
        ),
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
    horizon: Annotated[
        str | None,
        Option(
            "--horizon",
            metavar="SPAN",
            help="With --entity: predict whether a positive row follows within this time, such as 7d.",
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
    scheduler: options.Scheduler = None,
    *,
    reading: options.Reading,
) -> None:
    """Learn from a table, with labels or without, and say how well it will do."""
    from rarekin.cli.printing import show_fit
    from rarekin.workflow.saving import save_model

    sources = reading.sources(*tables)
    path = output or Path(f"{(sources[0].path and stem_of(sources[0].path)) or 'model'}.rarekin")
    check_outputs(sources, others=[path, report])
    with executor_at(scheduler) as executor:
        result = rarekin.fit(
            sources,
            target,
            positive=positive,
            id=id_,
            drop=drop,
            keep=keep,
            group=group,
            time=time,
            entity=entity,
            label_delay=label_delay,
            horizon=horizon,
            weight=weight,
            base_rate=base_rate,
            method=method,
            goal=goal,
            set=parse_settings(settings or ()),
            auto=auto,
            seed=seed,
            report=report is not None,
            executor=executor,
            **reading.flags,
        )
    with page_writer(report, result.access) as write_page:
        write_page(lambda: page_of(result))
        # Under a name that the user never typed, only a model of the same tables is replaced.
        save_model(
            result.model, path, "" if output else str([each.path and each.path.resolve() for each in sources])
        )
    show_fit(result, path)
    point_to(report)
