"""Summing rows into histograms. Every sum is of integers, so no order of addition can change it."""

import numpy as np
from numba import int64, uint64

from silvics.ensembles.intrinsics import (
    add_cell,
    atomic_add,
    atomic_swap_if,
    cell_of,
    prefetch,
    widened,
    yield_core,
)
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, repeated, store
from silvics.ensembles.trees.synced.cells import combine, list_in_use
from silvics.ensembles.trees.synced.exchange import is_due
from silvics.ensembles.trees.synced.sparse import add_by_feature, add_by_row, fill_zeros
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
    progress, threads, panels = growth.progress[0], growth.rules[0].threads, _panels(rows)
    jobs, total, tasks = growth.jobs[: progress.jobs], 0, 0
    for job in jobs:
        job.parts = _size(rows, job.built) * is_due(progress, job)
        total += job.parts
    for index in range(len(jobs)):
        job = jobs[index]
        job.first_task, size = tasks, job.parts
        if is_due(progress, job):
            wanted = 1 if threads == 1 else (size * threads + total * panels - 1) // max(total * panels, 1)
            wanted *= 1 + (threads > 1 and size > 16 * _LEAST_SHARED_ROWS)
            job.parts = max(1, min(wanted, rows.bounds.shape[1], 2 * size // _LEAST_SHARED_ROWS))
            tasks += job.parts * panels
            for panel in range(panels):
                growth.marks[index, panel] = FILLED if job.summed else EMPTY
            job.summed = True
    progress.eager = growth.rules[0].stretches_a_panel > 0 and tasks >= 3 * (threads - 1)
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
    """Columns go two at a time, so a panel's padding may add to its code 0."""
    for at in range(uint64(order.size)):
        row = _row(order, at, panel, pairs)
        cell, codes = widened(pairs, row, count_bits), panel[row]
        plane = tally[uint64(planes[row]) if planes.size else uint64(0)]
        for two in range(uint64(0), uint64(PANEL_COLUMNS), uint64(2)):
            if two >= uint64(columns):
                break
            for column in range(two, two + uint64(2)):
                add_cell(plane, column * uint64(CELLS_A_COLUMN), codes[column], cell)


@kernel(inner=True)
def _add_words(tally: np.ndarray, columns: int, panel: np.ndarray, pairs: np.ndarray, order: np.ndarray) -> None:
    """Like `_add_cells`, in cells of one word: half the size, so that most of a panel's stay in the nearest cache."""
    for at in range(uint64(order.size)):
        row = _row(order, at, panel, pairs)
        word = (int64(pairs[row + row]) << _GRADIENT_SHIFT) + (int64(pairs[row + row + uint64(1)]) << _RUN_BITS) + 1
        codes = panel[row]
        for two in range(uint64(0), uint64(PANEL_COLUMNS), uint64(2)):
            if two >= uint64(columns):
                break
            for column in range(two, two + uint64(2)):
                tally[column * uint64(CELLS_A_COLUMN) + uint64(codes[column])] += word


@kernel(inline=True)
def _hessians(word: int, count_bits: int) -> int:
    """The second half of the cell that a packed word, or each of a vector of them, stands for."""
    return ((word & ((1 << _GRADIENT_SHIFT) - 1)) >> _RUN_BITS << count_bits) + (word & (RUN_ROWS if count_bits else 0))


@kernel(inner=True)
def _spread(sums: np.ndarray, column: Record, meanings: np.ndarray, rules: Record, cells: np.ndarray) -> None:
    """Move each sum of a shared column to the cells that its code means. The tally ends in room to list codes."""
    packed, bits, features = rules.packed != 0, rules.count_bits, uint64(column.features)
    wide, codes = uint64(not packed), sums[-CELLS_A_COLUMN:]
    for at in range(uint64(list_in_use(sums, column.size, packed, codes))):
        code = uint64(codes[at])
        gradients, hessians = sums[code << wide], sums[(code << wide) + wide]
        sums[code << wide] = sums[(code << wide) + wide] = 0
        if packed:
            gradients, hessians = gradients >> _GRADIENT_SHIFT, _hessians(hessians, bits)
        first, cell = uint64(column.first_meaning) + code * features, cell_of(gradients, hessians)
        for meaning in range(first, first + features):
            add_cell(cells, 0, meanings[meaning], cell)


@kernel(inner=True)
def _unload(
    tally: np.ndarray, columns: Records, meanings: np.ndarray, rules: Record, cells: np.ndarray, kept: int
) -> None:
    """Move a panel's sums to its features' cells, on top of what they hold if `kept`, and leave zeros."""
    words, bits = 2 - rules.packed, rules.count_bits
    for index in range(len(columns)):
        column, sums = columns[index], tally[index * CELLS_A_COLUMN * words :]
        if column.features > 1:
            _spread(sums, column, meanings, rules, cells)
            continue
        out, size = cells[column.first_cell :], column.size
        for code in range(0, size, LANES):
            if words == 1:
                word = load(sums, code)
                gradients, hessians = signed_shift(word, _GRADIENT_SHIFT), _hessians(word, bits)
            else:
                gradients, hessians = load_cells(sums, code, 256)
                store(sums, 2 * code + LANES, repeated(int64(0)))
            store(sums, words * code, repeated(int64(0)))
            if kept:
                held = load_cells(out, code, size)
                gradients, hessians = gradients + held[0], hessians + held[1]
            store_cells(out, code, size, gradients, hessians)
    padding = len(columns) * CELLS_A_COLUMN * words
    tally[padding] = tally[padding + words - 1] = 0


@kernel(inline=True)
def build(growth: Growth, rows: Rows, pairs: np.ndarray, task: int, thread: int) -> tuple[int, int]:
    """Add one part of one node's rows to one panel of its histogram, and return the job's number and the panel's."""
    index = growth.progress[0].jobs - 1
    while growth.jobs[index].first_task > task:
        index -= 1
    job, rules, blocks = growth.jobs[index], growth.rules[0], rows.bounds.shape[1]
    panel, part = divmod(task - job.first_task, job.parts)
    is_sparse, marks, width = panel == len(rows.by_row), growth.marks[index], len(rows.columns) - 1
    begin, end = min(panel * PANEL_COLUMNS, width), min((panel + 1) * PANEL_COLUMNS, width)
    columns, whole = rows.columns[begin:end], growth.histograms[growth.nodes[job.built].slot]
    first, last = rows.columns[begin].first_cell, whole.shape[1] if is_sparse else rows.columns[end].first_cell
    cells = whole if job.parts == 1 else growth.histograms[thread]
    kept = int64(job.parts == 1 and marks[panel] != EMPTY)
    if not kept and (is_sparse or rows.columns[end].first_meaning > rows.columns[begin].first_meaning):
        combine(cells, int64(0), cells, int64(0), first, last)
    tally, run, size = growth.tallies[thread], growth.runs[thread], 0
    block, stop = blocks * part // job.parts, blocks * (part + 1) // job.parts
    at, sparse = rows.bounds[job.built, block, 0], growth.features[len(rows.by_feature) :]
    if is_sparse and job.built == 0 and len(cells) == 1:
        add_by_feature(cells[0], rows, sparse, pairs, rows.blocks[block], rows.blocks[stop], rules.count_bits)
        block = stop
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
            add_by_row(cells, rows, pairs, run[:size], rules.count_bits)
        elif rules.packed:
            _add_words(tally[0], end - begin, rows.by_row[panel], pairs, run[:size])
        else:
            _add_cells(tally, end - begin, rows.by_row[panel], pairs, rows.planes, run[:size], rules.count_bits)
        if not is_sparse and (rules.packed or block == stop):
            for plane in range(len(cells)):
                _unload(tally[plane], columns, rows.meanings, rules, cells[plane], kept)
            kept = 1
        size = 0
    if is_sparse:
        fill_zeros(cells, sparse)
    if job.parts > 1:
        first_in = atomic_swap_if(marks, panel, EMPTY, BUSY)
        while not first_in and not atomic_swap_if(marks, panel, FILLED, BUSY):
            yield_core()
        combine(whole, int64(not first_in), cells, int64(1), first, last)
        atomic_add(marks, panel, FILLED - BUSY)
    return index, panel
