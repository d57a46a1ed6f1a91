"""Features that mostly have one code, whose other cells are all that a large node needs to read."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from silvics.ensembles.across import summed
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, repeated
from silvics.ensembles.trees.whole.state import PLANE_CELLS, Room, Rows, Survey
from silvics.ensembles.trees.whole.survey import LOW
from silvics.ensembles.trees.whole.vectors import keep_rolled

RARE_SHARE, GLANCED_ROWS = 1 / 8, 127
UNLISTED = 1 << 34
_BLOCK_CELLS = 1 << 18


class Rarities(NamedTuple):
    usual: np.ndarray  # (features,) uint8
    starts: np.ndarray  # (features,) int64
    counts: np.ndarray  # (features,) int64, or UNLISTED, which is more than any node's rows
    fewest: int
    rows: np.ndarray  # uint32
    codes: np.ndarray  # uint8

    @staticmethod
    def of(columns: np.ndarray, glance: np.ndarray) -> "Rarities":
        """The `glance` is the columns of a few rows. It decides which features are listed."""
        features, size = columns.shape
        usual = np.sort(glance.astype(np.int32))[:, glance.shape[1] // 2].astype(np.uint8)
        listed = np.flatnonzero((glance != usual[:, None]).mean(axis=1) <= RARE_SHARE)
        counts, step = np.full(features, UNLISTED), _BLOCK_CELLS // size + 1
        rows, codes = [np.empty(0, np.uint32)], [np.empty(0, np.uint8)]
        for first in range(0, len(listed), step):
            some = listed[first : first + step]
            block = columns[some]
            cells, firsts = np.flatnonzero(block != usual[some, None]), size * np.arange(len(some) + 1)
            counts[some] = np.diff(cells.searchsorted(firsts))
            rows.append((cells - np.repeat(firsts[:-1], counts[some])).astype(np.uint32))
            codes.append(block.take(cells))
        kept = counts % UNLISTED
        return Rarities(
            usual, kept.cumsum() - kept, counts, int(counts.min()), np.concatenate(rows), np.concatenate(codes)
        )

    @property
    def any(self) -> bool:
        return self.fewest < UNLISTED


@kernel(inline=True)
def cells_of(rarities: Rarities, feature: int) -> range:
    start = rarities.starts[uint64(feature)]
    return range(uint64(start), uint64(start + rarities.counts[uint64(feature)]))


@kernel(inner=True)
def note_slots(rows: Rows, node: Survey, paired: bool, room: Room) -> None:
    """Fill the room's `slots`, `runs` and `ends` for this node, unless they are still its own."""
    slots, origin, indices = room.slots, room.slots[-1], rows.indices[uint64(4 * node.first) :]
    for number in range(0 if slots[indices[0]] >= origin else node.planes):
        plane, highs = room.planes[uint64(number)], 0
        for i in range(uint64(plane.first), uint64(plane.last)):
            keep_rolled()
            high = paired & (room.amounts[0, i] > LOW)
            slots[indices[uint64(4) * i]], room.runs[i], highs = origin + int64(i), 2 * number + high, highs + high
        room.ends[uint64(2 * number)], room.ends[uint64(2 * number + 1)] = plane.last - highs, plane.last


@kernel(inline=True)
def place_of(row: int, room: Room) -> tuple[int, int]:
    """Where a row of the ground is in the slotted node, and a mask of ones. For any other row both are 0."""
    place = room.slots[row] - room.slots[-1]
    return uint64(place & ~(place >> 63)), ~(place >> 63)


@kernel(inline=True)
def add_rarities(rarities: Rarities, feature: int, node: Survey, room: Room, cells: np.ndarray) -> None:
    """Fill a feature's histograms. The usual code gets what is left of each plane."""
    for at in cells_of(rarities, feature):
        keep_rolled()
        (place, inside), code = place_of(rarities.rows[at], room), int64(rarities.codes[at])
        cells[uint64((room.runs[place] >> 1) * PLANE_CELLS + code)] += room.amounts[0, place] & inside
        if node.counted:
            cells[uint64(node.planes * PLANE_CELLS + code)] += inside & 1
    for number in range(node.planes + node.counted):
        plane, first, rare = room.planes[uint64(number)], number * PLANE_CELLS, repeated(0)
        for code in range(0, room.tops[uint64(feature)] + 1, 8):
            keep_rolled()
            rare += load(cells, first + code)
        cells[uint64(first + rarities.usual[uint64(feature)])] += plane.low + (int64(plane.high) << 32) - summed(rare)
