"""From a batch's values to the byte codes of a plan, shaped (tiles, columns, 512)."""

from functools import cached_property

import numpy as np
from numba import uint8, uint64

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.bins import narrowed
from silvics.ensembles.encoding.blocks import Block
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.intrinsics import prefetch
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import aligned, count_below, load_64, repeated, store, where
from silvics.ensembles.trees.plan import TILE, Plan

_STRIP = 64  # rows binned together: few enough that their cache lines last from one column to the next
_FEW_EDGES = 40  # comparing a strip with each of these is quicker than searching for each row


class Coder:
    def __init__(self, plan: Plan) -> None:
        self._features, self._edges = plan.features, plan.edges
        self._counts = np.count_nonzero(plan.edges < np.inf, axis=1)

    def read(self, encoder: Encoder, batch: Batch, start: int, stop: int) -> Block:
        """The values of each column in these rows. A matrix of floats is not copied."""
        positions, matrix = encoder.positions(batch), batch.matrix
        if matrix is not None and stop - start < len(batch):
            matrix = matrix[start:stop]
        if positions is None or matrix is None:
            encoded = encoder.encode(Batch(batch.table.slice(start, stop - start), matrix))
            return Block.of_matrix(encoded.T, self._features)
        dense = isinstance(matrix, np.ndarray)
        if dense and matrix.dtype in (np.float32, np.float64) and matrix.flags.aligned and min(matrix.strides) >= 0:
            return Block.of_matrix(matrix, positions[self._features])
        used = matrix[:, positions[self._features]]
        return Block.of_matrix(used if isinstance(used, np.ndarray) else used.toarray(), np.arange(used.shape[1]))

    def write(self, block: Block, start: int, rows: int, codes: np.ndarray) -> None:
        """The codes of so many rows from `start` on."""
        edges = self._narrow_edges if block.values.dtype == np.float32 else self._edges
        firsts, strip = block.starts + start * block.stride, np.zeros(_STRIP, edges.dtype)
        _fill(block.values, firsts, block.stride, rows, edges, self._counts, strip, codes)

    @cached_property
    def _narrow_edges(self) -> np.ndarray:
        edges = aligned(self._edges.shape, np.float32)
        edges[:] = narrowed(self._edges)
        return edges


@kernel
def _fill(
    values: np.ndarray,
    firsts: np.ndarray,
    stride: int,
    rows: int,
    edges: np.ndarray,
    counts: np.ndarray,
    strip: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Row r of column c is `values[firsts[c] + r * stride]`. A strip meets every 16th edge, then each row 16."""
    for start in range(0, rows, _STRIP):
        size = uint64(min(_STRIP, rows - start))
        for column in range(firsts.size):
            at, gap = firsts[column] + start * stride, 1 if counts[column] <= _FEW_EDGES else 16
            for row in range(_STRIP, 2 * _STRIP, 16):  # the columns that share a cache line ask for a row each
                prefetch(values, at + (row + (firsts[column] & 15)) * stride)
            for row in range(size):
                strip[row] = values[uint64(at) + row * uint64(stride)]
            numbers, out = load_64(strip, 0), codes[start // TILE, column, start % TILE :]
            code = where(numbers >= -np.inf, repeated(uint8(1)), 0)
            for edge in range(uint64(gap - 1), uint64(counts[column]), uint64(gap)):
                code = where(numbers > edges[column, edge], code + gap, code)
            store(out, 0, code)
            if gap > 1:
                for row in range(size):
                    out[row] += count_below(edges, column * edges.shape[1] + (out[row] & 240), strip[row])
