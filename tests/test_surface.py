"""The public names, arguments and flags are a promise. `surface.txt` records them, a line each.

A release may add lines, and arguments with defaults at the end of a line. Nothing else may change.
To print today's: python tests/test_surface.py
"""

import inspect
from importlib import import_module
from pathlib import Path

import typer

from rarekin.cli.app import app

MODULES = ["rarekin", "rarekin.cluster", "rarekin.datasets", "rarekin.rivals", "rarekin.stats"]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])


def lines_of(name, item):
    if inspect.isclass(item) and issubclass(item, Exception):
        yield f"{name} is a {item.__base__.__name__}"
        return
    yield f"{name}{signature(item)}"
    # What scikit-learn's base classes bring is theirs to promise.
    ours = [kind for kind in getattr(item, "__mro__", []) if kind.__module__.startswith("rarekin")]
    for key in sorted({key for kind in ours for key in vars(kind)}):
        if not key.startswith("_") and not key.endswith("_request"):
            method = getattr(item, key)
            yield f"{name}.{key}{signature(method) if callable(method) else ''}"


def command_lines(name, command):
    for option in command.params:
        repeated = "..." if option.multiple or option.nargs == -1 else ""
        default = "required" if option.required else f"default {option.default!r}"
        yield f"{name} {'/'.join(option.opts + option.secondary_opts)}{repeated}: {default}"
    for key, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(f"{name} {key}", subcommand)


def surface():
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            yield from lines_of(f"{module.__name__}.{name}", getattr(module, name))
    yield from command_lines("$ rarekin", typer.main.get_command(app))


def test_the_surface_is_as_recorded():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")
