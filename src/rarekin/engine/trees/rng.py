"""Random draws inside compiled code. The same seed gives the same draws on any machine and thread."""

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined


@inlined
def uniform(state: Array) -> float:
    """Uniform on [0, 1), from a linear congruential generator with Knuth's constants."""
    state[0] = state[0] * 6364136223846793005 + 1442695040888963407
    return float(state[0] >> 32 & 0xFFFFFFFF) / 2.0**32


@inlined
def draw_index(state: Array, cumulative: Array) -> int:
    """An index, drawn with the probabilities whose cumulative sum is given."""
    target, low, high = uniform(state) * cumulative[-1], 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative[middle] > target else (middle + 1, high)
    return low


@inlined
def draw_slope(state: Array, oblique_share: float) -> np.float32:
    """The coefficient of a split's second feature: 1 or -1 for this share of splits, else 0."""
    drawn = uniform(state)
    return np.float32(0 if drawn >= oblique_share else 1 if 2 * drawn < oblique_share else -1)
