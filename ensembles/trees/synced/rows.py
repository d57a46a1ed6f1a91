"""A shard, laid out for the grower."""

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.table import Shard
from silvics.ensembles.kernels import kernel
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.state import BLOCK_ROWS, PANEL_FEATURES, Rows

_TILE_ROWS = 256
_LEAST_BLOCK_ROWS = 1024


def stored_order(layout: Layout) -> np.ndarray:
    """The encoder's number for each stored feature."""
    return np.argsort(layout.sparse, kind="stable")


def first_cells(layout: Layout) -> np.ndarray:
    return np.cumsum([0, *layout.sizes[stored_order(layout)].tolist(), 1]).astype(np.uint64)


def panel_shape(dense: int) -> tuple[int, int]:
    """Panels and their width. Rows of 8, 16 or 32 bytes never straddle two cache lines."""
    width = 8 if dense <= 8 else 16 if dense <= 16 else PANEL_FEATURES
    return -(-dense // width), width


@kernel
def _fill_panels(by_column: np.ndarray, by_row: np.ndarray, start: int, stop: int) -> None:
    width = by_row.shape[2]
    for tile in range(start, stop, _TILE_ROWS):
        for feature in range(len(by_column)):
            column, panel, place = by_column[feature], by_row[feature // width], uint64(feature % width)
            for row in range(uint64(tile), uint64(min(tile + _TILE_ROWS, stop))):
                panel[row, place] = column[row]
        for place in range(len(by_column) % width or width, width):
            for row in range(uint64(tile), uint64(min(tile + _TILE_ROWS, stop))):
                by_row[-1, row, uint64(place)] = 0


def _aligned(shard: Shard, shape: tuple[int, int, int]) -> np.ndarray:
    size = int(np.prod(shape))
    room = shard.space.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].reshape(shape)


def rows_of(shard: Shard, layout: Layout, crew: Crew, nodes: int, planes: int) -> Rows:
    """What costs a pass is made once and kept with the shard. Validation rows only ever go down finished trees."""
    size, dense, space, cells = len(shard), len(shard.codes), shard.space, shard.cells
    if "rows" not in shard.held:
        panels, width = panel_shape(dense)
        by_row = _aligned(shard, (panels, size * (shard.part == 0), width))
        crew.over_rows(lambda start, stop: _fill_panels(shard.codes, by_row, start, stop), by_row.shape[1])
        sparse = np.flatnonzero(layout.sparse)
        column_starts = np.searchsorted(cells.features, np.append(sparse, len(layout)).astype(np.int32))
        row_starts = space.empty((size + 1) * bool(len(sparse)), np.int64)
        row_cells = space.empty(len(cells.rows), np.uint32)
        if len(sparse):
            from scipy.sparse import csc_array

            firsts = first_cells(layout)[np.argsort(stored_order(layout))].astype(np.uint32)
            listed = (firsts[cells.features] + cells.codes, cells.rows, column_starts)
            transposed = csc_array(listed, (size, len(sparse))).tocsr()
            row_starts[:], row_cells[:] = transposed.indptr, transposed.data
        shard.held["rows"] = (
            (shard.codes, by_row, column_starts, cells.rows, cells.codes, row_starts, row_cells),
            space.empty(size, np.bool_),
            space.empty(size, np.uint32),
        )
    table, active, order = shard.held["rows"]
    classes = space.empty(size if planes > 1 else 0, np.uint16)
    classes[:] = shard.y[: len(classes)]
    space.rest()
    count = -(-max(-(-size // BLOCK_ROWS), 1) // crew.size) * crew.size
    count = max(1, min(count, size // _LEAST_BLOCK_ROWS))
    blocks, bounds = np.arange(count + 1) * size // count, np.empty((nodes, count, 2), np.int32)
    return Rows._make((*table, active, classes, order, blocks, bounds, shard.start))
