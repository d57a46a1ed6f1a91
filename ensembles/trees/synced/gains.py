"""What each cut of a feature would gain: by a Newton step, or with a plane a class, by Gini impurity."""

import numpy as np

from silvics.ensembles.across import highest, summed
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, repeated, store, where
from silvics.ensembles.trees.synced.state import Record
from silvics.ensembles.trees.synced.vectors import LANES, floats, load_cells

CODES, GRADIENTS, HESSIANS, KEYS = range(4)
"""Rows of a thread's `sums`. For each cut: the last code on its left, and the sums there. Then keys to sort by."""
_ROUNDING = 1e-11  # a gain below this share of the node's score is rounding error


@kernel(inline=True)
def shrunk(gradient: float, l1: float) -> float:
    return gradient - min(max(gradient, -l1), l1)


@kernel(inline=True)
def value_of(gradient: float, hessian: float, lower: float, upper: float) -> float:
    return min(max(-1.0 * gradient / hessian, lower), upper)


@kernel(inline=True)
def _score(gradient: float, hessian: float, value: float) -> float:
    """Twice the fall in loss from taking this step. For the Newton step it is gradient squared over hessian."""
    return -1.0 * value * (2 * gradient + hessian * value)


@kernel(inline=True)
def may_gain(cells: np.ndarray, total: tuple[int, int], rules: Record, feature: Record, least: float) -> bool:
    """Whether a split could gain more than `least`. None does better than to give each cell its own step."""
    squares, l2 = repeated(0.0), rules.l2 + feature.categorical * rules.category_l2
    for at in range(0, len(cells), LANES):
        gradients, hessians = load_cells(cells, at, len(cells))
        gradient = floats(gradients) * rules.gradient_unit
        squares += gradient * gradient / (floats(hessians >> rules.count_bits) * rules.hessian_unit + 1e-200)
    whole = shrunk(total[0] * rules.gradient_unit, rules.l1)
    weight = (total[1] >> rules.count_bits) * rules.hessian_unit
    return summed(squares) * weight * (1 + _ROUNDING) - whole * whole >= least * (weight + l2)


@kernel(inline=True)
def newton_gains(
    sums: np.ndarray,
    moved: tuple[int, int],
    total: tuple[int, int],
    rules: Record,
    node: Record,
    feature: Record,
    out: np.ndarray,
) -> float:
    """The best gain, with the `moved` cell on the left. `out` gets each cut's, or 0 where it is not allowed."""
    gradient_unit, hessian_unit, bits, l1 = rules.gradient_unit, rules.hessian_unit, rules.count_bits, rules.l1
    l2, lower, upper = rules.l2 + feature.categorical * rules.category_l2, node.lower, node.upper
    min_rows, min_hessian, constrained, counted = rules.min_rows, rules.min_hessian, rules.constrained, (1 << bits) - 1
    all_g, all_h = total[0] * gradient_unit, (total[1] >> bits) * hessian_unit
    gradient, hessian = shrunk(all_g, l1), all_h + l2
    before = gradient * gradient / hessian
    if constrained:
        before = _score(gradient, hessian, value_of(gradient, hessian, lower, upper))
    before += abs(before) * _ROUNDING
    best = repeated(0.0)
    for at in range(0, out.size, LANES):
        left = load(sums[HESSIANS], at) + moved[1]
        left_g, left_h = (
            floats(load(sums[GRADIENTS], at) + moved[0]) * gradient_unit,
            floats(left >> bits) * hessian_unit,
        )
        right_g, right_h = all_g - left_g, all_h - left_h
        lighter, left_h, right_h = min(left_h, right_h), left_h + l2, right_h + l2
        if min_rows > 1:
            lighter = where(min(left & counted, (total[1] - left) & counted) >= min_rows, lighter, 0.0)
        if l1:
            left_g, right_g = shrunk(left_g, l1), shrunk(right_g, l1)
        if constrained:
            left_v, right_v = value_of(left_g, left_h, lower, upper), value_of(right_g, right_h, lower, upper)
            after = _score(left_g, left_h, left_v) + _score(right_g, right_h, right_v)
            lighter = where(feature.monotone * (right_v - left_v) >= 0, lighter, 0.0)
        else:
            after = (left_g * left_g * right_h + right_g * right_g * left_h) / (left_h * right_h)
        gains = where(lighter >= min_hessian, after - before, 0.0)  # the least is above 0, which so bars a cut
        store(out, at, gains)
        best = max(gains, best)
    return highest(best)


@kernel(inner=True)
def gini_gains(
    histogram: np.ndarray,
    feature: Record,
    cuts: int,
    missing_left: int,
    sums: np.ndarray,
    room: np.ndarray,
    rules: Record,
) -> float:
    """With a plane a class, the best fall in Gini impurity. `room[0]` gets each cut's, or 0 for too small a side."""
    squares, weight, missing, best, first = 0.0, 0.0, 0, 0.0, feature.first_cell
    for at in range(cuts):
        room[0, at] = room[1, at] = room[2, at] = 0.0
    for plane in histogram:
        total, left = 0, plane[first, 0] * missing_left
        for code in range(feature.size):
            total += plane[first + code, 0]
        squares, weight = squares + float(total) * total, weight + total
        missing += plane[first, 1]
        for at in range(cuts):
            left += plane[first + sums[CODES, at], 0]
            room[0, at] += left
            room[1, at] += float(left) * left
            room[2, at] += float(total - left) * (total - left)
    for at in range(cuts):
        moved = room[0, at]
        gain = room[1, at] / moved + room[2, at] / (weight - moved) - squares / weight * (1 + _ROUNDING)
        counted, left = (1 << rules.count_bits) - 1, sums[HESSIANS, at] + missing * missing_left
        rows = min(left & counted, (sums[HESSIANS, cuts - 1] + missing - left) & counted)
        room[0, at] = gain * rules.gradient_unit if 0 < moved < weight and rows >= rules.min_rows else 0.0
        best = max(best, room[0, at])
    return best
