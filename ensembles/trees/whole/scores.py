"""Scoring cuts, sixteen at a time, from the sums of the amounts on their left.

A cut's bid is an int64: its float32 score above the inverse of its tag. So the highest bid is the best cut, and ties go
to the first feature drawn, to missing values on the left, and to the lowest code. A forbidden cut bids below 0.
"""

import math
from typing import Any

from numba import float32, int32, int64, uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, load_16, repeated, store, viewed, where
from silvics.ensembles.trees.whole.state import Room, Rules, Survey
from silvics.ensembles.trees.whole.vectors import converted, evens, keep_rolled, odds, woven, zipped_high, zipped_low

HEAVIER_LEFT, MISSING_RIGHT, HAS_MISSING, TURN = 1 << 8, 1 << 9, 1 << 10, 1 << 11
"""A tag is the highest code on the left, plus these flags, plus TURN for each feature that was drawn before."""

_SQRT_HALF_BITS, _MANTISSA = 0x3F3504F3, (1 << 23) - 1
_LOG_TERMS = tuple(2 / power / math.log(2) for power in (9, 7, 5, 3, 1))


@kernel(inline=True)
def _log2(x: Any) -> Any:
    """It is finite for any x."""
    bits = viewed(x, int32) + ((127 << 23) - _SQRT_HALF_BITS)
    mantissa = viewed((bits & _MANTISSA) + _SQRT_HALF_BITS, float32)
    ratio, series = (mantissa - 1) / (mantissa + 1), repeated(float32(_LOG_TERMS[0]))
    for term in _LOG_TERMS[1:]:
        series = series * (ratio * ratio) + term
    return converted((bits >> 23) - 127, float32) + series * ratio


@kernel(inline=True)
def _halves(sums: Any, at: int) -> tuple[Any, Any]:
    first, second = viewed(load(sums, at), int32), viewed(load(sums, at + 8), int32)
    return evens(first, second), odds(first, second)


@kernel(inline=True)
def _contrast(part: Any, total: int, left: Any, right: Any) -> Any:
    """How far a half's share of the left differs from its share of the right, times both weights, squared."""
    difference = converted(part, float32) * right - converted(total - part, float32) * left
    return difference * difference


@kernel(inline=True)
def _surprise(part: Any, total: int, weight: int, per_left: Any, per_right: Any) -> Any:
    """The bits by which a class on the two sides departs from its share of the node."""
    rarity = float32(weight) / float32(max(total, 1))
    left, right = converted(part, float32), converted(total - part, float32)
    return left * _log2(left * rarity * per_left) + right * _log2(right * rarity * per_right)


@kernel(inline=True)
def outbid(best: Any, room: Room, node: Survey, rules: Rules, size: int, cuts: Any, tags: Any) -> Any:
    """Raise 8 running bids by the `size` sums of each plane. `cuts` holds their codes, and `tags` those of 16 lanes.

    The scores subtract nothing large from its like, so float32 ranks them to about six digits of the gain itself.
    """
    sums, paired, weight, first = room.sums, rules.classes > 2, node.weight, room.planes[0]
    for at in range(0, size, 16):
        weights, part = _halves(sums, at)
        if paired:
            weights += part
            for plane in range(1, node.planes):
                keep_rolled()
                low, high = _halves(sums, plane * size + at)
                weights += low + high
        left, right = converted(weights, float32), converted(weight - weights, float32)
        if rules.entropy:
            score, per_left, per_right = repeated(float32(0)), 1 / left, 1 / right
            for plane in range(node.planes):
                totals, (low, high) = room.planes[uint64(plane)], _halves(sums, plane * size + at)
                low, total = (low, totals.low) if paired else (low - high, int32(totals.low - totals.high))
                score += _surprise(low, total, weight, per_left, per_right) + _surprise(
                    high, totals.high, weight, per_left, per_right
                )
            score = where(left * right > 0, max(score, 0), -1)
        else:
            score = _contrast(part, first.high, left, right)
            for plane in range(node.planes if paired else 0):
                keep_rolled()
                totals, (low, high) = room.planes[uint64(plane)], _halves(sums, plane * size + at)
                score += _contrast(low, totals.low, left, right)
                score = score + _contrast(high, totals.high, left, right) if plane else score
            score = score / (left * right)  # NaN where a side is empty
            score = max(score, -1)
        if node.counted:
            rows = _halves(sums, node.planes * size + at)[0]
            score = where((rows >= rules.min_leaf) & (rows <= node.size - rules.min_leaf), score, -1)
        codes = load_16(cuts, at)
        inverses = (-1 - tags) - converted(woven(codes, codes), int32)
        inverses, bits = where(left > right, inverses - HEAVIER_LEFT, inverses), viewed(score, int32)
        first_bids, second_bids = viewed(zipped_low(inverses, bits), int64), viewed(zipped_high(inverses, bits), int64)
        best = max(max(first_bids, second_bids), best)
    return best


@kernel(inline=True)
def drop_missing(sums: Any, planes: int, size: int, by_lane: bool) -> None:
    """Move missing values to the right of every cut. They are each plane's first sum, or `by_lane` its first 8."""
    for first in range(0, planes * size, size):
        missing = load(sums, first) if by_lane else repeated(sums[uint64(first)])
        for at in range(first, first + size, 8):
            keep_rolled()
            store(sums, at, load(sums, at) - missing)
