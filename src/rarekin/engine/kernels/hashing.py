"""Finds the rows that hold the same values."""

from rarekin.engine.compiler import kernel
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.vectors import float_bits

_MIXER = 0x2545F4914F6CDD1D


@kernel
def link_copies(
    rows: Array, among: Array, table: Array, hashes: Array, first: Array, next_copy: Array
) -> None:
    """For each place in `among`: its row's hash, and the first and the next place that holds the same values.

    `table` holds -1, and its length is a power of two above that of `among`.
    """
    n_columns, mask = rows.shape[1], len(table) - 1
    for at in range(len(among)):
        mixed = 0
        for column in range(n_columns):
            # Adding 0 turns -0.0 into 0.0.
            mixed ^= float_bits(rows[among[at], column] + 0.0)
            mixed = (mixed ^ (mixed >> 32 & 0xFFFFFFFF)) * _MIXER + column
        hashes[at] = (mixed ^ (mixed >> 29 & 0x7FFFFFFFF)) * _MIXER
    for at in range(len(among)):
        bucket = hashes[at] >> 32 & mask
        first[at], next_copy[at] = at, -1
        while table[bucket] >= 0:
            latest = table[bucket]
            same = hashes[latest] == hashes[at]
            for column in range(n_columns if same else 0):
                same &= rows[among[latest], column] == rows[among[at], column]
            if same:
                first[at], next_copy[latest] = first[latest], at
                break
            bucket = bucket + 1 & mask
        table[bucket] = at
