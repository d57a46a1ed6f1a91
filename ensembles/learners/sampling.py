"""Which rows and features a round sees. Every draw is keyed by the round and the row's position."""

import numpy as np
from numba import float32, uint64

from silvics.ensembles.encoding.folds import UNUSED
from silvics.ensembles.exact import uniform, uniforms
from silvics.ensembles.kernels import kernel


@kernel
def draw_rows(
    folds: np.ndarray, lowest: int, share: float, key: int, position: int, active: np.ndarray, start: int, stop: int
) -> None:
    """Activate a share of the rows in folds from `lowest` up."""
    for row in range(uint64(start), uint64(stop)):
        active[row] = (folds[row] >= lowest) & (folds[row] != UNUSED) & (uniform(key, uint64(position) + row) < share)


@kernel
def gradient_sizes(pairs: np.ndarray, out: np.ndarray) -> None:
    for row in range(uint64(out.size)):
        size = float32(0)
        for output in range(len(pairs)):
            size += abs(pairs[output, row + row])
        out[row] = size


@kernel
def draw_one_side(
    sizes: np.ndarray, threshold: float, share: float, key: int, position: int, pairs: np.ndarray, active: np.ndarray
) -> None:
    """Keep the rows above the threshold, and a share of the others, which then stand for them all (GOSS)."""
    for row in range(uint64(sizes.size)):
        if sizes[row] <= threshold:
            active[row] &= uniform(key, uint64(position) + row) < share
            for output in range(len(pairs)):
                pairs[output, row + row] /= share
                pairs[output, row + row + uint64(1)] /= share


def draw_features(usable: np.ndarray, count: int, key: int) -> np.ndarray:
    """A mask of `count` of the usable features."""
    candidates, chosen = np.flatnonzero(usable), np.zeros(len(usable), bool)
    chosen[candidates[np.argsort(uniforms(key, candidates), kind="stable")[:count]]] = True
    return chosen
