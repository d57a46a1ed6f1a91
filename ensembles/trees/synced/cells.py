"""Arithmetic on ranges of a histogram's cells."""

import numpy as np
from numba import int64

from silvics.ensembles.across import running, summed
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import count_of, load, repeated, store, store_where
from silvics.ensembles.trees.synced.vectors import LANES, load_cells


@kernel(inner=True)
def total_of(cells: np.ndarray, first: int, last: int) -> tuple[int, int]:
    gradients = hessians = repeated(int64(0))
    for at in range(first, last, LANES):
        gradient, hessian = load_cells(cells, at, last)
        gradients, hessians = gradients + gradient, hessians + hessian
    return summed(gradients), summed(hessians)


@kernel(inline=True)
def list_in_use(cells: np.ndarray, size: int, packed: bool, out: np.ndarray) -> int:
    """List the places of the cells that are not 0, and return how many. `packed` ones are a word each, and padded."""
    places, used = running(repeated(int64(-1)), repeated(int64(1))), 0
    for at in range(0, size, LANES):
        if packed:
            words = load(cells, at)
        else:
            gradients, hessians = load_cells(cells, at, size)
            words = gradients | hessians
        in_use = (words > 0) | (words < 0)
        store_where(out, used, places + at, in_use)
        used += count_of(in_use)
    return used


@kernel(inner=True)
def combine(into: np.ndarray, kept: int, other: np.ndarray, sign: int, first: int, last: int) -> None:
    """Cells `first` to `last` of `into` become themselves if `kept`, plus `other`'s with a sign of 1, -1 or 0."""
    for plane in range(len(into)):
        start = 2 * (plane * into.shape[1] + first)
        whole = (last - first) & -(LANES // 2)
        for at in range(start, start + 2 * whole, LANES):
            words = load(into, at) if kept else repeated(int64(0))
            store(into, at, words + load(other, at) if sign > 0 else words - load(other, at) if sign else words)
        for cell in range(first + whole, last):
            for half in range(2):
                into[plane, cell, half] = into[plane, cell, half] * kept + other[plane, cell, half] * sign
