"""The first thing that a comparison's worker process runs, so this module itself imports nothing heavy."""

import gc
from importlib import import_module


def start_worker() -> None:
    # What the libraries build lasts as long as the process, and sweeping it slows both its start and its end.
    gc.disable()
    import_module("rarekin.comparison.runner")
    gc.freeze()
    gc.enable()
