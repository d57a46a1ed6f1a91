"""Moving a block's rows down a tree."""

import numpy as np
from numba import float32, int32, int64, uint64

from silvics.ensembles.exact import uniform
from silvics.ensembles.intrinsics import as_float32, prefetch
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.exchange import is_due
from silvics.ensembles.trees.synced.sparse import move_aside, note_places
from silvics.ensembles.trees.synced.state import NO_NODE, Growth, Record, Records, Rows
from silvics.ensembles.trees.synced.vectors import LANES, copy_chosen

_AHEAD, _FAR_APART = 128, 12  # in rows: codes are fetched this early if they lie this far apart
_BITS_AS_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.int64)


@kernel(inner=True)
def _stable_partition(order: np.ndarray, column: np.ndarray, goes_left: np.ndarray, spare: np.ndarray) -> int:
    """Put first the rows whose code has a 1 in `goes_left`, and return how many. Nothing branches on a row."""
    left, whole = 0, order.size & -LANES
    scattered = whole > 0 and order[whole - 1] > order[0] + _FAR_APART * whole
    for at in range(0, whole, LANES):
        if scattered and at + _AHEAD < whole:
            for step in range(LANES):
                prefetch(column, order[uint64(at + _AHEAD + step)])
        chosen = 0
        for step in range(LANES - 1, -1, -1):
            chosen = 2 * chosen + goes_left[column[order[uint64(at + step)]]]
        copy_chosen(order, at, chosen ^ 255, spare, at - left)
        left += copy_chosen(order, at, chosen, order, left)
    for at in range(whole, order.size):
        order[uint64(left)] = spare[uint64(at - left)] = row = order[uint64(at)]
        left += goes_left[column[row]]
    for at in range(uint64(order.size - left)):
        order[uint64(left) + at] = spare[at]
    return left


@kernel(inline=True)
def open_block(growth: Growth, rows: Rows, pairs: np.ndarray, block: int, thread: int) -> None:
    """Put the active rows first, and turn the float32 gradient and hessian in each pair into integers.

    Hessians round up, so that no step comes out too long, or at random where few bits are left for them.
    """
    rules, start, stop = growth.rules[0], rows.blocks[block], rows.blocks[block + 1]
    order, active, goes_left = rows.order[start:stop], rows.active[start:stop].view(np.uint8), growth.sides[thread]
    everyone = True
    for row in range(uint64(order.size)):
        order[row] = row
        everyone &= active[row] != 0
    goes_left[0], goes_left[1], size = 0, 1, 0 if rules.replaying else order.size
    if size and not everyone:
        size = _stable_partition(order, active, goes_left, growth.spare[thread])
    note_places(rows.order, rows.places, start, start, stop)
    rows.bounds[0, block, 0], rows.bounds[0, block, 1] = start, start + size
    if not size:
        return
    gradient_scale, hessian_scale = float32(1 / rules.gradient_unit), float32(1 / rules.hessian_unit)
    dithered, key = rules.dithered, rules.key
    for row in range(uint64(start), uint64(stop)):
        at = row + row
        hessian = as_float32(pairs[at + uint64(1)]) * hessian_scale
        if dithered:
            hessian -= float32(uniform(key, rows.start + row))
        pairs[at], pairs[at + uint64(1)] = (
            int32(np.rint(as_float32(pairs[at]) * gradient_scale)),
            int32(np.ceil(hessian)),
        )


@kernel(inner=True)
def route(
    split: Record,
    features: Records,
    rows: Rows,
    block: int,
    start: int,
    stop: int,
    goes_left: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> int:
    """Partition `order[start:stop]` by a split, and return where the right side begins.

    Given the block's `out`, a split on a dense feature writes each row's leaf value there instead.
    """
    eights, base, sparse = goes_left.view(np.int64), rows.blocks[block], split.feature - len(rows.by_feature)
    for byte in range(32):
        eights[byte] = _BITS_AS_BYTES[split.goes_left[byte]]
    if sparse >= 0:
        return move_aside(rows, sparse, features[split.feature], block, start, stop, goes_left, spare)
    order, column, values = rows.order[start:stop], rows.by_feature[split.feature][base:], split.values
    if out.size:
        for row in order:
            out[row] = values[goes_left[column[row]] ^ uint64(1)]
        return start
    left = _stable_partition(order, column, goes_left, spare)
    note_places(rows.order, rows.places, base, start, stop)
    return start + left


@kernel(inline=True)
def split_block(growth: Growth, rows: Rows, out: np.ndarray, block: int, thread: int) -> None:
    """Partition the block's active rows in each node that this step expands."""
    for job in growth.jobs[: growth.progress[0].jobs]:
        if job.parent != NO_NODE and is_due(growth.progress[0], job):
            start, stop = int64(rows.bounds[job.parent, block, 0]), int64(rows.bounds[job.parent, block, 1])
            middle, left = start, growth.nodes[job.parent].left
            if stop > start:
                split, sides, spare = growth.splits[job.parent], growth.sides[thread], growth.spare[thread]
                middle = route(split, growth.features, rows, block, start, stop, sides, spare, out[:0])
            rows.bounds[left, block, 0], rows.bounds[left, block, 1] = start, middle
            rows.bounds[left + 1, block, 0], rows.bounds[left + 1, block, 1] = middle, stop


@kernel(inline=True)
def apply_block(growth: Growth, rows: Rows, out: np.ndarray, block: int, thread: int) -> None:
    """Write each row's leaf value. The active rows are mostly in place already, and the idle ones are moved now."""
    spans, sides, spare = growth.spans[thread], growth.sides[thread], growth.spare[thread]
    limits = (rows.blocks[block], int64(rows.bounds[0, block, 1]), rows.blocks[block + 1])
    out = out[limits[0] : limits[2]]
    for row in range(0, out.size, 8):  # leaves write all over the block, and one sweep fetches it sooner
        prefetch(out, row)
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
                last &= split.feature < len(rows.by_feature)
                middle = route(split, growth.features, rows, block, start, stop, sides, spare, out[: last * out.size])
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
