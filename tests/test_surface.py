"""The public names, arguments, returned types and flags are a promise. `surface.txt` records them.

A release may add lines, and fields or arguments with defaults at the end of a line. Nothing else may
change. To print today's: python tests/test_surface.py
"""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import numpy as np
import typer

import rarekin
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


def returned_values():
    """One value of each type that public calls return, since users have no other way to get them."""
    X, y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3 == 0
    model, comparison = rarekin.RareClassifier().fit(X, y), rarekin.compare([(X, y)] * 2, "knn,dnn", n_jobs=1)
    yield "RareClassifier.quality_", model.quality_
    yield "RareClassifier.quality_.auc", model.quality_.auc
    yield "RareClassifier.held_out_", model.held_out_
    yield "DNNClassifier.mapping()", rarekin.DNNClassifier().fit(X, y).mapping(X[0])
    yield "compare()", comparison
    yield "stats.friedman()", comparison.friedman()


def returned_lines(source, value):
    kind = type(value)
    is_tuple = isinstance(value, tuple)
    names = kind._fields if is_tuple else [field.name for field in dataclasses.fields(kind)]
    yield f"rarekin.{source} -> {kind.__name__}({', '.join(names)}){', a tuple' * is_tuple}"
    for key in sorted(set(vars(kind)) - {*names, "export", "restore"}):  # Those two serve the model file.
        if not key.startswith("_"):
            method = getattr(kind, key)
            yield f"rarekin.{source}.{key}{signature(method) if callable(method) else ''}"


def surface():
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            yield from lines_of(f"{module.__name__}.{name}", getattr(module, name))
    for source, value in returned_values():
        yield from returned_lines(source, value)
    yield from command_lines("$ rarekin", typer.main.get_command(app))


def test_the_surface_is_as_recorded():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")
