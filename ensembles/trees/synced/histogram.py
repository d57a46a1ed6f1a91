"""Summing rows into histograms. Every sum is of integers, so no order of addition can change it."""

import numpy as np
from numba import int64, uint64

from silvics.ensembles.intrinsics import (
    add_cell,
    atomic_add,
    atomic_swap_if,
    prefetch,
    widened,
    yield_core,
)
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.state import PANEL_FEATURES, WORDS_A_FEATURE, Growth, Records, Rows

EMPTY, FILLED, BUSY = 0, 1, 2
PACKED_GRADIENT_BITS, PACKED_HESSIAN_BITS, _RUN_BITS = 15, 12, 12
"""With no more bits than these, a run's sums fit one word: from the top, gradients, hessians and the count."""
RUN_ROWS = (1 << _RUN_BITS) - 1
_GRADIENT_SHIFT = PACKED_HESSIAN_BITS + 2 * _RUN_BITS
_AHEAD = 32  # rows fetched before they are needed
_LEAST_SHARED_ROWS = 4096  # sharing a node among threads costs a pass over its cells for each


@kernel(inline=True)
def _panels(rows: Rows) -> int:
    """The sparse features together count as one more panel."""
    return len(rows.by_row) + (rows.row_starts.size > 0)


@kernel(inline=True)
def _size(rows: Rows, node: int) -> int:
    size = 0
    for block in range(rows.bounds.shape[1]):
        size += rows.bounds[node, block, 1] - rows.bounds[node, block, 0]
    return size


