"""A node's histograms of eight features at once, a lane each, and the best cut of every lane.

Cells are float64, shaped (channels, ranks, 8). Classes have a channel each for their weight. Numbers have two: weight,
and weight times target. Where leaves have a least size, a last channel counts rows. Rank 0 is for missing values.
One thread adds a node's rows in an order that only the tree's own draws decide, so rounding is the same everywhere.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float64, uint64

from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, repeated, store, viewed, where

LANES = 8
_SQRT_HALF_BITS, _ONE_BITS, _WHOLE_BITS = 0x3FE6A09E667F3BCD, 1023 << 52, (1023 + 52) << 52
_LOG_TERMS = tuple(2 / power / math.log(2) for power in range(15, 0, -2))


class Shape(NamedTuple):
    """Channels `first` to `last` are scored. With `first` 1, channel 0 is the weight, and else their sum is."""

    first: int
    last: int
    ranks: int


@kernel(inline=True)
def _purity(x: Any, entropy: bool) -> Any:
    """x squared, or x log2 x."""
    if not entropy:
        return x * x
    bits = viewed(x, uint64) + (_ONE_BITS - _SQRT_HALF_BITS)
    exponent = viewed(bits >> 52 | _WHOLE_BITS, float64) - (2.0**52 + 1023)
    mantissa = viewed((bits & (1 << 52) - 1) + _SQRT_HALF_BITS, float64)
    ratio, series = (mantissa - 1) / (mantissa + 1), repeated(0.0)
    for term in _LOG_TERMS:
        series = series * (ratio * ratio) + term
    return x * (exponent + series * ratio)


@kernel(inline=True)
def accumulate(cells: np.ndarray, shape: Shape, counted: bool, entropy: bool, totals: np.ndarray) -> tuple[Any, Any]:
    """Make each cell the sum up to its rank. Returns the node's weight, and its score without a split."""
    weight, purity, stride = repeated(0.0), repeated(0.0), shape.ranks * LANES
    for channel in range(shape.last + counted):
        total = repeated(0.0)
        for at in range(channel * stride, (channel + 1) * stride, LANES):
            total += load(cells, at)
            store(cells, at, total)
        store(totals, channel * LANES, total)
        if shape.first <= channel < shape.last:
            weight, purity = weight + total, purity + _purity(total, entropy)
    weight = load(totals, 0) if shape.first else weight
    return weight, purity - _purity(weight, True) if entropy else purity / weight


@kernel(inline=True)
def drop_missing(cells: np.ndarray, shape: Shape, counted: bool) -> None:
    """Take rank 0 out of the sums, which leaves missing values on the right of every cut."""
    stride = shape.ranks * LANES
    for first in range(0, (shape.last + counted) * stride, stride):
        missing = load(cells, first)
        for at in range(first, first + stride, LANES):
            store(cells, at, load(cells, at) - missing)


@kernel(inline=True)
def scan(
    cells: np.ndarray, shape: Shape, totals: np.ndarray, weight: Any, least_rows: int, entropy: bool
) -> tuple[Any, Any, Any]:
    """Of each lane's first best cut: its score, the last rank on its left, and the weight there."""
    stride, best, cut, cut_weight = shape.ranks * LANES, repeated(-np.inf), repeated(0.0), repeated(0.0)
    rank, before = repeated(0.0), repeated(np.inf)
    for at in range(0, stride, LANES):
        left, part = load(cells, at), load(cells, stride + at)
        left_purity, right_purity = _purity(part, entropy), _purity(load(totals, LANES) - part, entropy)
        if not shape.first:
            left_purity += _purity(left, entropy)
            left, right_purity = left + part, right_purity + _purity(load(totals, 0) - left, entropy)
        for channel in range(2, shape.last):
            part = load(cells, channel * stride + at)
            left, left_purity = left + part, left_purity + _purity(part, entropy)
            right_purity += _purity(load(totals, channel * LANES) - part, entropy)
        right = weight - left
        if entropy:
            score = (left_purity + right_purity) - (_purity(left, True) + _purity(right, True))
        else:
            score = (left_purity * right + right_purity * left) / (left * right)
        allowed = (left > before) & (right > 0)
        if least_rows > 1:
            rows = load(cells, shape.last * stride + at)
            allowed &= (rows >= least_rows) & (load(totals, shape.last * LANES) - rows >= least_rows)
        score = where(allowed, score, -np.inf)
        better = score > best
        best, cut, cut_weight = where(better, score, best), where(better, rank, cut), where(better, left, cut_weight)
        rank, before = rank + 1, left
    return best, cut, cut_weight


@kernel(inner=True)
def order_categories(
    cells: np.ndarray, shape: Shape, counted: bool, lane: int, places: np.ndarray, notes: np.ndarray
) -> None:
    """Sort one lane's cells by mean target, so that a cut of ranks is the best set of categories.

    Of many classes, the one whose share varies most decides. `places[lane]` gets each rank's new place, and `notes`
    is (4, 256) float64 room.
    """
    stride, count = shape.ranks * LANES, uint64(0)
    for rank in range(1, shape.ranks):
        weight = 0.0
        for channel in range(1 if shape.first else shape.last):
            weight += cells[uint64(channel * stride + rank * LANES + lane)]
        notes[0, count], notes[1, count], count = rank, weight, count + uint64(weight > 0)
    leading, widest = 1, -1.0
    for channel in range(shape.last if shape.last > 2 else 0):
        spread = total = weight = 0.0
        for k in range(count):
            part = cells[uint64(channel * stride + int(notes[0, k]) * LANES + lane)]
            spread, total, weight = spread + part * part / notes[1, k], total + part, weight + notes[1, k]
        if spread - total * total / weight > widest:
            leading, widest = channel, spread - total * total / weight
    for k in range(count):
        notes[2, k] = cells[uint64(leading * stride + int(notes[0, k]) * LANES + lane)] / notes[1, k]
    for k in range(count):
        lower = 0
        for other in range(count):  # equal means keep their order
            lower += float_bits(notes[2, other]) - np.int64(other < k) < float_bits(notes[2, k])
        places[lane, uint64(notes[0, k])] = notes[0, uint64(lower)]
    for first in range(lane, (shape.last + counted) * stride, stride):
        for k in range(count):
            notes[3, k] = cells[uint64(first + int(notes[0, k]) * LANES)]
        for k in range(count):
            cells[uint64(first + places[lane, uint64(notes[0, k])] * LANES)] = notes[3, k]
