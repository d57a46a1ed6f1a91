"""The scorer's loops. They work on tiles of 512 rows, so that a set of a tile's rows is one vector of bits.

Codes are shaped (tiles, columns, 512) and exits (tiles, trees, 512). Row 64j + i of a tile is bit j of a set's byte i.
"""

import numpy as np
from numba import int64, uint8, uint32, uint64

from silvics.ensembles.encoding.bins import code_of
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import lane, load, load_octet, pick, repeated, store, viewed, where
from silvics.ensembles.trees.plan import COLUMN, CROWN_SPLITS, LEFT, TEST, Plan

TILE = 512
SET_WORDS = TILE // 64
_BITS = SET_WORDS * (CROWN_SPLITS + 2)  # after the sets for exits come those for each bit of an exit's number
SCRATCH_WORDS = _BITS + 8 * SET_WORDS
_STRIP = 128  # rows binned together: few enough that their cache lines last from one column to the next


@kernel
def fill_codes(
    values: np.ndarray, firsts: np.ndarray, stride: int, rows: int, edges: np.ndarray, codes: np.ndarray
) -> None:
    """Row r of column c is `values[firsts[c] + r * stride]`. Each column has a ladder in `edges`."""
    for start in range(0, rows, _STRIP):
        for column in range(firsts.size):
            at, ladder = firsts[column] + start * stride, column * edges.shape[1]
            out, many = codes[start // TILE, column], edges[column, 0] < np.inf
            for row in range(min(_STRIP, rows - start)):
                out[uint64(start % TILE + row)] = code_of(values[uint64(at + row * stride)], edges, ladder, many)


@kernel
def find_exits(plan: Plan, codes: np.ndarray, masks: np.ndarray, beyond: np.ndarray, exits: np.ndarray) -> None:
    """Where each row leaves each crown. `masks` has room for a set for each range, and `beyond` for each exit."""
    ranges, steps, nobody = plan.ranges, plan.steps, repeated(uint64(0))
    store(beyond, 0, nobody - 1)
    for tile in range(len(codes)):
        for k in range(uint64(len(ranges))):
            at, inside = (tile * codes.shape[1] + ranges[k, 0]) * TILE, repeated(uint8(0))
            for bit in range(8):
                above = (load(codes, at + 64 * bit) & ranges[k, 1]) - ranges[k, 2]
                inside |= where(above <= ranges[k, 3], repeated(uint8(1 << bit)), 0)
            store(masks, k * SET_WORDS, inside)
        for tree in range(plan.roots.size):
            end = SET_WORDS * (plan.exit_starts[tree + 1] - plan.exit_starts[tree])
            store(beyond, end, nobody)
            for k in range(uint64(plan.step_starts[tree]), uint64(plan.step_starts[tree + 1])):
                inside_range = load(masks, steps[k, 3]) | load(masks, steps[k, 4]) & load(masks, steps[k, 5])
                store(beyond, steps[k, 0], load(beyond, steps[k, 1]) | load(beyond, steps[k, 2]) & inside_range)
            _write_numbers(beyond, end, exits, (tile * exits.shape[1] + tree) * TILE)


@kernel(inner=True)
def _write_numbers(beyond: np.ndarray, end: int, exits: np.ndarray, at: int) -> None:
    """Turn the sets of rows at or beyond each exit into a byte a row."""
    rows = repeated(uint64(0))
    for bit in range(7, -1, -1):  # a bit flips where the next higher one does, and halfway between
        for k in range((end // SET_WORDS + (1 << bit) - 1) >> (bit + 1)):
            rows ^= load(beyond, (2 * k + 1) * SET_WORDS << bit)
        store(beyond, _BITS + SET_WORDS * bit, rows)
    for part in range(8):
        numbers = repeated(uint64(0))
        for bit in range(8):
            numbers |= (load(beyond, _BITS + SET_WORDS * bit) >> part & 0x0101010101010101) << bit
        store(exits, at + 64 * part, viewed(numbers, uint8))


@kernel
def add_exits(plan: Plan, exits: np.ndarray, values: np.ndarray, outputs: np.ndarray, sums: np.ndarray) -> None:
    """For trees that are all crown: add each exit's value to `sums`, shaped (outputs, tiles * 512)."""
    for tile in range(len(exits)):
        for tree in range(plan.roots.size):
            first, at = plan.exit_starts[tree], (tile * exits.shape[1] + tree) * TILE
            to = outputs[tree] * sums.shape[1] + tile * TILE
            for row in range(0, TILE, 8):
                store(sums, to + row, load(sums, to + row) + pick(values, first, exits, at + row))


@kernel
def walk(plan: Plan, codes: np.ndarray, exits: np.ndarray, first: int, leaves: np.ndarray, moving: np.ndarray) -> None:
    """Fill `leaves`, shaped (trees from `first` on, rows), starting from the exits or else from the roots.

    All rows of a tile go down a level together, and those that arrive drop out, so no load waits for another.
    """
    splits, tests, rows, nodes = plan.splits, plan.tests, moving[0], moving[1]
    for tree in range(first, first + len(leaves)):
        for tile in range(len(codes)):
            out, own = leaves[tree - first, tile * TILE :], codes[tile]
            count, first_exit = uint64(min(TILE, out.size)), uint64(plan.exit_starts[tree])
            for k in range(count):
                rows[k], nodes[k] = k, plan.exits[first_exit + exits[tile, tree, k]] if len(exits) else plan.roots[tree]
            while count:
                before, count = count, uint64(0)
                for k in range(before):
                    row, node = rows[k], nodes[k]
                    out[uint32(row)], rows[count], nodes[count] = ~node, row, node
                    count += uint64(node >= 0)
                for k in range(count):
                    split = 4 * int64(uint32(nodes[k]))
                    code = int64(own[uint32(splits[uint64(split + COLUMN)]), uint32(rows[k])])
                    test = lane(viewed(load_octet(tests, splits[uint64(split + TEST)] + 8 * (code >> 6)), int64), 0)
                    nodes[k] = splits[uint64(split + LEFT + (test >> (code & 63) & 1))]


@kernel
def add_leaves(
    leaves: np.ndarray, values: np.ndarray, certain: np.ndarray, outputs: np.ndarray, margins: np.ndarray
) -> None:
    """Add the values of (trees, rows) leaves to (rows, outputs) margins. See `Scorer._certain` for wide leaves."""
    width = uint64(values.shape[1])
    for tree in range(len(leaves)):
        output = uint64(outputs[tree])
        for row in range(uint64(len(margins))):
            leaf = uint64(leaves[tree, row])
            if width == 1:
                margins[row, output] += values[leaf, 0]
            elif certain[leaf] >= 0:
                margins[row, uint64(certain[leaf])] += 1.0
            else:
                for k in range(width):
                    margins[row, k] += values[leaf, k]