@kernel(inline=True)
def share_out(growth: Growth, rows: Rows) -> int:
    """Cut this step's histograms into tasks, one a panel, and more for a node that would hold up the rest."""
    jobs, threads, panels = growth.jobs[: growth.progress[0].jobs], growth.rules[0].threads, _panels(rows)
    total = tasks = 0
    for job in jobs:
        job.parts = _size(rows, job.built)
        total += job.parts
    for job in jobs:
        size = job.parts
        wanted = 1 if threads == 1 else (size * threads + total * panels - 1) // max(total * panels, 1)
        wanted *= 1 + (threads > 1 and size > 16 * _LEAST_SHARED_ROWS)
        job.parts = max(1, min(wanted, rows.bounds.shape[1], 2 * size // _LEAST_SHARED_ROWS))
        job.first_task, tasks = tasks, tasks + job.parts * panels
    return tasks


@kernel(inner=True)
def _add_dense(
    cells: np.ndarray,
    first_cells: np.ndarray,
    panel: np.ndarray,
    pairs: np.ndarray,
    planes: np.ndarray,
    order: np.ndarray,
    count_bits: int,
) -> None:
    size, width, features = uint64(order.size), uint64(panel.shape[1]), uint64(first_cells.size)
    fours = features & ~uint64(3)
    for at in range(size):
        ahead, row = uint64(order[min(at + uint64(_AHEAD), size - uint64(1))]), uint64(order[at])
        prefetch(panel, ahead * width)
        prefetch(pairs, ahead + ahead)
        cell, codes = widened(pairs, row, count_bits), panel[row]
        plane = cells[uint64(planes[row]) if planes.size else uint64(0)]
        feature = uint64(0)
        while feature < fours:
            for step in range(uint64(4)):
                add_cell(plane, first_cells[feature + step], codes[feature + step], cell)
            feature += uint64(4)
        while feature < features:
            add_cell(plane, first_cells[feature], codes[feature], cell)
            feature += uint64(1)


@kernel(inner=True)
def _add_packed(words: np.ndarray, features: int, panel: np.ndarray, pairs: np.ndarray, order: np.ndarray) -> None:
    """Like `_add_dense`, in cells of one word: half the size, so that most of a panel's stay in the nearest cache."""
    size, width, fours = uint64(order.size), uint64(panel.shape[1]), uint64(features + 3) & ~uint64(3)
    for at in range(size):
        ahead, row = uint64(order[min(at + uint64(_AHEAD), size - uint64(1))]), uint64(order[at])
        prefetch(panel, ahead * width)
        prefetch(pairs, ahead + ahead)
        word = (int64(pairs[row + row]) << _GRADIENT_SHIFT) + (int64(pairs[row + row + uint64(1)]) << _RUN_BITS) + 1
        codes = panel[row]
        for four in range(uint64(0), uint64(PANEL_FEATURES), uint64(4)):
            if four >= fours:
                break
            for feature in range(four, four + uint64(4)):
                words[feature * uint64(WORDS_A_FEATURE) + uint64(codes[feature])] += word


@kernel(inner=True)
def _unpack(words: np.ndarray, first_cells: np.ndarray, cells: np.ndarray, count_bits: int) -> None:
    """Move the packed sums into whole cells, and leave zeros. A panel's padding only ever adds to code 0."""
    counted = RUN_ROWS if count_bits else 0
    for feature in range(PANEL_FEATURES):
        source = words[feature * WORDS_A_FEATURE :]
        if feature + 1 < first_cells.size:
            first = first_cells[feature]
            for code in range(first_cells[feature + 1] - first):
                word, source[code] = source[code], 0
                cells[first + code, 0] += word >> _GRADIENT_SHIFT
                cells[first + code, 1] += ((word & ((1 << _GRADIENT_SHIFT) - 1)) >> _RUN_BITS << count_bits) + (
                    word & counted
                )
        source[0] = 0


@kernel(inline=True)
def _add_sparse(cells: np.ndarray, rows: Rows, pairs: np.ndarray, order: np.ndarray, count_bits: int) -> None:
    for row in order:
        cell, plane = (
            widened(pairs, row, count_bits),
            cells[uint64(rows.planes[row]) if rows.planes.size else uint64(0)],
        )
        add_cell(plane, len(plane) - 1, 0, cell)
        for at in range(uint64(rows.row_starts[row]), uint64(rows.row_starts[uint64(row) + uint64(1)])):
            add_cell(plane, 0, rows.row_cells[at], cell)


@kernel(inner=True)
def _fill_zeros(cells: np.ndarray, features: Records) -> None:
    """A sparse feature's zeros are what its other cells leave of the total, which is the last cell."""
    for plane in cells:
        for feature in features:
            zero = feature.first_cell + feature.zero_code
            gradient, hessian = plane[-1, 0], plane[-1, 1]
            for cell in range(uint64(feature.first_cell), uint64(feature.first_cell + feature.size)):
                gradient, hessian = gradient - plane[cell, 0], hessian - plane[cell, 1]
            plane[zero, 0] += gradient
            plane[zero, 1] += hessian


@kernel(inner=True)
def combine(into: np.ndarray, kept: int, other: np.ndarray, sign: int, first: int, last: int) -> None:
    """Cells `first` to `last` of `into` become themselves if `kept`, plus `other`'s with a sign of 1, -1 or 0."""
    for plane in range(len(into)):
        target, source = into[plane], other[plane]
        for cell in range(uint64(first), uint64(last)):
            for half in range(2):
                term = source[cell, half] if sign > 0 else -source[cell, half] if sign else 0
                target[cell, half] = (target[cell, half] if kept else 0) + term


@kernel(inline=True)
def build(growth: Growth, rows: Rows, pairs: np.ndarray, task: int, thread: int) -> None:
    """Add one part of one node's rows to one panel of its histogram."""
    index = growth.progress[0].jobs - 1
    while growth.jobs[index].first_task > task:
        index -= 1
    job, dense, width, blocks = growth.jobs[index], len(rows.by_column), rows.by_row.shape[2], rows.bounds.shape[1]
    panel, part = divmod(task - job.first_task, job.parts)
    is_sparse, mark = panel == len(rows.by_row), index * _panels(rows) + panel
    begin, end = (dense, len(growth.features) + 1) if is_sparse else (panel * width, min(dense, (panel + 1) * width))
    first, last = int64(growth.first_cells[begin]), int64(growth.first_cells[end])
    whole = growth.histograms[growth.nodes[job.built].slot]
    cells = whole if job.parts == 1 else growth.histograms[thread]
    if job.parts > 1 or growth.marks[mark] == EMPTY:
        combine(cells, int64(0), cells, int64(0), first, last)
    rules, run, size = growth.rules[0], growth.spare[thread][:RUN_ROWS], 0
    block, stop = blocks * part // job.parts, blocks * (part + 1) // job.parts
    at = rows.bounds[job.built, block, 0]
    while block < stop:  # the rows are listed a run at a time, so that prefetching does not pause between blocks
        taken = min(rows.bounds[job.built, block, 1] - at, RUN_ROWS - size)
        for step in range(uint64(taken)):
            run[uint64(size) + step] = rows.order[uint64(at) + step]
        size, at = size + taken, at + taken
        if size < RUN_ROWS:
            block += 1
            if block < stop:
                at = rows.bounds[job.built, block, 0]
                continue
        if is_sparse:
            _add_sparse(cells, rows, pairs, run[:size], rules.count_bits)
        elif rules.packed and size * (end - begin) > 2 * (last - first):
            _add_packed(growth.words[thread], end - begin, rows.by_row[panel], pairs, run[:size])
            _unpack(growth.words[thread], growth.first_cells[begin : end + 1], cells[0], rules.count_bits)
        else:
            first_cells = growth.first_cells[begin:end]
            _add_dense(cells, first_cells, rows.by_row[panel], pairs, rows.planes, run[:size], rules.count_bits)
        size = 0
    if is_sparse:
        _fill_zeros(cells, growth.features[dense:])
    if job.parts == 1:
        growth.marks[mark] = FILLED
        return
    first_in = atomic_swap_if(growth.marks, mark, EMPTY, BUSY)
    while not first_in and not atomic_swap_if(growth.marks, mark, FILLED, BUSY):
        yield_core()
    combine(whole, int64(not first_in), cells, int64(1), first, last)
    atomic_add(growth.marks, mark, FILLED - BUSY)
