"""Histograms and partitions for the mostly-zero features, at a cost that follows their other cells.

A histogram's last cell is the total of its rows.
"""

import numpy as np
from numba import int32, int64, uint64

from silvics.ensembles.intrinsics import add_cell, cell_of, widened
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.cells import total_of
from silvics.ensembles.trees.synced.state import Record, Records, Rows

_CELLS_A_ROW = 8  # of a feature, that are read in the time that it takes to find one row's own


@kernel(inline=True)
def _first_at_least(ordered: np.ndarray, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[uint64(middle)] < value else (low, middle)
    return low


@kernel(inner=True)
def _cells_between(cell_rows: np.ndarray, starts: np.ndarray, feature: int, start: int, stop: int) -> tuple[int, int]:
    """The run of a sparse feature's cells that lie in rows `start` to `stop`."""
    first = _first_at_least(cell_rows, starts[feature], starts[feature + 1], start)
    return first, _first_at_least(cell_rows, first, starts[feature + 1], stop)


@kernel(inline=True)
def add_by_row(cells: np.ndarray, rows: Rows, pairs: np.ndarray, order: np.ndarray, count_bits: int) -> None:
    for row in order:
        cell = widened(pairs[row], count_bits)
        plane = cells[uint64(rows.planes[row]) if rows.planes.size else uint64(0)]
        add_cell(plane, len(plane) - 1, 0, cell)
        for at in range(uint64(rows.row_starts[row]), uint64(rows.row_starts[uint64(row) + uint64(1)])):
            add_cell(plane, 0, rows.row_cells[at], cell)


@kernel(inline=True)
def add_by_feature(
    cells: np.ndarray, rows: Rows, features: Records, pairs: np.ndarray, start: int, stop: int, count_bits: int
) -> None:
    """All the active rows from `start` to `stop`, without the mispredicted branch that ends each row's cells.

    It suits the root, which is most of a tree's work, since a sparse split leaves few rows on its smaller side.
    """
    gradients = hessians = count = 0
    for row in range(uint64(start), uint64(stop)):
        active = int64(rows.active[row])
        pair = pairs[row] & -active
        gradients, hessians, count = gradients + int32(pair), hessians + (pair >> 32), count + active
    add_cell(cells, len(cells) - 1, 0, cell_of(gradients, (hessians << count_bits) + count * (count_bits > 0)))
    for index in range(len(features)):
        first, last = _cells_between(rows.cell_rows, rows.feature_starts, index, start, stop)
        own = features[index].first_cell
        zero = own + features[index].zero_code  # idle rows go here, and `fill_zeros` cancels them
        for at in range(uint64(first), uint64(last)):
            row = uint64(rows.cell_rows[at])
            place = own + rows.cell_codes[at] if rows.active[row] else zero
            add_cell(cells, place, 0, widened(pairs[row], count_bits))


@kernel(inner=True)
def fill_zeros(cells: np.ndarray, features: Records) -> None:
    """A feature's zeros are what its other cells leave of the total."""
    for plane in range(len(cells)):
        for index in range(len(features)):
            first, zero = features[index].first_cell, features[index].zero_code
            gradient, hessian = total_of(cells[plane], first, first + features[index].size)
            add_cell(cells[plane], first, zero, cell_of(cells[plane, -1, 0] - gradient, cells[plane, -1, 1] - hessian))


@kernel(inner=True)
def note_places(order: np.ndarray, places: np.ndarray, base: int, start: int, stop: int) -> None:
    """Bring `places` up to date with `order[start:stop]`, in the block that begins at `base`."""
    for at in range(uint64(start), uint64(stop if places.size else start)):
        places[uint64(base) + order[at]] = at - uint64(base)


@kernel(inline=True)
def _code_in(rows: Rows, row: int, feature: Record) -> int:
    code = uint64(feature.zero_code)
    for at in range(uint64(rows.row_starts[uint64(row)]), uint64(rows.row_starts[uint64(row + 1)])):
        own = uint64(rows.row_cells[at] - feature.first_cell)
        code = own if own < uint64(feature.size) else code
    return code


@kernel(inline=True)
def move_aside(
    rows: Rows, index: int, feature: Record, block: int, start: int, stop: int, goes_left: np.ndarray, moved: np.ndarray
) -> int:
    """Swap the rows that part from the zeros of sparse feature `index` to their end of `order[start:stop]`."""
    base, zeros_left, count = rows.blocks[block], goes_left[feature.zero_code], 0
    order, places = rows.order[base:], rows.places[base:]
    first, last = _cells_between(rows.cell_rows, rows.feature_starts, index, base, rows.blocks[block + 1])
    if (_CELLS_A_ROW + rows.row_cells.size // rows.order.size) * (stop - start) < last - first:
        for row in rows.order[start:stop]:
            moved[uint64(count)] = row
            count += goes_left[_code_in(rows, base + row, feature)] != zeros_left
    else:
        for at in range(uint64(first), uint64(last)):
            moved[uint64(count)] = own = uint64(rows.cell_rows[at] - base)
            inside = uint64(places[own] + base - start) < uint64(stop - start)
            count += inside & (goes_left[rows.cell_codes[at]] != zeros_left)
    place = uint64((stop - count if zeros_left else start) - base)
    for row in moved[:count]:
        other, vacated = order[place], places[row]
        order[vacated], places[other] = other, vacated
        order[place], places[row] = row, place
        place += uint64(1)
    return stop - count if zeros_left else start + count
