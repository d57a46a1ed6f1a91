"""Splits on categories, which are cuts once the categories are put in order."""

import numpy as np
from numba import int64, uint64

from silvics.ensembles.exact import mix
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.whole.survey import LOW
from silvics.ensembles.trees.whole.tally import PLANE_CELLS, weight_at


@kernel(inner=True)
def order_categories(
    cells: np.ndarray,
    categories: int,
    planes: int,
    paired: bool,
    counted: bool,
    key: int,
    places: np.ndarray,
    notes: np.ndarray,
) -> int:
    """Move one feature's cells into order of mean target, so that a cut is the best set of categories.

    Of many classes, the one whose share varies most decides. With a `key` there are only two places, drawn at random.
    `places` gets each code's place, or 0 if no row has it, and the last place is returned.
    """
    codes, weights, means, moved, count = notes[0], notes[1], notes[2], notes[3].view(np.int64), uint64(0)
    for code in range(1, categories + 1):
        weight = weight_at(cells, code, planes, paired)
        codes[count], weights[count], places[uint64(code)], count = code, weight, 0, count + uint64(weight > 0)
    leading, widest = 1, -1.0
    for half in range(2 * planes * paired):
        spread = total = whole = 0.0
        for k in range(count):
            part = float(_half(cells, half, int64(codes[k])))
            spread, total, whole = spread + part * part / weights[k], total + part, whole + weights[k]
        if spread - total * total / whole > widest:
            leading, widest = half, spread - total * total / whole
    for k in range(count):
        means[k] = _half(cells, leading, int64(codes[k])) / weights[k] + 2.0**12  # positive, so it sorts as its bits do
    for k in range(count):
        lower = 0
        if key:
            lower = int64(k > 0 and (k + 1 == count or mix(key, int64(codes[k])) >> uint64(63) > 0))
        for other in range(uint64(0) if key else count):  # equal means keep their order
            lower += float_bits(means[other]) - int64(other < k) < float_bits(means[k])
        places[uint64(codes[k])] = 1 + lower
    for first in range(0, (planes + counted) * PLANE_CELLS, PLANE_CELLS):
        for k in range(count):
            at = uint64(first + int64(codes[k]))
            moved[k], cells[at] = cells[at], 0
        for k in range(count):
            cells[uint64(first + places[uint64(codes[k])])] += moved[k]
    return int64(count)


@kernel(inline=True)
def _half(cells: np.ndarray, half: int, code: int) -> int:
    cell = cells[uint64((half >> 1) * PLANE_CELLS + code)]
    return cell >> 32 if half & 1 else cell & LOW


@kernel(inner=True)
def note_categories(places: np.ndarray, categories: int, cut: int, heavier_left: bool, chosen: np.ndarray) -> None:
    """Set a bit for each category that goes left. Those that no row has go to the heavier side."""
    byte = 0
    for category in range(8 * chosen.size):
        place = places[uint64(min(category + 1, categories))]
        left = category < categories and (place <= cut if place else heavier_left)
        byte = byte >> 1 | 128 * left
        chosen[uint64(category >> 3)] = byte
