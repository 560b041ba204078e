"""Bundled tables. Their sources are in `data/CREDITS.md`; in each the target is `class`."""

from pathlib import Path

from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean

__all__ = ["names", "path"]

_FOLDER = Path(__file__).parent / "data"


def names() -> list[str]:
    """`credit_data`, a business table with text and gaps, and the numeric sets of the DNN study."""
    return sorted(file.stem for file in _FOLDER.glob("*.csv"))


def path(name: str) -> Path:
    """The CSV file of a bundled table, to hand to `read_table` or to a command."""
    if name not in names():
        raise RarekinError(f"There is no bundled table {name!r}." + did_you_mean(name, names()))
    return _FOLDER / f"{name}.csv"
