"""Values, effects and the choices of `fit` in words, for reasons, pages and the terminal."""

import datetime as dt
import math
from typing import Any

from rarekin.core.formatting import format_share, shortened
from rarekin.core.notes import option
from rarekin.estimators.protocols import Choice

_BARE_LABELS = {"yes", "no", "true", "false"}


def format_points(contribution: float) -> str:
    """In points of probability, with a sign: whole ones, or one digit below a point."""
    points = 100 * contribution
    return f"{points:+.0f}" if abs(points) >= 0.95 else f"{float(f'{points:.1g}'):+f}".rstrip("0").rstrip(".")


def format_value(value: Any, width: int) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{round(value, 2):.15g}" if abs(value) >= 1000 else f"{value:.6g}"
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return str(value.date())
    return shortened(str(value), width)


def were(target: str, label: str, is_one: bool) -> str:
    """`were fraud` or, for a label that says nothing by itself, `had fraud = 1`."""
    if label.lower() in _BARE_LABELS or len(label) == 1 or not any(map(str.isalpha, label)):
        return f"had {target} = {label}"
    return f"{'was' if is_one else 'were'} {label}"


def describe_choice(choice: Choice, id_column: str | None) -> str:
    """What `fit` decided, and why, in a line."""
    name, values = (choice.columns or [id_column or ""])[0], choice.values
    match choice.code:
        case "time":
            return (
                f"{name!r} is the date of record, so the estimate comes from later rows, scored by models "
                "of earlier ones."
            )
        case "fading":
            return f"What {name!r} says fades with age, as later rows showed, so its recent rows count most."
        case "leak":
            return (
                f"{name!r} is left out, as it gives the label away: it is filled in "
                f"{format_share(values['filled'])} of the rare rows and {format_share(values['others'])} of "
                f"the others. If it is known in time, give {option('keep', [name])}."
            )
        case "serial":
            return (
                f"{name!r} is left out, as it only numbers the rows. To learn from it, give "
                f"{option('keep', [name])}."
            )
        case "copies":
            return (
                f"Copies count once: {values['rows']:,.0f} rare rows are only {values['distinct']:,.0f} "
                "different ones, as after oversampling."
            )
    which, other = ("known", "new") if choice.code == "known_groups" else ("new", "known")
    said = f"{name!r} repeats, and the estimate is for {which} values of it"
    if "known_share" in values:
        said += f", as {format_share(values['known_share'])} of the later rows had a known one"
    if math.isnan(values[which] + values[other]):
        return f"{said}."
    return (
        f"{said}: the held-out score is {values[which]:.2f} for those, and {values[other]:.2f} for {other} "
        "ones."
    )
