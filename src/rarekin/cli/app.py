"""The `rarekin` command and its list of subcommands."""

from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from rarekin import __version__
from rarekin.cli.compare import compare, reproduce
from rarekin.cli.drift import drift
from rarekin.cli.evaluate import evaluate
from rarekin.cli.explain import explain
from rarekin.cli.fit import fit
from rarekin.cli.predict import predict
from rarekin.cli.review import review
from rarekin.cli.runtime import GuardedCommand
from rarekin.cli.serve import serve
from rarekin.cli.update import update

COMMANDS: dict[str, list[Callable[..., None]]] = {
    "For analysts, to find and review cases": [fit, serve, review, explain],
    "For engineers, to keep a model at work": [predict, evaluate, drift, update],
    "For researchers, to compare methods": [compare, reproduce],
}


class GroupedCommands(TyperGroup):
    """Its help lists the commands by who needs them."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, commands in COMMANDS.items():
            names = [command.__name__ for command in commands]
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names]
                )


# Plain help: rich's takes as long again to import, and would read the brackets in users' text as markup.
app = typer.Typer(
    cls=GroupedCommands,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        # Typer imports pydantic to check a flag that is left at None, which would double a help's time.
        "default_map": {"help": False},
    },
)
for command in chain(*COMMANDS.values()):
    app.command(cls=GuardedCommand)(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rarekin {__version__}")
        raise typer.Exit


@app.callback()
def _rarekin(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the rare class in a table, with the reasons for each case and similar past ones.

    \b
    A first run:
      rarekin fit last_year.xlsx --target fraud --id claim -o claims.rarekin --report model.html
      rarekin serve claims.rarekin this_week.csv --open
    """
