"""Rounds rows and queries to 16-bit integers, for the scan by dot products."""

import numpy as np

from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.products import Rounded, round_pieces
from rarekin.engine.threads import run_blocks, spans
from rarekin.engine.tree import aligned, lanes_of

_BLOCK_VALUES = 1 << 19


def rounded_rows(coordinates: Array, n_jobs: int | None) -> Rounded:
    n_pieces, n_columns, lanes = coordinates.shape
    steps, norms = (aligned((n_pieces * lanes,), np.float32) for _ in range(2))
    rounded = Rounded(aligned((n_pieces, -(-n_columns // 2), lanes), np.int32), steps, norms)
    runs = spans(n_pieces, -(-_BLOCK_VALUES // (n_columns * lanes)))
    run_blocks(lambda run: round_pieces(coordinates, run.start, run.stop, rounded), runs, n_jobs, "Indexing")
    return rounded


def rounded_queries(points: Array) -> Rounded:
    """They are rounded as pieces of rows would be, and then stored a line each."""
    (count, n_columns), lanes = points.shape, lanes_of(np.float32)
    padded = np.zeros((-(-count // lanes) * lanes, n_columns), np.float32)
    padded[:count] = points
    pairs, steps, norms = rounded_rows(padded.reshape(-1, lanes, n_columns).transpose(0, 2, 1).copy(), 1)
    return Rounded(pairs.transpose(0, 2, 1).copy().reshape(len(padded), -1), steps, norms)
