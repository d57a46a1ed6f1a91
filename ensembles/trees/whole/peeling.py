"""Splitting a large node on a mostly constant feature, at a cost that follows its rare cells.

Such splits come in long chains, each of which parts a few rows, the strays, from the usual code. The strays move to
the other half of the tree's rows. The rest close up where they are, and so keep their amounts, planes and slots.

    before   | a a s a b s b b |      runs of two classes
    after    | a a a b b b     |      the heir
             |             s s |      the other half
"""

from typing import NamedTuple

from numba import int64, uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load_16, store
from silvics.ensembles.trees.whole.rarities import Rarities, cells_of, place_of
from silvics.ensembles.trees.whole.state import DISTANCES, GOES_LEFT, Room, Rows, Rules, Survey
from silvics.ensembles.trees.whole.survey import LOW
from silvics.ensembles.trees.whole.vectors import keep_rolled

SPARE_SHARE = 0.4
"""Of a survey's weight and squared error, what strays may take before the next. Under half, the rest cannot be pure."""


class Strays(NamedTuple):
    size: int
    go_left: bool
    gap: int  # the least distance of the node's rows that go right


@kernel(inner=True)
def count_strays(rarities: Rarities, feature: int, node: Survey, room: Room) -> Strays:
    """Also leave in the room's `starts` where the strays of each run begin among them all."""
    distances, starts = room.places[DISTANCES], room.starts[: 2 * node.planes + 1]
    usual, gap, rare = int64(distances[rarities.usual[uint64(feature)]]), GOES_LEFT, 0
    for run in range(uint64(starts.size)):
        keep_rolled()
        starts[run] = 0
    for at in cells_of(rarities, feature):
        keep_rolled()
        (place, inside), distance = place_of(rarities.rows[at], room), int64(distances[rarities.codes[at]])
        starts[uint64(room.runs[place] + 1)] += inside & ((distance == GOES_LEFT) != (usual == GOES_LEFT))
        gap, rare = min(gap, distance | ~inside & GOES_LEFT), rare + (inside & 1)
    for run in range(1, starts.size):
        keep_rolled()
        starts[uint64(run)] += starts[uint64(run - 1)]
    return Strays(starts[-1], usual != GOES_LEFT, min(gap, usual) if rare < node.size else gap)


@kernel(inline=True)
def _close_up(rows: Rows, node: Survey, hole: int, room: Room) -> None:
    """Each run from the hole's on gives its last row to the hole before it."""
    for run in range(uint64(room.runs[uint64(hole)]), uint64(2 * node.planes)):
        keep_rolled()
        last = room.ends[run] = room.ends[run] - 1
        if last != hole:
            store(rows.whole, 16 * (node.first + hole), load_16(rows.whole, 16 * (node.first + last)))
            room.amounts[0, uint64(hole)], room.runs[uint64(hole)] = room.amounts[0, uint64(last)], run
            room.slots[rows.indices[uint64(4 * (node.first + hole))]], hole = room.slots[-1] + hole, last


@kernel(inner=True)
def peel(
    rarities: Rarities, feature: int, strays: Strays, rows: Rows, node: Survey, target: int, mean: float, room: Room
) -> tuple[float, float]:
    """Move the counted strays to `target` on. Returns their weight, and their squared error about the `mean`."""
    weight = error = 0.0
    for at in cells_of(rarities, feature):
        keep_rolled()
        row = rarities.rows[at]
        place, inside = place_of(row, room)
        if inside & ((room.places[DISTANCES, rarities.codes[at]] == GOES_LEFT) == strays.go_left):
            own, run, amount = node.first + int64(place), room.runs[place], room.amounts[0, place]
            own_weight, miss = rows.weights[uint64(4 * own + 1)], rows.targets[uint64(2 * own + 1)] - mean
            weight, error = weight + own_weight, error + own_weight * miss * miss
            store(rows.whole, 16 * (target + room.starts[run]), load_16(rows.whole, 16 * own))
            plane = room.planes[uint64(run >> 1)]
            plane.low, plane.high = plane.low - (amount & LOW), plane.high - (amount >> 32)
            room.starts[run], room.slots[row] = room.starts[run] + 1, 0
            _close_up(rows, node, int64(place), room)
    return weight, error


@kernel(inline=True)
def inherited(earlier: Survey, size: int, key: int, counted: bool, rules: Rules, room: Room) -> Survey:
    """The survey of the rows that a peeling has left."""
    first = weight = 0
    for number in range(earlier.planes):
        keep_rolled()
        plane, last = room.planes[uint64(number)], room.ends[uint64(2 * number + 1)]
        plane.first, plane.last, first = first, last, last
        weight += plane.low + plane.high * (rules.classes > 2)
    plane = room.planes[uint64(earlier.planes)]
    plane.last = plane.low = size
    unit = earlier.unit if rules.entropy else earlier.unit * earlier.weight / weight
    return Survey(earlier.first, earlier.start, size, key, earlier.planes, counted, weight, unit)
