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
from silvics.ensembles.lanes import load, repeated, store
from silvics.ensembles.trees.synced.state import CELLS_A_COLUMN, PANEL_COLUMNS, Growth, Record, Records, Rows
from silvics.ensembles.trees.synced.vectors import LANES, load_cells, signed_shift, store_cells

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


@kernel(inline=True)
def _row(order: np.ndarray, at: int, panel: np.ndarray, pairs: np.ndarray) -> int:
    """Row number `at` of a run, while a later one is fetched."""
    ahead = uint64(order[min(at + uint64(_AHEAD), uint64(order.size - 1))])
    prefetch(panel, ahead * uint64(panel.shape[1]))
    prefetch(pairs, ahead + ahead)
    return uint64(order[at])


@kernel(inner=True)
def _add_cells(
    tally: np.ndarray,
    columns: int,
    panel: np.ndarray,
    pairs: np.ndarray,
    planes: np.ndarray,
    order: np.ndarray,
    count_bits: int,
) -> None:
    """Columns go four at a time, so a panel's padding may add to its code 0."""
    for at in range(uint64(order.size)):
        row = _row(order, at, panel, pairs)
        cell, codes = widened(pairs, row, count_bits), panel[row]
        plane = tally[uint64(planes[row]) if planes.size else uint64(0)]
        for four in range(uint64(0), uint64(PANEL_COLUMNS), uint64(4)):
            if four >= uint64(columns):
                break
            for column in range(four, four + uint64(4)):
                add_cell(plane, column * uint64(CELLS_A_COLUMN), codes[column], cell)


@kernel(inner=True)
def _add_words(tally: np.ndarray, columns: int, panel: np.ndarray, pairs: np.ndarray, order: np.ndarray) -> None:
    """Like `_add_cells`, in cells of one word: half the size, so that most of a panel's stay in the nearest cache."""
    for at in range(uint64(order.size)):
        row = _row(order, at, panel, pairs)
        word = (int64(pairs[row + row]) << _GRADIENT_SHIFT) + (int64(pairs[row + row + uint64(1)]) << _RUN_BITS) + 1
        codes = panel[row]
        for four in range(uint64(0), uint64(PANEL_COLUMNS), uint64(4)):
            if four >= uint64(columns):
                break
            for column in range(four, four + uint64(4)):
                tally[column * uint64(CELLS_A_COLUMN) + uint64(codes[column])] += word


@kernel(inner=True)
def _peel(sums: np.ndarray, size: int, stride: int, words: int, out: np.ndarray) -> None:
    """Take a column's last feature off it: add up that feature's cells in `out`, and the others' in the first cells."""
    block = uint64(stride * words)
    for code in range(uint64(size)):
        for word in range(uint64(words)):
            total = 0
            for low in range(word, block, uint64(words)):
                term, sums[code * block + low] = sums[code * block + low], 0
                sums[low] += term
                total += term
            out[code * uint64(words) + word] = total


@kernel(inner=True)
def _unload(tally: np.ndarray, features: Records, rules: Record, cells: np.ndarray, kept: int) -> None:
    """Move a panel's sums to its features' cells, on top of what they hold if `kept`, and leave zeros."""
    words, bits = 2 - rules.packed, rules.count_bits
    counted, peeled = RUN_ROWS if bits else 0, tally[PANEL_COLUMNS * CELLS_A_COLUMN * words :]
    for index in range(len(features) - 1, -1, -1):
        feature = features[index]
        sums, out = tally[feature.column * CELLS_A_COLUMN * words :], cells[feature.first_cell :]
        if feature.stride > 1:
            _peel(sums, feature.size, feature.stride, words, peeled)
            sums = peeled
        for code in range(0, feature.size, LANES):
            if words == 1:
                word = load(sums, code)
                gradients = signed_shift(word, _GRADIENT_SHIFT)
                hessians = ((word & ((1 << _GRADIENT_SHIFT) - 1)) >> _RUN_BITS << bits) + (word & counted)
            else:
                gradients, hessians = load_cells(sums, code, 256)
                store(sums, 2 * code + LANES, repeated(int64(0)))
            store(sums, words * code, repeated(int64(0)))
            if kept:
                held = load_cells(out, code, feature.size)
                gradients, hessians = gradients + held[0], hessians + held[1]
            store_cells(out, code, feature.size, gradients, hessians)
    for column in range(PANEL_COLUMNS):
        tally[column * CELLS_A_COLUMN * words] = tally[column * CELLS_A_COLUMN * words + words - 1] = 0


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
    job, rules, blocks = growth.jobs[index], growth.rules[0], rows.bounds.shape[1]
    panel, part = divmod(task - job.first_task, job.parts)
    is_sparse, mark = panel == len(rows.by_row), index * _panels(rows) + panel
    begin, end, columns = growth.panels[panel, 0], growth.panels[panel, 1], growth.panels[panel, 2]
    first, last = int64(growth.first_cells[begin]), int64(growth.first_cells[end + is_sparse])
    whole, features = growth.histograms[growth.nodes[job.built].slot], growth.features[begin:end]
    cells = whole if job.parts == 1 else growth.histograms[thread]
    kept = int64(job.parts == 1 and growth.marks[mark] != EMPTY)
    if is_sparse and not kept:
        combine(cells, int64(0), cells, int64(0), first, last)
    tally, run, size = growth.tallies[thread], growth.runs[thread], 0
    block, stop = blocks * part // job.parts, blocks * (part + 1) // job.parts
    at = rows.bounds[job.built, block, 0]
    while block < stop:  # the rows are listed a run at a time, so that prefetching does not pause between blocks
        taken, base = min(rows.bounds[job.built, block, 1] - at, RUN_ROWS - size), rows.blocks[block]
        for step in range(uint64(taken)):
            run[uint64(size) + step] = base + rows.order[uint64(at) + step]
        size, at = size + taken, at + taken
        if size < RUN_ROWS:
            block += 1
            if block < stop:
                at = rows.bounds[job.built, block, 0]
                continue
        if is_sparse:
            _add_sparse(cells, rows, pairs, run[:size], rules.count_bits)
        elif rules.packed:
            _add_words(tally[0], columns, rows.by_row[panel], pairs, run[:size])
        else:
            _add_cells(tally, columns, rows.by_row[panel], pairs, rows.planes, run[:size], rules.count_bits)
        if not is_sparse and (rules.packed or block == stop):
            for plane in range(len(cells)):
                _unload(tally[plane], features, rules, cells[plane], kept)
            kept = 1
        size = 0
    if is_sparse:
        _fill_zeros(cells, features)
    if job.parts == 1:
        growth.marks[mark] = FILLED
        return
    first_in = atomic_swap_if(growth.marks, mark, EMPTY, BUSY)
    while not first_in and not atomic_swap_if(growth.marks, mark, FILLED, BUSY):
        yield_core()
    combine(whole, int64(not first_in), cells, int64(1), first, last)
    atomic_add(growth.marks, mark, FILLED - BUSY)
