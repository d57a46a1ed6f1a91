"""Sums for few cuts: a hand of features, a lane each, compared with every cut in turn.

This serves random cuts, and nodes so small that their own rows' codes are fewer cuts than a histogram has.
"""

from typing import Any

from numba import int64, uint8, uint64

from silvics.ensembles.intrinsics import prefetch
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import lane, repeated, store, where
from silvics.ensembles.trees.whole.ground import Codes
from silvics.ensembles.trees.whole.state import HAND, Room, Rows, Survey
from silvics.ensembles.trees.whole.vectors import (
    NEAR,
    bits_of,
    converted,
    hidden,
    keep_rolled,
    load_8,
    pick_far,
    pick_near,
)

AHEAD = 24
"""Rows between asking for one and reading it."""

FIRST_ROW = 2 * HAND
"""Where the rows start in the octets. The cut before them is random, or 0 like the first."""


@kernel(inline=True)
def gather(codes: Codes, rows: Rows, node: Survey, features: Any, octets: Any) -> tuple[Any, Any, Any]:
    """Copy the rows' codes. Returns each lane's lowest, its highest, and 1 less than that of its lowest value."""
    start = 0 if codes.row_step <= NEAR else lane(features, 0)
    near = codes.feature_step == 1 and not bits_of((features - start) >> 5 > 0)
    steps, offsets = converted(features - start, uint8), features * codes.feature_step
    highest = converted(repeated(0), uint8)
    lowest = least = highest + 255
    for i in range(node.size):
        keep_rolled()
        row = rows.indices[uint64(4 * (node.first + i))] * codes.row_step
        if near:
            ahead = rows.indices[uint64(4 * (node.first + i + AHEAD))] * codes.row_step + start
            prefetch(codes.flat, ahead)
            prefetch(codes.flat, ahead + NEAR - 1)
            own = pick_near(codes.flat, row + start, steps)
        else:
            own = pick_far(codes.flat, row, offsets)
        store(octets, FIRST_ROW + HAND * i, own)
        lowest, highest, least = min(own, lowest), max(own, highest), min(own - 1, least)
    store(octets, FIRST_ROW + HAND * node.size, highest)  # cuts come in pairs, and this one parts nothing
    return converted(lowest, int64), converted(highest, int64), converted(least, int64)


@kernel(inline=True)
def random_cuts(key: int, features: Any, lowest: Any, highest: Any) -> Any:
    """For each feature, a code from `lowest` up to `highest`."""
    bits = (features + key) * 0x1E3779B97F4A7C15
    bits = (bits ^ bits >> 32) * 0x3F58476D1CE4E5B9
    return converted(lowest + ((bits >> 32) * ((highest - lowest) & 255) >> 32), uint8)


@kernel(inline=True)
def compare(room: Room, node: Survey, first_cut: int, size: int) -> None:
    """Sum the amounts on the left of the `size` cuts from `first_cut` on in the octets."""
    octets, zero = room.octets, hidden(0)  # or LLVM compares bytes, and AVX2 must then widen every outcome
    for number in range(node.planes + node.counted):
        plane, amounts = room.planes[uint64(number)], room.amounts[uint64(number == node.planes)]
        first, last = uint64(plane.first), uint64(plane.last)
        for at in range(0, size, 2 * HAND):
            one = converted(load_8(octets, first_cut + at), int64) + zero
            other = converted(load_8(octets, first_cut + at + HAND), int64) + zero
            ones = others = repeated(0)
            for i in range(first, last):
                keep_rolled()
                own, amount = converted(load_8(octets, FIRST_ROW + HAND * int64(i)), int64), amounts[i]
                ones, others = where(own > one, ones, ones + amount), where(own > other, others, others + amount)
            store(room.sums, number * size + at, ones)
            store(room.sums, number * size + at + HAND, others)
