"""Finds duplicate rows with an open-addressing hash table."""

from rarekin.core.arrays import Array
from rarekin.engine.compiler import kernel
from rarekin.engine.kernels.simd import float_bits

_MULTIPLIER = 0x2545F4914F6CDD1D


@kernel
def link_duplicates(
    rows: Array, subset: Array, table: Array, hashes: Array, first: Array, next_duplicate: Array
) -> None:
    """For each entry of `subset`: its row's hash, and the first and the next entry with the same values.

    `table` holds -1, and its length is a power of two above that of `subset`.
    """
    n_columns, mask = rows.shape[1], len(table) - 1
    for i in range(len(subset)):
        hashed = 0
        for column in range(n_columns):
            # Adding 0 turns -0.0 into 0.0.
            hashed ^= float_bits(rows[subset[i], column] + 0.0)
            hashed = (hashed ^ (hashed >> 32 & 0xFFFFFFFF)) * _MULTIPLIER + column
        hashes[i] = (hashed ^ (hashed >> 29 & 0x7FFFFFFFF)) * _MULTIPLIER
    for i in range(len(subset)):
        bucket = hashes[i] >> 32 & mask
        first[i], next_duplicate[i] = i, -1
        while table[bucket] >= 0:
            latest = table[bucket]
            same = hashes[latest] == hashes[i]
            for column in range(n_columns if same else 0):
                same &= rows[subset[latest], column] == rows[subset[i], column]
            if same:
                first[i], next_duplicate[latest] = first[latest], i
                break
            bucket = bucket + 1 & mask
        table[bucket] = i
