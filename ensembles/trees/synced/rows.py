"""A shard, laid out for the grower."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.table import Shard
from silvics.ensembles.kernels import kernel
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.state import BLOCK_ROWS, PANEL_COLUMNS, Rows

_TILE_ROWS = 256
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


class Places(NamedTuple):
    """Where each dense feature lies in a row: its code times its stride is part of one column's byte."""

    columns: np.ndarray  # int64, counted through all panels
    strides: np.ndarray  # int64

    @staticmethod
    def of(layout: Layout) -> "Places":
        """A feature joins the first column of its panel that has room for it, so that one sum serves them all."""
        columns, strides, earlier, sizes = [], [], 0, list[int]()
        for size in layout.sizes[~layout.sparse].tolist():
            fitting = (at for at, codes in enumerate(sizes) if codes * size <= 256)
            column = next(fitting, len(sizes)) if size <= 128 else len(sizes)
            if column == PANEL_COLUMNS:
                column, earlier, sizes = 0, earlier + column, []
            sizes += [1] * (column == len(sizes))
            columns.append(earlier + column)
            strides.append(sizes[column])
            sizes[column] *= size
        return Places(np.array(columns, np.int64), np.array(strides, np.int64))

    @property
    def width(self) -> int:
        return int(self.columns.max(initial=-1)) + 1

    def panels(self, features: int) -> np.ndarray:
        """As `Growth.panels`, for this many dense and sparse features."""
        firsts = np.arange(0, self.width + PANEL_COLUMNS, PANEL_COLUMNS)
        starts = np.searchsorted(self.columns // PANEL_COLUMNS, np.arange(len(firsts)))
        return np.column_stack([starts, [*starts[1:], features], np.clip(self.width - firsts, 0, PANEL_COLUMNS)])


@kernel
def _fill_panels(by_column: np.ndarray, places: Places, by_row: np.ndarray, start: int, stop: int) -> None:
    width = by_row.shape[2]
    for tile in range(start, stop, _TILE_ROWS):
        first, last = uint64(tile), uint64(min(tile + _TILE_ROWS, stop))
        for row in range(first, last if len(by_row) else first):
            for place in range(uint64(width)):
                by_row[-1, row, place] = 0
        for feature in range(len(by_column)):
            codes, column, stride = by_column[feature], places.columns[feature], places.strides[feature]
            panel, place = by_row[column // width], uint64(column % width)
            for row in range(first, last):
                panel[row, place] = codes[row] if stride == 1 else panel[row, place] + codes[row] * stride


def _aligned(shard: Shard, shape: tuple[int, int, int]) -> np.ndarray:
    size = int(np.prod(shape))
    room = shard.space.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].reshape(shape)


def rows_of(shard: Shard, layout: Layout, places: Places, crew: Crew, nodes: int, planes: int) -> Rows:
    """What costs a pass is made once and kept with the shard. Validation rows only ever go down finished trees."""
    size, space, cells = len(shard), shard.space, shard.cells
    if "rows" not in shard.held:
        panels, width = panel_shape(places.width)
        by_row = _aligned(shard, (panels, size * (shard.part == 0), width))
        crew.over_rows(lambda start, stop: _fill_panels(shard.codes, places, by_row, start, stop), by_row.shape[1])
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
            space.empty(size, np.uint16),
        )
    table, active, order = shard.held["rows"]
    classes = space.empty(size if planes > 1 else 0, np.uint16)
    classes[:] = shard.y[: len(classes)]
    space.rest()
    count = -(-max(-(-size // BLOCK_ROWS), 1) // crew.size) * crew.size
    count = max(1, min(count, size // _LEAST_BLOCK_ROWS))
    blocks, bounds = np.arange(count + 1) * size // count, np.empty((nodes, count, 2), np.int32)
    return Rows._make((*table, active, classes, order, blocks, bounds, shard.start))
