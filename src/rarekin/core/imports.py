"""Imports heavy modules quickly."""

import gc
from importlib import import_module


def import_for_good(*modules: str) -> None:
    """Without sweeping for garbage what they build, which would take a fifth of a short run."""
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()
