"""Splits on categories, which are cuts once the categories are put in order."""

from typing import Any

import numpy as np
from numba import float64, int32, int64, uint8, uint64

from silvics.ensembles.exact import mix
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import count_of, load, repeated, store, viewed, where
from silvics.ensembles.trees.whole.compare import FIRST_ROW
from silvics.ensembles.trees.whole.state import HAND, PLANE_CELLS
from silvics.ensembles.trees.whole.survey import LOW
from silvics.ensembles.trees.whole.tally import weight_at
from silvics.ensembles.trees.whole.vectors import converted, keep_rolled, load_8

MOST_RANKED = 12
"""Rows in a node whose categories are put in order row by row."""

_LAST_KEY = 2**63 - 1
_LIFT = 2.0**12  # makes a mean positive, so that it sorts as its bits do. A key has the code in place of the last 8.


@kernel(inline=True)
def rank_rows(
    size: int, chosen: Any, amounts: np.ndarray, octets: np.ndarray, codes: np.ndarray, keys: np.ndarray
) -> None:
    """In the chosen lanes, move the rows' categories to `codes`, and put in their stead places in order of mean target.

    The order is that of `order_categories`, for numbers and two classes.
    """
    for i in range(size):
        keep_rolled()
        own, total = load_8(octets, FIRST_ROW + HAND * i), repeated(0)
        for other in range(size):
            keep_rolled()
            differs = load_8(octets, FIRST_ROW + HAND * other) ^ own
            total = where(differs > 0, total, total + amounts[uint64(other)])
        mean = converted(converted(total >> 32, int32), float64) / converted(converted(total, int32), float64)
        store(keys, HAND * i, viewed(mean + _LIFT, int64) & ~255 | converted(own, int64))
        store(codes, HAND * i, own)
    for i in range(size):
        keep_rolled()
        own, key, place = load_8(codes, HAND * i), load(keys, HAND * i), repeated(1)
        for other in range(size):
            keep_rolled()
            place = where(load(keys, HAND * other) < key, place + 1, place)
        store(octets, FIRST_ROW + HAND * i, where(chosen & (own > 0), converted(place, uint8), own))
    store(octets, FIRST_ROW + HAND * size, converted(repeated(255), uint8))


@kernel(inline=True)
def note_places(size: int, lane: int, octets: np.ndarray, codes: np.ndarray, places: np.ndarray) -> None:
    """After `rank_rows`, give each code of one lane its place, or 0 if no row has it."""
    for at in range(0, 256, 64):
        store(places, at, repeated(uint8(0)))
    for at in range(lane, HAND * size, HAND):
        keep_rolled()
        places[codes[uint64(at)]] = octets[uint64(FIRST_ROW + at)]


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
    codes, weights, keys, moved, count = notes[:256], notes[256:], notes[512:], notes[768:], uint64(0)
    places[0] = 0
    for code in range(1, categories + 1):
        keep_rolled()
        weight = weight_at(cells, code, planes, paired)
        codes[count], weights[count], places[uint64(code)], count = code, weight, 0, count + uint64(weight > 0)
    leading, widest = 1, -1.0
    for half in range(2 * planes if paired and not key else 0):
        spread = total = whole = 0.0
        for k in range(count):
            keep_rolled()
            part = float(_half(cells, half, codes[k]))
            spread, total, whole = spread + part * part / weights[k], total + part, whole + weights[k]
        if spread - total * total / whole > widest:
            leading, widest = half, spread - total * total / whole
    for k in range(uint64(0) if key else count):
        keep_rolled()
        keys[k] = float_bits(_half(cells, leading, codes[k]) / weights[k] + _LIFT) & ~255 | codes[k]
    store(keys, count, repeated(_LAST_KEY))
    for k in range(count):
        keep_rolled()
        lower = 0
        if key:
            lower = int64(k > 0 and (k + 1 == count or mix(key, codes[k]) >> uint64(63) > 0))
        for other in range(0, 0 if key else int64(count), 8):
            keep_rolled()
            lower += count_of(load(keys, other) < keys[k])
        places[uint64(codes[k])] = 1 + lower
    for first in range(0, (planes + counted) * PLANE_CELLS, PLANE_CELLS):
        for k in range(count):
            keep_rolled()
            at = uint64(first + codes[k])
            moved[k], cells[at] = cells[at], 0
        for k in range(count):
            keep_rolled()
            cells[uint64(first + places[uint64(codes[k])])] += moved[k]
    return 2 if key else int64(count)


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
