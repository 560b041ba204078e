"""Random draws inside compiled code. The same seed gives the same draws on any machine and thread."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarekin.engine.compiler import helper

Array = NDArray[Any]


@helper
def draw(state: Array) -> float:
    """From 0 up to 1, by a linear congruence with Knuth's constants."""
    state[0] = state[0] * 6364136223846793005 + 1442695040888963407
    return float(state[0] >> 32 & 0xFFFFFFFF) / 2.0**32


@helper
def draw_place(state: Array, running_odds: Array) -> int:
    """A place in an array of odds, given as their running sum."""
    goal, low, high = draw(state) * running_odds[-1], 0, len(running_odds) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if running_odds[middle] > goal else (middle + 1, high)
    return low


@helper
def draw_slope(state: Array, paired_share: float) -> np.float32:
    """What a split multiplies its second column by: 1 or -1 for this share of splits, else 0."""
    luck = draw(state)
    return np.float32(0 if luck >= paired_share else 1 if 2 * luck < paired_share else -1)
