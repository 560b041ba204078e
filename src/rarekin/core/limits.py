"""The sizes above which rarekin refuses its input. Each is well above real use."""

from rarekin.core.errors import RarekinError

COLUMNS = 20_000
CLASSES = 1_000
CELL_CHARACTERS = 100_000
LINE_CHARACTERS = 10_000_000
# Of a table that is held whole, as training rows are. What is read in batches can have any length.
TABLE_CELLS = 500_000_000
TABLE_TEXT_BYTES = 16 << 30

# A few bytes can describe a vast table by leaving cells out.
WORKBOOK_EMPTY_CELLS = 20_000_000
ARFF_CELLS = 200_000_000

# Sizes once unpacked: a small archive can hold a huge file.
WORKBOOK_BYTES = 1 << 30
UNPACKED_BYTES = 4 << 30  # Of a compressed Parquet or Arrow file, which is unpacked to disk.
MODEL_BYTES = 16 << 30
MANIFEST_BYTES = 64 << 20


def require(found: int, limit: int, what: str, advice: str = "") -> None:
    """Refuse a size above its limit. `what` starts the sentence: "The number of columns in a.csv"."""
    if found > limit:
        raise RarekinError(f"{what} is {found:,}, and rarekin's limit is {limit:,}. {advice}".rstrip())
