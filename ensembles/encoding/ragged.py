"""Encoded rows by feature, in one form for dense and sparse input."""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.kernels import kernel

_TILE_ROWS = 64


class Ragged(NamedTuple):
    """Feature f's values are `values[starts[f]:starts[f + 1]]`: all `length` rows, or those in `rows` and else zero."""

    length: int
    starts: np.ndarray  # (features + 1,) int64
    values: np.ndarray  # float64
    rows: np.ndarray | None = None

    @staticmethod
    def of_dense(table: np.ndarray) -> "Ragged":
        return Ragged(table.shape[1], np.arange(len(table) + 1) * table.shape[1], table.reshape(-1))

    @staticmethod
    def of_sparse(matrix: Any, columns: np.ndarray) -> "Ragged":
        chosen = matrix.tocsc()[:, columns]
        chosen.sum_duplicates()
        return Ragged(matrix.shape[0], chosen.indptr.astype(np.int64), chosen.data.astype(np.float64), chosen.indices)

    def owners(self) -> np.ndarray:
        """The feature of each value."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def dense(self) -> np.ndarray:
        """(features, length)."""
        if self.rows is None:
            return self.values.reshape(len(self.starts) - 1, self.length)
        table = np.zeros((len(self.starts) - 1, self.length))
        table[self.owners(), self.rows] = self.values
        return table

    def ordered(self) -> "Ragged":
        """Each feature's values in ascending order, NaN last. Which row held each is lost."""
        if self.rows is None:
            return Ragged.of_dense(np.sort(self.dense(), axis=1))
        return self._replace(values=self.values[np.lexsort((self.values, self.owners()))])


@kernel
def _transpose(matrix: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """A tile at a time, so that the rows read stay in the cache."""
    for start in range(0, len(matrix), _TILE_ROWS):
        for feature in range(uint64(columns.size)):
            column = uint64(columns[feature])
            for row in range(uint64(start), uint64(min(start + _TILE_ROWS, len(matrix)))):
                out[feature, row] = matrix[row, column]


def transposed(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some columns of a (rows, columns) array, as (columns, rows) float64."""
    if matrix.dtype not in (np.float32, np.float64) or not matrix.flags.c_contiguous or len(matrix) < _TILE_ROWS:
        return np.ascontiguousarray(matrix.T[columns], np.float64)
    out, frozen = np.empty((len(columns), len(matrix))), matrix.view()
    frozen.flags.writeable = False  # one compiled form for both kinds of array
    _transpose(frozen, columns, out)
    return out
