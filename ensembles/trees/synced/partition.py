"""Moving a block's rows down a tree."""

import numpy as np
from numba import float32, int32, int64, uint32, uint64

from silvics.ensembles.exact import uniform
from silvics.ensembles.intrinsics import as_float32
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.state import NO_NODE, Growth, Record, Records, Rows


@kernel(inline=True)
def open_block(rules: Record, rows: Rows, pairs: np.ndarray, block: int) -> None:
    """Put the active rows first, and turn the float32 gradient and hessian in each pair into integers.

    Hessians round up, so that no step comes out too long, or at random where few bits are left for them.
    """
    start, stop = uint64(rows.blocks[block]), uint64(rows.blocks[block + 1])
    order, active, growing = rows.order, rows.active, uint64(not rules.replaying)
    left, right = start, stop - uint64(1)
    for row in range(start, stop):
        order[left] = order[right] = uint32(row)
        chosen = uint64(active[row]) & growing
        left, right = left + chosen, right + chosen - uint64(1)
    rows.bounds[0, block, 0], rows.bounds[0, block, 1] = start, left
    if left == start:
        return
    gradient_scale, hessian_scale = float32(1 / rules.gradient_unit), float32(1 / rules.hessian_unit)
    dithered, key = rules.dithered, rules.key
    for row in range(start, stop):
        at = row + row
        hessian = as_float32(pairs[at + uint64(1)]) * hessian_scale
        if dithered:
            hessian -= float32(uniform(key, rows.start + row))
        pairs[at], pairs[at + uint64(1)] = (
            int32(np.rint(as_float32(pairs[at]) * gradient_scale)),
            int32(np.ceil(hessian)),
        )


@kernel(inner=True)
def _first_at_least(ordered: np.ndarray, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


@kernel(inner=True)
def _stable_partition(order: np.ndarray, column: np.ndarray, base: int, sides: np.ndarray, spare: np.ndarray) -> int:
    """Each row is written to both sides, and only one side moves on, so nothing branches."""
    left = right = uint64(0)
    for at in range(uint64(order.size)):
        row = order[at]
        side = uint64(sides[column[uint64(row) - uint64(base)]])
        order[left] = spare[right] = row
        left, right = left + uint64(1) - side, right + side
    for at in range(right):
        order[left + at] = spare[at]
    return int64(left)


@kernel(inner=True)
def route(
    split: Record,
    features: Records,
    rows: Rows,
    block: int,
    start: int,
    stop: int,
    codes: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> int:
    """Partition `order[start:stop]` by a split, and return where the right side begins.

    Given `out`, write each row's leaf value there instead. A sparse column is laid out in `codes`, relative to its
    zero code so that the room is all 0 between uses.
    """
    order, sides, sparse = rows.order[start:stop], codes[:256], split.feature - len(rows.by_column)
    zero_code, base, first, last = 0, 0, 0, 0
    if sparse < 0:
        column = rows.by_column[split.feature]
    else:
        zero_code, base, column = features[split.feature].zero_code, rows.blocks[block], codes[256:]
        end = rows.column_starts[sparse + 1]
        first = _first_at_least(rows.cell_rows, rows.column_starts[sparse], end, base)
        last = _first_at_least(rows.cell_rows, first, end, rows.blocks[block + 1])
    for at in range(uint64(first), uint64(last)):
        column[uint64(rows.cell_rows[at] - base)] = rows.cell_codes[at] ^ zero_code
    for code in range(uint64(features[split.feature].size)):
        sides[code ^ uint64(zero_code)] = ~(split.goes_left[code >> uint64(3)] >> (code & uint64(7))) & uint64(1)
    middle, values = start, split.values
    if out.size:
        for row in order:
            out[row] = values[sides[column[uint64(row) - uint64(base)]]]
    else:
        middle += _stable_partition(order, column, base, sides, spare)
    for at in range(uint64(first), uint64(last)):
        column[uint64(rows.cell_rows[at] - base)] = 0
    return middle


@kernel(inline=True)
def split_block(growth: Growth, rows: Rows, out: np.ndarray, block: int, thread: int) -> None:
    """Partition the block's active rows in each node that this step expands."""
    for job in growth.jobs[: growth.progress[0].jobs]:
        if job.parent != NO_NODE:
            start, stop = int64(rows.bounds[job.parent, block, 0]), int64(rows.bounds[job.parent, block, 1])
            middle, left = start, growth.nodes[job.parent].left
            if stop > start:
                split, codes, spare = growth.splits[job.parent], growth.codes[thread], growth.spare[thread]
                middle = route(split, growth.features, rows, block, start, stop, codes, spare, out[:0])
            rows.bounds[left, block, 0], rows.bounds[left, block, 1] = start, middle
            rows.bounds[left + 1, block, 0], rows.bounds[left + 1, block, 1] = middle, stop


@kernel(inline=True)
def apply_block(growth: Growth, rows: Rows, out: np.ndarray, block: int, thread: int) -> None:
    """Write each row's leaf value. The active rows are mostly in place already, and the idle ones are moved now."""
    spans, codes, spare = growth.spans[thread], growth.codes[thread], growth.spare[thread]
    limits = (rows.blocks[block], int64(rows.bounds[0, block, 1]), rows.blocks[block + 1])
    for idle in range(2):
        spans[0, 0], spans[0, 1] = limits[idle], limits[idle + 1]
        for index in range(growth.progress[0].size):
            split, start, stop = growth.tree[index], spans[index, 0], spans[index, 1]
            if start == stop or split.feature < 0:
                middle = stop
            elif not idle and growth.nodes[split.node].left:
                middle = int64(rows.bounds[growth.nodes[split.node].left, block, 1])
            else:
                last = split.children[0] == NO_NODE and split.children[1] == NO_NODE
                middle = route(split, growth.features, rows, block, start, stop, codes, spare, out[: last * out.size])
                if last:
                    continue
            for side in range(2):
                first, end = (middle, stop) if side else (start, middle)
                if split.children[side] == NO_NODE:
                    value = split.values[side]
                    for row in rows.order[first:end]:
                        out[row] = value
                else:
                    spans[split.children[side], 0], spans[split.children[side], 1] = first, end
