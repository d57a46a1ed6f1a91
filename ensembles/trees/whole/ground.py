"""The rows that trees grow on, in the three forms that nodes of different sizes read fastest."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint8

from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import aligned, repeated, store, viewed
from silvics.ensembles.threads import spread
from silvics.ensembles.trees.whole.rarities import RARE_SHARE, Rarities
from silvics.ensembles.trees.whole.vectors import NEAR, converted, load_8

_STRIP = 256  # rows turned together, so that they stay in the cache
_TASK_CELLS = 1 << 22


class Sample(NamedTuple):
    columns: np.ndarray  # (features, rows) uint8
    y: np.ndarray  # (rows,) float64
    weights: np.ndarray  # (rows,) float32

    @staticmethod
    def empty(rows: int, features: int) -> "Sample":
        """With spare bytes after the codes, which are read 8 at a time."""
        columns = np.ndarray((features, rows), np.uint8, np.empty(features * rows + 8, np.uint8))
        return Sample(columns, np.empty(rows), np.empty(rows, np.float32))


class Codes(NamedTuple):
    flat: np.ndarray  # uint8
    row_step: int
    feature_step: int


class Ground(NamedTuple):
    """A large node reads columns, or only their rare cells. A small one reads many features of few rows."""

    by_column: Codes
    by_row: Codes
    rarities: Rarities
    y: np.ndarray
    weights: np.ndarray  # at most 1

    @staticmethod
    def of(sample: Sample, glance: Sample, threads: int) -> "Ground":
        """The sample must come from `Sample.empty`. The glance is a few rows, the same wherever a tree grows."""
        features, rows = sample.columns.shape
        width = features + 7 & ~7
        by_row, step = aligned((rows + 8) * width + NEAR, np.uint8), _STRIP * (_TASK_CELLS // (_STRIP * width) + 1)

        def turn(start: int) -> None:
            _turn(sample.columns, start, min(start + step, rows), width, np.empty(64, np.uint8), by_row)

        spread(turn, range(0, rows, step), threads)
        by_column, rarities = Codes(sample.columns.reshape(-1), 1, rows), Rarities.of(sample.columns, glance.columns)
        return Ground(by_column, Codes(by_row, width, 1), rarities, sample.y, sample.weights)


def bytes_a_row(features: int) -> int:
    return 2 * features + int(5 * RARE_SHARE * features) + 20


@kernel
def _turn(columns: np.ndarray, start: int, stop: int, width: int, tile: np.ndarray, by_row: np.ndarray) -> None:
    """Transpose some rows, in tiles of 8 by 8."""
    features, rows = columns.shape
    for strip in range(start, stop, _STRIP):
        for first in range(0, features, 8):
            for row in range(strip, min(strip + _STRIP, stop), 8):
                words = repeated(0)
                for k in range(8):
                    words |= converted(load_8(columns, min(first + k, features - 1) * rows + row), int64) << 8 * k
                store(tile, 0, viewed(words, uint8))
                for k in range(8):
                    store(by_row, (row + k) * width + first, load_8(tile, 8 * k))
