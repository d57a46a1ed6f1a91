"""Scoring a batch: bin it once by the trees' own thresholds, pass their crowns, and walk whatever lies below."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.lanes import aligned
from silvics.ensembles.threads import spread
from silvics.ensembles.trees import tiles
from silvics.ensembles.trees.links import weighted_median
from silvics.ensembles.trees.plan import plan_for
from silvics.ensembles.trees.tiles import TILE
from silvics.ensembles.trees.trees import Trees

_FEW_ROWS = 16  # these are quicker walked from the roots than padded to a tile
_WORK_A_THREAD = 1 << 20  # rows times (trees + columns)
_BINNED_ROWS, _BINNED_CELLS = 1 << 16, 1 << 22
_SHALLOW_EXITS, _DEEP_EXITS = 1 << 18, 1 << 23  # bytes: a deep tree must serve many rows while it is in the cache
_WALKED_LEAVES = 1 << 16
_NO_EXITS = np.empty((0, 0, TILE), np.uint8)


class _Block(NamedTuple):
    rows: slice
    codes: np.ndarray
    exits: np.ndarray


class Scorer:
    """Holds nothing of a batch, so threads may share one."""

    def __init__(self, trees: Trees) -> None:
        self.plan, self.values, self.outputs = plan_for(trees), np.ascontiguousarray(trees.values), trees.outputs
        self.shallow = not self.plan.deep and self.values.shape[1] == 1

    def leaves(self, encoder: Encoder, batch: Batch, threads: int) -> np.ndarray:
        out = np.empty((len(self.outputs), len(batch)), np.int32)

        def fill(block: _Block) -> None:
            out[:, block.rows] = self._walk(block, 0, len(out))

        self._each_block(fill, encoder, batch, threads)
        return out

    def add_medians(self, encoder: Encoder, batch: Batch, says: np.ndarray, margins: np.ndarray, threads: int) -> None:
        def add(block: _Block) -> None:
            margins[block.rows] += weighted_median(self.values[self._walk(block, 0, len(says)), 0], says)

        self._each_block(add, encoder, batch, threads)

    def add_values(self, encoder: Encoder, batch: Batch, margins: np.ndarray, threads: int) -> None:
        self._each_block(lambda block: self._add(block, margins[block.rows]), encoder, batch, threads)

    def _add(self, block: _Block, margins: np.ndarray) -> None:
        if self.shallow and len(block.exits):
            sums = aligned((margins.shape[1], len(block.exits) * TILE), np.float64)
            sums[:, : len(margins)] = margins.T
            tiles.add_exits(self.plan, block.exits, self._exit_values, self.outputs, sums)
            margins[:] = sums[:, : len(margins)].T
            return
        step = max(1, _WALKED_LEAVES // len(margins))
        for first in range(0, len(self.outputs), step):
            outputs = self.outputs[first : first + step]
            tiles.add_leaves(self._walk(block, first, len(outputs)), self.values, self._certain, outputs, margins)

    def _walk(self, block: _Block, first: int, trees: int) -> np.ndarray:
        leaves = np.empty((trees, block.rows.stop - block.rows.start), np.int32)
        tiles.walk(self.plan, block.codes, block.exits, first, leaves, np.empty((2, TILE), np.int32))
        return leaves

    def _each_block(self, use: Callable[[_Block], None], encoder: Encoder, batch: Batch, threads: int) -> None:
        def run(stretch: tuple[int, int]) -> None:
            for block in self._blocks(encoder, batch, *stretch):
                use(block)

        work = len(batch) * (len(self.outputs) + len(self.plan.features))
        threads = max(1, min(threads, work // _WORK_A_THREAD, len(batch) // TILE))
        spread(run, pairwise(len(batch) * k // threads for k in range(threads + 1)), threads)

    def _blocks(self, encoder: Encoder, batch: Batch, start: int, stop: int) -> Iterator[_Block]:
        """Each is valid until the next."""
        if stop - start <= _FEW_ROWS:
            if stop > start:
                yield _Block(slice(start, stop), self._codes(encoder, batch, start, stop), _NO_EXITS)
            return
        plan, trees = self.plan, len(self.outputs)
        width = len(plan.features if batch.matrix is not None else encoder.features)
        binned = _tiles(min(stop - start, _BINNED_ROWS, _BINNED_CELLS // (width + 1)))
        together = min(binned, _tiles((_DEEP_EXITS if plan.deep else _SHALLOW_EXITS) // (trees + 1)))
        masks = aligned(len(plan.ranges) * tiles.SET_WORDS, np.uint64)
        beyond = aligned(tiles.SCRATCH_WORDS, np.uint64)
        exits = aligned((together, trees, TILE), np.uint8)
        for first in range(start, stop, binned * TILE):
            last = min(stop, first + binned * TILE)
            codes = self._codes(encoder, batch, first, last)
            for tile in range(0, len(codes), together):
                some, at = codes[tile : tile + together], first + tile * TILE
                tiles.find_exits(plan, some, masks, beyond, exits)
                yield _Block(slice(at, min(last, at + together * TILE)), some, exits[: len(some)])

    def _codes(self, encoder: Encoder, batch: Batch, start: int, stop: int) -> np.ndarray:
        matrix, columns = _matrix(encoder, batch, start, stop, self.plan.features)
        row_stride, column_stride = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
        values = matrix.ravel("K")
        values.flags.writeable = False  # one compiled form for both kinds of array
        edges = self._single_edges if values.dtype == np.float32 else self._double_edges
        codes = aligned((_tiles(stop - start), len(columns), TILE), np.uint8)
        tiles.fill_codes(values, columns * column_stride, row_stride, stop - start, edges, codes)
        return codes

    @cached_property
    def _exit_values(self) -> np.ndarray:
        return self.values[~self.plan.exits, 0]

    @cached_property
    def _certain(self) -> np.ndarray:
        """For each wide leaf that is all one class, that class, and else -1. Most of a forest's are."""
        values = self.values if self.values.shape[1] > 1 else self.values[:0]
        classes = values.argmax(axis=1)
        pure = (np.count_nonzero(values, axis=1) == 1) & (values[np.arange(len(values)), classes] == 1)
        return np.where(pure, classes, -1).astype(np.int32)

    @cached_property
    def _double_edges(self) -> np.ndarray:
        edges = aligned((len(self.plan.edges), 16 + 256), np.float64)
        edges[:, :16], edges[:, 16:] = self.plan.edges[:, 15::16], self.plan.edges
        return edges

    @cached_property
    def _single_edges(self) -> np.ndarray:
        """Rounded down, since a float32 is above an edge just when it is above that."""
        edges = aligned(self._double_edges.shape, np.float32)
        with np.errstate(over="ignore"):
            edges[:] = self._double_edges
            return np.nextafter(edges, np.float32(-np.inf), out=edges, where=edges > self._double_edges)


def _tiles(rows: int) -> int:
    return max(1, -(-rows // TILE))


def _matrix(
    encoder: Encoder, batch: Batch, start: int, stop: int, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """These rows as a float matrix that is contiguous in either order, and each feature's column in it."""
    positions, matrix = encoder.positions(batch), batch.matrix
    if matrix is not None and stop - start < len(batch):
        matrix = matrix[start:stop]
    if positions is None or matrix is None:
        return encoder.encode(Batch(batch.table.slice(start, stop - start), matrix)).T, features
    dense = isinstance(matrix, np.ndarray)
    if dense and matrix.dtype in (np.float32, np.float64) and matrix.flags.forc and matrix.flags.aligned:
        return matrix, positions[features]
    used = matrix[:, positions[features]]
    dtype = np.float32 if np.can_cast(used.dtype, np.float32) else np.float64
    used = used if isinstance(used, np.ndarray) else used.toarray()
    return used.astype(dtype, copy=False), np.arange(len(features))
