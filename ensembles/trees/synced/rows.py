"""A shard, laid out for the grower."""

from functools import partial

import numpy as np

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.table import Shard
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.columns import columns_of, fill_panels
from silvics.ensembles.trees.synced.state import BLOCK_ROWS, PANEL_COLUMNS, Rows

_LEAST_BLOCK_ROWS = 1024


def stored_order(layout: Layout) -> np.ndarray:
    """The encoder's number for each stored feature."""
    return np.argsort(layout.sparse, kind="stable")


def first_cells(layout: Layout) -> np.ndarray:
    return np.cumsum([0, *layout.sizes[stored_order(layout)].tolist(), 1]).astype(np.uint64)


def panel_shape(columns: int) -> tuple[int, int]:
    """Panels and their width. Rows of 8, 16 or 32 bytes never straddle two cache lines."""
    width = 8 if columns <= 8 else 16 if columns <= 16 else PANEL_COLUMNS
    return -(-columns // width), width


def _aligned(shard: Shard, shape: tuple[int, int, int]) -> np.ndarray:
    size = int(np.prod(shape))
    room = shard.space.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].reshape(shape)


def rows_of(shard: Shard, layout: Layout, crew: Crew, nodes: int, planes: int) -> Rows:
    """What costs a pass is made once and kept with the shard."""
    size, space, cells = len(shard), shard.space, shard.cells
    if "rows" not in shard.held:
        columns = columns_of(shard, first_cells(layout))
        panels, width = panel_shape(len(columns.described) - 1)
        by_row = _aligned(shard, (panels, size, width))
        crew.over_rows(partial(fill_panels, shard.codes, columns.places, columns.numbers, by_row), size * (panels > 0))
        sparse = np.flatnonzero(layout.sparse)
        feature_starts = np.searchsorted(cells.features, np.append(sparse, len(layout)).astype(np.int32))
        row_starts = space.empty((size + 1) * bool(len(sparse)), np.int64)
        row_cells = space.empty(len(cells.rows), np.uint32)
        if len(sparse):
            from scipy.sparse import csc_array

            firsts = first_cells(layout)[np.argsort(stored_order(layout))].astype(np.uint32)
            listed = (firsts[cells.features] + cells.codes, cells.rows, feature_starts)
            transposed = csc_array(listed, (size, len(sparse))).tocsr()
            row_starts[:], row_cells[:] = transposed.indptr, transposed.data
        shard.held["rows"] = (
            (shard.codes, by_row, *columns[:2], feature_starts, cells.rows, cells.codes, row_starts, row_cells),
            space.empty(size, np.bool_),
            space.empty(size, np.uint16),
            space.empty(size * bool(len(sparse)), np.uint16),
        )
    table, active, order, places = shard.held["rows"]
    classes = space.empty(size if planes > 1 else 0, np.uint16)
    classes[:] = shard.y[: len(classes)]
    space.rest()
    count = -(-max(-(-size // BLOCK_ROWS), 1) // crew.size) * crew.size
    count = max(1, min(count, size // _LEAST_BLOCK_ROWS))
    blocks, bounds = np.arange(count + 1) * size // count, np.empty((nodes, count, 2), np.int32)
    return Rows._make((*table, active, classes, order, places, blocks, bounds, shard.start))
