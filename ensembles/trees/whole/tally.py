"""Sums for every cut: a histogram of each feature in a hand, added up from its lowest code."""

from typing import Any

import numpy as np
from numba import int64, uint64

from silvics.ensembles.across import highest, running
from silvics.ensembles.intrinsics import prefetch
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import lane, load, repeated, store
from silvics.ensembles.trees.whole.compare import AHEAD
from silvics.ensembles.trees.whole.ground import Codes, Rarities
from silvics.ensembles.trees.whole.state import HAND, Room, Rows, Survey
from silvics.ensembles.trees.whole.survey import LOW
from silvics.ensembles.trees.whole.vectors import keep_rolled, last_of_8

CELLS = 264  # not a power of two, or the first codes of all features would compete for one cache set
PLANE_CELLS = HAND * CELLS


@kernel(inner=True)
def _add_rows(
    flat: np.ndarray, step: int, offsets: Any, used: int, indices: np.ndarray, amounts: np.ndarray, cells: np.ndarray
) -> None:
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
def _add_rarities(
    rarities: Rarities, feature: int, plane: Any, amounts: np.ndarray, slots: np.ndarray, cells: np.ndarray
) -> None:
    """The usual code gets what is left of the plane."""
    start, rest = rarities.starts[feature], plane.low + (int64(plane.high) << 32)
    rows, codes = rarities.rows, rarities.codes
    origin, size, amounts = slots[-1] + plane.first, uint64(plane.last - plane.first), amounts[uint64(plane.first) :]
    kept, amounts[size] = amounts[size], 0  # for the rows that are not in the plane
    for at in range(uint64(start), uint64(start + rarities.counts[feature])):
        keep_rolled()
        place = uint64(slots[rows[at]] - origin)
        amount = amounts[min(place, size)]
        cells[codes[at]] += amount
        rest -= amount
    cells[rarities.usual[feature]] += rest
    amounts[size] = kept


@kernel(inline=True)
def rare_first(rarities: Rarities, rows: Rows, node: Survey, drawn: int, room: Room) -> int:
    """Put first, of the features to tally, those whose rare cells are less work than the rows. Returns how many."""
    entries, slots, rare = room.drawn[1], room.slots, 0
    for at in range(drawn if 2 * rarities.fewest < node.size else 0):
        keep_rolled()
        entry = entries[uint64(at)]
        if 2 * node.planes * rarities.counts[uint64(entry & LOW)] < node.size:
            entries[uint64(at)], entries[uint64(rare)], rare = entries[uint64(rare)], entry, rare + 1
    if rare:
        origin = slots[-1] = slots[-1] + slots.size
        for i in range(node.size):
            slots[rows.indices[uint64(4 * (node.first + i))]] = origin + i
    return rare


@kernel(inline=True)
def tally(
    codes: Codes, rarities: Rarities, rare: bool, rows: Rows, node: Survey, features: Any, used: int, room: Room
) -> None:
    """Add the rows to the histograms of the first `used` features, which are all `rare` or none."""
    for number in range(node.planes + node.counted):
        plane, amounts = room.planes[uint64(number)], room.amounts[uint64(number == node.planes)]
        cells = room.cells[uint64(number * PLANE_CELLS) :]
        if rare:
            for k in range(used):
                _add_rarities(
                    rarities, uint64(lane(features, k)), plane, amounts, room.slots, cells[uint64(k * CELLS) :]
                )
        else:
            indices, own = (
                rows.indices[uint64(4 * (node.first + plane.first)) :],
                amounts[uint64(plane.first) : uint64(plane.last)],
            )
            _add_rows(codes.flat, codes.row_step, features * codes.feature_step, used, indices, own, cells)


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
