"""A node's rows as whole amounts, whose sums are exact: splits that part the rows alike then score exactly alike.

An amount is two 32-bit halves that one instruction adds. For numbers and two classes they are the weight, and the
weight times the target. More classes are paired, a half each for their weight, and each pair's rows are a plane.
Where leaves have a least size, a last plane counts rows. Each node has its own scale, which gives its weight 30 bits.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int64, uint64

from silvics.ensembles.across import summed
from silvics.ensembles.intrinsics import float_bits, from_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, repeated, store, viewed, where
from silvics.ensembles.trees.whole.state import Room, Rows, Rules, Survey
from silvics.ensembles.trees.whole.vectors import converted, counting, keep_rolled, seconds_of_2, seconds_of_4

LOW = 0xFFFFFFFF
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_STEPS = 2.0**18  # to a standard deviation, so that whole weights up to a sum of 2**11 need no further rounding


@kernel(inline=True)
def _eight(rows: Rows, at: int, last: int, origin: float) -> tuple[Any, Any]:
    """The weights of rows `at` onwards, and their targets less `origin`. From `last` on both are 0."""
    first, second, inside = load(rows.targets, 2 * at), load(rows.targets, 2 * at + 8), counting() < last - at
    weights = converted(seconds_of_4(viewed(first, float32), viewed(second, float32)), float64)
    return where(inside, weights, 0.0), where(inside, seconds_of_2(first, second) - origin, 0.0)


@kernel(inline=True)
def moments(rows: Rows, first: int, count: int) -> tuple[float, float, float, float]:
    """The rows' weight, the first one's target, and the mean and mean square of the targets less that."""
    origin = rows.targets[uint64(2 * first + 1)]
    weight = total = squares = repeated(0.0)
    for at in range(first, first + count, 8):
        keep_rolled()
        weights, targets = _eight(rows, at, first + count, origin)
        weight, total, squares = weight + weights, total + weights * targets, squares + weights * targets * targets
    return summed(weight), origin, summed(total) / summed(weight), summed(squares) / summed(weight)


@kernel(inline=True)
def survey(
    rows: Rows, node: Any, first: int, figures: tuple[float, ...], counted: bool, rules: Rules, room: Room
) -> Survey:
    """Write the amounts and planes of a node, given its moments."""
    count = int64(node.count)
    room.slots[-1] += room.slots.size
    weight, origin, shift, square = figures
    scale, spread = from_bits((2 * 1023 + 29 - (float_bits(weight) >> 52)) << 52), 1.0
    if rules.classes:
        shift = -origin
    else:  # a power of two above the deviation, even where rounding has eaten the variance
        spread = from_bits(((float_bits(max(square - shift * shift, 1e-9 * square)) >> 52) + 1025) >> 1 << 52)
    steps, sums = _STEPS / spread * (rules.classes <= 2), repeated(0)
    for at in range(0, count, 8):
        keep_rolled()
        weights, targets = _eight(rows, first + at, first + count, origin)
        weights, rounded = weights * scale, (targets - shift) * steps + _ROUNDER - _ROUNDER
        low = viewed(where(weights > 1, weights, where(weights > 0, 1, weights)) + _ROUNDER, int64) & LOW
        amounts = low | viewed(weights * (1 / _STEPS) * rounded + _ROUNDER, int64) << 32
        store(room.amounts, at, amounts)
        sums += amounts
    total, planes, plane = summed(sums), 1, room.planes[0]
    plane.first, plane.last, plane.low, plane.high = 0, count, total & LOW, total >> 32
    if rules.classes > 2:
        planes = _pair_classes(rows, first, count, room)
    plane = room.planes[uint64(planes)]
    plane.first, plane.last, plane.low, plane.high = 0, count, count, 0
    unit = 1 / scale if rules.entropy else (1 + (rules.classes == 2)) * spread * spread / (scale * (total & LOW))
    return Survey(first, int64(node.start), count, int64(node.key), planes, counted, total & LOW, unit)


@kernel(inline=True)
def _pair_classes(rows: Rows, first: int, count: int, room: Room) -> int:
    """Give the classes that the node holds a half each, in the order of their rows. Returns the number of planes."""
    amounts, labels, half, total = room.amounts[0], rows.targets.view(np.int64), 0, 0
    label, i = labels[uint64(2 * first + 1)], 0
    while i < count:
        keep_rolled()
        run = repeated(0)
        while i + 16 < count and labels[uint64(2 * (first + i + 15) + 1)] == label:
            keep_rolled()
            one, other = load(amounts, i) << 32 * (half & 1), load(amounts, i + 8) << 32 * (half & 1)
            store(amounts, i, one)
            store(amounts, i + 8, other)
            run, i = run + one + other, i + 16
        total, plane = total + summed(run), room.planes[uint64(half >> 1)]
        plane.last, plane.low, plane.high = i, total & LOW, total >> 32
        stop = min(i + 16, count)
        for j in range(i, stop):
            keep_rolled()
            own = labels[uint64(2 * (first + j) + 1)]
            half, label = half + (own != label), own
            amount, plane = amounts[uint64(j)] << 32 * (half & 1), room.planes[uint64(half >> 1)]
            amounts[uint64(j)], total = amount, total + amount
            plane.last, plane.low, plane.high = j + 1, total & LOW, total >> 32
        i = stop
    for at in range(half >> 1, 0, -1):
        keep_rolled()
        plane, before = room.planes[uint64(at)], room.planes[uint64(at - 1)]
        plane.first, plane.low, plane.high = before.last, plane.low - before.low, plane.high - before.high
    return (half >> 1) + 1
