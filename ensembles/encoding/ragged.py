"""Encoded rows by feature, in one form for dense and sparse input."""

from typing import Any, NamedTuple

import numpy as np

from silvics.ensembles.encoding.blocks import Block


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
        chosen = matrix.tocsc(copy=True)
        if not np.array_equal(columns, np.arange(matrix.shape[1])):
            chosen = chosen[:, columns]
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

    def block(self) -> Block:
        return Block.packed(np.arange(len(self.starts) - 1), np.diff(self.starts), self.values, self.length)
