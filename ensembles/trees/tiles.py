"""The scorer's loops. They work on tiles of 512 rows, so that a set of a tile's rows is one vector of bits.

Codes are shaped (tiles, columns, 512) and exits (trees, rows). Row 64j + i of a tile is bit j of a set's byte i.
"""

import numpy as np
from numba import uint8, uint32, uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import aligned, gather, load, load_16, repeated, store, viewed, where
from silvics.ensembles.trees.crowns import CROWN_SPLITS, SET_WORDS, Crowns
from silvics.ensembles.trees.plan import TILE

ADDED_ROWS = 16
_BITS = SET_WORDS * (CROWN_SPLITS + 2)  # after the sets for exits come those for each bit of an exit's number


def new_room(crowns: Crowns) -> tuple[np.ndarray, np.ndarray]:
    """A set for each range, and one for each exit."""
    return aligned(len(crowns.ranges) * SET_WORDS, np.uint64), aligned(_BITS + 8 * SET_WORDS, np.uint64)


@kernel
def find_exits(crowns: Crowns, codes: np.ndarray, masks: np.ndarray, beyond: np.ndarray, exits: np.ndarray) -> None:
    """Where each row leaves each crown."""
    ranges, steps, nobody = crowns.ranges, crowns.steps, repeated(uint64(0))
    store(beyond, 0, nobody - 1)
    for tile in range(len(codes)):
        for k in range(uint64(len(ranges))):
            at, inside = (tile * codes.shape[1] + ranges[k, 0]) * TILE, repeated(uint8(0))
            for bit in range(8):
                above = (load(codes, at + 64 * bit) & ranges[k, 1]) - ranges[k, 2]
                inside |= where(above <= ranges[k, 3], repeated(uint8(1 << bit)), 0)
            store(masks, k * SET_WORDS, inside)
        for tree in range(len(exits)):
            end = SET_WORDS * (crowns.exit_starts[tree + 1] - crowns.exit_starts[tree])
            store(beyond, end, nobody)
            for k in range(uint64(crowns.step_starts[tree]), uint64(crowns.step_starts[tree + 1])):
                (middle, high), (low, a), (b, c) = _halves(steps[k, 0]), _halves(steps[k, 1]), _halves(steps[k, 2])
                inside_range = load(masks, a) | load(masks, b) & load(masks, c)
                store(beyond, middle, load(beyond, high) | load(beyond, low) & inside_range)
            _write_numbers(beyond, end, exits, tree * exits.shape[1] + tile * TILE)


@kernel(inline=True)
def _halves(word: int) -> tuple[int, int]:
    return uint32(word), uint32(word >> uint64(32))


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
def add_values(
    found: np.ndarray, starts: np.ndarray, values: np.ndarray, outputs: np.ndarray, sums: np.ndarray
) -> None:
    """Add `values[starts[tree] + found[tree, row]]` to `sums[outputs[tree], row]`, for a multiple of ADDED_ROWS."""
    rows = sums.shape[1]
    for tree in range(len(found)):
        start, at, to = starts[tree], tree * found.shape[1], outputs[tree] * rows
        for row in range(0, rows, ADDED_ROWS):
            store(sums, to + row, load_16(sums, to + row) + gather(values, start, found, at + row))


@kernel
def add_vectors(leaves: np.ndarray, values: np.ndarray, certain: np.ndarray, margins: np.ndarray) -> None:
    """Add the values of (trees, rows) leaves to (rows, outputs) margins. A `certain` leaf adds 1 to that output."""
    for start in range(0, len(margins), 128):
        for tree in range(len(leaves)):
            for row in range(uint64(start), uint64(min(start + 128, len(margins)))):
                leaf = uint64(leaves[tree, row])
                if certain[leaf] >= 0:
                    margins[row, uint64(certain[leaf])] += 1.0
                else:
                    for k in range(uint64(values.shape[1])):
                        margins[row, k] += values[leaf, k]
