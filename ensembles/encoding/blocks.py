"""Some features' values as kernels read them: where they lie, whether in a matrix, in columns or sparse."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import DTypeLike

from silvics.ensembles.intrinsics import prefetch
from silvics.ensembles.kernels import kernel

STRIP_FEATURES = 32
_STRIP_ROWS = 128
_GLANCE_STRIDE = 251


class Block(NamedTuple):
    """Value i of `features[k]` is `values[starts[k] + i * stride]`. If `length` exceeds its size, the rest are zero."""

    features: np.ndarray  # int64, as are the next two
    starts: np.ndarray
    sizes: np.ndarray
    stride: int
    length: int
    values: np.ndarray  # float32 or float64, and read-only so that each has one compiled form

    @staticmethod
    def of_matrix(matrix: np.ndarray, columns: np.ndarray) -> "Block":
        """Some columns of a (rows, columns) array, as features 0 onwards."""
        dtype = np.dtype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64)
        steps_whole = all(stride >= 0 and not stride % dtype.itemsize for stride in matrix.strides)
        if matrix.dtype != dtype or not (steps_whole and matrix.flags.aligned):
            matrix = matrix.astype(dtype)
        down, across = (stride // matrix.itemsize for stride in matrix.strides)
        span = (len(matrix) - 1) * down + (matrix.shape[1] - 1) * across + 1 if matrix.size else 0
        values = np.lib.stride_tricks.as_strided(matrix, (span,), (matrix.itemsize,), writeable=False)
        sizes = np.full(len(columns), len(matrix))
        return Block(np.arange(len(columns)), columns * across, sizes, down, len(matrix), values)

    @staticmethod
    def packed(features: np.ndarray, sizes: np.ndarray, values: np.ndarray, length: int = 0) -> "Block":
        """From each feature's values in turn."""
        frozen = values.view()
        frozen.flags.writeable = False
        return Block(features, starts_of(sizes), sizes, 1, length, frozen)

    @staticmethod
    def of_columns(features: np.ndarray, columns: Sequence[np.ndarray]) -> "Block":
        return Block.packed(features, np.array([len(column) for column in columns]), np.concatenate(columns))

    @staticmethod
    def of_tables(tables: Mapping[int, np.ndarray]) -> "Block":
        """All the entries in some features' tables."""
        return Block.of_columns(np.array(list(tables)), [table.ravel() for table in tables.values()])

    @staticmethod
    def empty(features: int) -> "Block":
        return Block.packed(np.arange(features), np.zeros(features, np.int64), np.empty(0))

    def take(self, entries: np.ndarray) -> "Block":
        return self._replace(features=self.features[entries], starts=self.starts[entries], sizes=self.sizes[entries])

    def thinned(self) -> "Block":
        """Of columns that lie end to end, only the values other than zero, if a glance finds few."""
        glanced = self.values[::_GLANCE_STRIDE]
        if np.count_nonzero(glanced != 0) >= len(glanced) / 8:
            return self
        kept = np.flatnonzero(self.values != 0)
        sizes = np.diff(kept.searchsorted(self.starts), append=len(kept))
        return Block.packed(self.features, sizes, self.values[kept], int(self.sizes[0]))

    def gathered(self, dtype: DTypeLike) -> np.ndarray:
        """A copy of each feature's values in turn."""
        places = starts_of(self.sizes)
        if self.stride == 1 and len(self.values) == self.sizes.sum() and (self.starts == places).all():
            return self.values.astype(dtype)
        out = np.empty(self.sizes.sum(), dtype)
        _gather(self, places, out)
        return out

    def ordered(self) -> np.ndarray:
        """Each feature's values in turn, in ascending order with NaN last."""
        out, longest = self.gathered(self.values.dtype), self.sizes.max(initial=0)
        if len(out) == len(self.sizes) * longest:
            out.reshape(len(self.sizes), longest).sort()
        else:
            for start, stop in pairwise([0, *np.cumsum(self.sizes).tolist()]):
                out[start:stop].sort()
        return out


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of some runs starts, if they lie end to end."""
    return sizes.cumsum() - sizes


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The indices in each of some runs, in turn."""
    return np.repeat(starts - starts_of(sizes), sizes) + np.arange(sizes.sum())


@kernel(inline=True)
def strip_rows(stride: int) -> int:
    """Kernels take STRIP_FEATURES by so many rows at a time, so that a row's cache lines last from one to the next."""
    return _STRIP_ROWS if stride > 1 else 1 << 40


@kernel(inner=True)
def ask_ahead(block: Block, first: int, entry: int, row: int) -> None:
    """Each entry of the strip from `first` asks for its share of the rows that follow those from `row`."""
    if block.stride > 1:
        width = min(block.sizes.size - first, STRIP_FEATURES)
        for ahead in range(row + _STRIP_ROWS + entry - first, row + 2 * _STRIP_ROWS, width):
            for at in range(0, width + 7, 8):
                prefetch(block.values, uint64(block.starts[first + min(at, width - 1)] + ahead * block.stride))


@kernel
def _gather(block: Block, places: np.ndarray, out: np.ndarray) -> None:
    values, stride, step = block.values, block.stride, strip_rows(block.stride)
    for first in range(0, places.size, STRIP_FEATURES):
        for row in range(0, max(block.length, 1), step):
            for entry in range(first, min(first + STRIP_FEATURES, places.size)):
                start, place = block.starts[entry], places[entry]
                ask_ahead(block, first, entry, row)
                for at in range(row, min(row + step, block.sizes[entry])):
                    out[uint64(place + at)] = values[uint64(start + at * stride)]


def transposed(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some columns of a (rows, columns) array, as (columns, rows) float64."""
    if len(matrix) < _STRIP_ROWS:
        return np.ascontiguousarray(matrix.T[columns], np.float64)
    return Block.of_matrix(matrix, columns).gathered(np.float64).reshape(len(columns), len(matrix))
