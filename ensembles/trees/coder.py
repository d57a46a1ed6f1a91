"""From a batch's values to the byte codes of a plan, shaped (tiles, columns, 512)."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numba import uint8, uint64
from scipy.sparse import csr_array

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

Writer = Callable[[int, int, np.ndarray], None]  # skips some rows, and writes the codes of so many more


class Coder:
    def __init__(self, plan: Plan) -> None:
        self._features, self._edges = plan.features, plan.edges
        self._counts = np.count_nonzero(plan.edges < np.inf, axis=1)

    def writer(self, encoder: Encoder, batch: Batch, start: int, stop: int) -> Writer:
        """For rows from `start` to `stop`. A sparse matrix, or one of floats, is read where it lies."""
        positions, matrix = encoder.positions(batch), batch.matrix
        if positions is not None and isinstance(matrix, csr_array):
            return partial(self._write_sparse, matrix, self._spans(positions, matrix.shape[1]), start)
        if matrix is not None and stop - start < len(batch):
            matrix = matrix[start:stop]
        if positions is None or matrix is None:
            matrix, columns = encoder.encode(Batch(batch.table.slice(start, stop - start), matrix)).T, self._features
        elif matrix.dtype in (np.float32, np.float64) and matrix.flags.aligned and min(matrix.strides) >= 0:
            columns = positions[self._features]
        else:
            matrix, columns = matrix[:, positions[self._features]], np.arange(len(self._features))
        return partial(self._write_dense, Block.of_matrix(matrix, columns))

    def _write_dense(self, block: Block, skipped: int, rows: int, codes: np.ndarray) -> None:
        edges = self._narrow_edges if block.values.dtype == np.float32 else self._edges
        firsts, strip = block.starts + skipped * block.stride, np.zeros(_STRIP, edges.dtype)
        _fill_dense(block.values, firsts, block.stride, rows, edges, self._counts, strip, codes)

    def _write_sparse(
        self, matrix: csr_array, spans: np.ndarray, start: int, skipped: int, rows: int, codes: np.ndarray
    ) -> None:
        ends = matrix.indptr[start + skipped : start + skipped + rows + 1].astype(np.int64)
        cells = slice(ends[0], ends[-1])
        codes[..., :rows] = self._zero_codes
        _fill_sparse(ends - ends[0], matrix.indices[cells], matrix.data[cells].astype(float), spans, self._edges, codes)

    def _spans(self, positions: np.ndarray, width: int) -> np.ndarray:
        """Where the plan's columns start and stop, for each of a matrix's."""
        spans = np.zeros((width, 2), np.uint32)
        spans[positions[self._features]] = self._own_spans
        return spans

    @cached_property
    def _own_spans(self) -> np.ndarray:
        return np.searchsorted(self._features, self._features[:, None] + [0, 1])

    @cached_property
    def _zero_codes(self) -> np.ndarray:
        return (1 + np.count_nonzero(self._edges < 0, axis=1, keepdims=True)).astype(np.uint8)

    @cached_property
    def _narrow_edges(self) -> np.ndarray:
        edges = aligned(self._edges.shape, np.float32)
        edges[:] = narrowed(self._edges)
        return edges


@kernel
def _fill_dense(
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


@kernel
def _fill_sparse(
    ends: np.ndarray, indices: np.ndarray, values: np.ndarray, spans: np.ndarray, edges: np.ndarray, codes: np.ndarray
) -> None:
    """Write the codes of a matrix's stored cells, of which no two are in one place."""
    for row in range(ends.size - 1):
        for cell in range(uint64(ends[row]), uint64(ends[row + 1])):
            value, index = values[cell], uint64(indices[cell])
            for column in range(spans[index, 0], spans[index, 1]):
                first = at = column * edges.shape[1]
                while edges.flat[uint64(at + 15)] < value:
                    at += 16
                code = at - first + count_below(edges, at, value) + (value == value)
                codes[uint64(row // TILE), column, uint64(row % TILE)] = code
