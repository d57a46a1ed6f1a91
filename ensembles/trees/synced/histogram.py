"""Summing rows into histograms. Every sum is of integers, so no order of addition can change it."""

import numpy as np
from numba import int64, uint64

from silvics.ensembles.intrinsics import atomic_add, atomic_swap_if, yield_core
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.cells import combine
from silvics.ensembles.trees.synced.exchange import is_due
from silvics.ensembles.trees.synced.sparse import add_by_feature, add_by_row, fill_zeros
from silvics.ensembles.trees.synced.state import PANEL_COLUMNS, Growth, Rows
from silvics.ensembles.trees.synced.tally import RUN_ROWS, Run, add_run

EMPTY, FILLED, BUSY = 0, 1, 2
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
    run, size = growth.runs[thread], 0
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
        else:
            listed = Run(run[:size], rows.by_row[panel].view(np.int64), pairs, rows.planes, growth.staged[thread])
            add_run(growth.tallies[thread], listed, columns, rows.meanings, rules, cells, kept, block == stop)
            kept |= rules.packed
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
