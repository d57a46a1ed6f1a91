"""Sums for every cut: a histogram of each feature in a hand, added up from its lowest code."""

from typing import Any

import numpy as np
from numba import int64, uint64

from silvics.ensembles.across import highest, running
from silvics.ensembles.intrinsics import keep_apart, prefetch
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import lane, load, repeated, store
from silvics.ensembles.trees.whole.compare import AHEAD, random_cuts
from silvics.ensembles.trees.whole.ground import Codes
from silvics.ensembles.trees.whole.rarities import Rarities
from silvics.ensembles.trees.whole.state import CELLS, HAND, PLANE_CELLS, Room, Rows, Survey
from silvics.ensembles.trees.whole.survey import LOW
from silvics.ensembles.trees.whole.vectors import keep_rolled, last_of_8


@kernel(inner=True)
def _add_rows(
    flat: np.ndarray, step: int, offsets: Any, used: int, indices: np.ndarray, amounts: np.ndarray, cells: np.ndarray
) -> None:
    keep_apart()
    leftmost, rightmost = -highest(0 - offsets), highest(offsets)
    for i in range(amounts.size):
        if step > 1:
            ahead = indices[uint64(4 * (i + AHEAD))] * step
            prefetch(flat, ahead + leftmost)
            if step > 64:
                prefetch(flat, ahead + rightmost)
        row, amount = indices[uint64(4 * i)] * step, amounts[uint64(i)]
        for k in range(HAND):
            if k < used:
                cells[uint64(k * CELLS + flat[uint64(row + lane(offsets, k))])] += amount


@kernel(inline=True)
def rare_first(rarities: Rarities, node: Survey, drawn: int, room: Room) -> int:
    """Put first, of the features to tally, those whose rare cells are less work than the rows. Returns how many."""
    entries, rare = room.drawn[1], 0
    for at in range(drawn if 2 * rarities.fewest < node.size else 0):
        keep_rolled()
        entry = entries[uint64(at)]
        if 2 * rarities.counts[uint64(entry & LOW)] < node.size:
            entries[uint64(at)], entries[uint64(rare)], rare = entries[uint64(rare)], entry, rare + 1
    return rare


@kernel(inline=True)
def tally(codes: Codes, rows: Rows, node: Survey, features: Any, used: int, room: Room) -> None:
    """Add the rows to the histograms of the first `used` features."""
    for number in range(node.planes + node.counted):
        plane, amounts = room.planes[uint64(number)], room.amounts[uint64(number == node.planes)]
        cells, own = room.cells[uint64(number * PLANE_CELLS) :], amounts[uint64(plane.first) : uint64(plane.last)]
        indices = rows.indices[uint64(4 * (node.first + plane.first)) :]
        _add_rows(codes.flat, codes.row_step, features * codes.feature_step, used, indices, own, cells)


@kernel(inner=True)
def keep_random_cut(cells: np.ndarray, feature: int, top: int, node: Survey, paired: bool) -> None:
    """Heap a feature's values on the code that `random_cuts` draws and on the highest, so that no other cut differs."""
    lowest, highest = 1, top
    while not weight_at(cells, lowest, node.planes, paired):
        lowest += 1
    while not weight_at(cells, highest, node.planes, paired):
        highest -= 1
    cut = int64(lane(random_cuts(node.key, repeated(feature), repeated(lowest), repeated(highest)), 0))
    for first in range(0, (node.planes + node.counted) * PLANE_CELLS, PLANE_CELLS):
        for start, stop in ((lowest, cut), (cut + 1, highest)):
            heap = 0
            for at in range(uint64(first + start), uint64(first + stop)):
                heap, cells[at] = heap + cells[at], 0
            cells[uint64(first + stop)] += heap


@kernel(inline=True)
def weight_at(cells: np.ndarray, at: int, planes: int, paired: bool) -> int:
    weight = 0
    for plane in range(planes):
        keep_rolled()
        cell = cells[uint64(plane * PLANE_CELLS + at)]
        weight += (cell & LOW) + (cell >> 32) * paired
    return weight


@kernel(inline=True)
def accumulate(cells: np.ndarray, planes: int, size: int, sums: np.ndarray) -> None:
    """Turn the first `size` cells of each plane into running sums, and empty them."""
    for plane in range(planes):
        keep_rolled()
        before, source, target = repeated(0), plane * PLANE_CELLS, plane * size
        for at in range(0, size, 16):
            keep_rolled()
            one = running(repeated(0), load(cells, source + at))  # not from `before`, which it would have to wait for
            other = running(one, load(cells, source + at + 8))
            store(cells, source + at, repeated(0))
            store(cells, source + at + 8, repeated(0))
            store(sums, target + at, before + one)
            store(sums, target + at + 8, before + other)
            before += last_of_8(other, other)
