"""Fills the templates. Every page is one file that opens offline and runs no script."""

import math
import re
from functools import cache
from typing import Any

from jinja2 import BaseLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rarekin import __version__
from rarekin.core.formatting import format_share


def render(template: str, **values: Any) -> str:
    """The HTML of `templates/<template>.html.j2`. Every value is escaped unless it is `Markup`."""
    return _environment().get_template(f"{template}.html.j2").render(version=__version__, **values)


def percent(share: float | None, decimals: int = 0) -> str:
    return "n/a" if share is None or math.isnan(share) else f"{share:.{decimals}%}"


def fixed(number: float | None, decimals: int = 2) -> str:
    return "n/a" if number is None or math.isnan(number) else f"{number:,.{decimals}f}"


def code(message: str) -> Markup:
    """A message for the terminal, with the commands that it names set as code."""
    return Markup(re.sub(r"`((?:rarekin|Model)[ .]\w+)`", r"<code>\1</code>", str(escape(message))))


@cache
def _environment() -> Environment:
    return new_environment(PackageLoader("rarekin.reports"))


def new_environment(loader: BaseLoader) -> Environment:
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent, code=code, share=format_share, fixed=fixed, whole=lambda number: fixed(number, 0)
    )
    return environment
