"""The best split of a node, from its histogram. Ties go to the first feature, and then to the first cut."""

import numpy as np
from numba import int64, uint64

from silvics.ensembles.exact import uniform
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.state import Record, Records

# Rows of a thread's `sums`: the codes in use and their running sums, and categories in order.
_CODES, _GRADIENTS, _HESSIANS, _SORTED = 0, 1, 2, 3
_ROUNDING = 1e-11  # a gain below this share of the node's score is rounding error


@kernel(inline=True)
def _shrunk(gradient: float, l1: float) -> float:
    return gradient - min(max(gradient, -l1), l1)


@kernel(inline=True)
def _value(gradient: float, hessian: float, lower: float, upper: float) -> float:
    return min(max(-gradient / hessian, lower), upper)


@kernel(inline=True)
def _score(gradient: float, hessian: float, value: float) -> float:
    """Twice the fall in loss from taking this step. For the Newton step it is gradient squared over hessian."""
    return -value * (2 * gradient + hessian * value)


@kernel(inner=True)
def _accumulate(cells: np.ndarray, categorical: int, rules: Record, sums: np.ndarray, keys: np.ndarray) -> int:
    """List the codes in use with running sums, categories in order of their step. Returns how many."""
    size = uint64(len(cells))
    if categorical:
        for code in range(uint64(1), size):
            hessian = (cells[code, 1] >> rules.count_bits) * rules.hessian_unit + rules.category_l2 + 1e-300
            key, at = cells[code, 0] * rules.gradient_unit / hessian, code
            while at > 1 and keys[at - uint64(1)] > key:
                keys[at], sums[_SORTED, at] = keys[at - uint64(1)], sums[_SORTED, at - uint64(1)]
                at -= uint64(1)
            keys[at], sums[_SORTED, at] = key, code
    used, gradients, hessians = uint64(0), 0, 0
    for at in range(uint64(1), size):
        code = uint64(sums[_SORTED, at]) if categorical else at
        gradient, hessian = cells[code, 0], cells[code, 1]
        gradients, hessians = gradients + gradient, hessians + hessian
        sums[_CODES, used], sums[_GRADIENTS, used], sums[_HESSIANS, used] = code, gradients, hessians
        used += uint64((gradient | hessian) != 0)
    return int64(used)


@kernel(inner=True)
def _newton_gains(
    sums: np.ndarray,
    moved: tuple[int, int],
    total: tuple[int, int],
    rules: Record,
    node: Record,
    feature: Record,
    out: np.ndarray,
) -> None:
    """The gain of each cut, or 0 where it is not allowed, with the `moved` cell on the left."""
    gradient_unit, hessian_unit, bits, l1 = rules.gradient_unit, rules.hessian_unit, rules.count_bits, rules.l1
    l2, lower, upper = rules.l2 + feature.categorical * rules.category_l2, node.lower, node.upper
    min_rows, min_hessian, constrained, monotone = (
        rules.min_rows,
        rules.min_hessian,
        rules.constrained,
        feature.monotone,
    )
    counted = (1 << bits) - 1
    gradient, hessian = _shrunk(total[0] * gradient_unit, l1), (total[1] >> bits) * hessian_unit + l2
    before = gradient * gradient / hessian
    if constrained:
        before = _score(gradient, hessian, _value(gradient, hessian, lower, upper))
    before += abs(before) * _ROUNDING
    for at in range(uint64(out.size)):
        gradients, left = sums[_GRADIENTS, at] + moved[0], sums[_HESSIANS, at] + moved[1]
        right = total[1] - left
        left_g, right_g = _shrunk(gradients * gradient_unit, l1), _shrunk((total[0] - gradients) * gradient_unit, l1)
        left_h, right_h = (left >> bits) * hessian_unit, (right >> bits) * hessian_unit
        allowed = (
            (min(left & counted, right & counted) >= min_rows) & (left_h >= min_hessian) & (right_h >= min_hessian)
        )
        left_h, right_h = left_h + l2, right_h + l2
        if constrained:
            left_v, right_v = _value(left_g, left_h, lower, upper), _value(right_g, right_h, lower, upper)
            after = _score(left_g, left_h, left_v) + _score(right_g, right_h, right_v)
            allowed &= monotone * (right_v - left_v) >= 0
        else:
            after = (left_g * left_g * right_h + right_g * right_g * left_h) / (left_h * right_h)
        out[at] = after - before if allowed & (after > before) else 0.0


@kernel(inner=True)
def _merge_classes(histogram: np.ndarray, first: int, merged: np.ndarray) -> None:
    """One plane with all classes' hessians, and the gradients of the heaviest, by which categories are ordered."""
    lead, most = 0, -1
    for plane in range(len(histogram)):
        weight = 0
        for code in range(len(merged)):
            weight += histogram[plane, first + code, 0]
            merged[code, 1] = histogram[plane, first + code, 1] + (merged[code, 1] if plane else 0)
        lead, most = (plane, weight) if weight > most else (lead, most)
    for code in range(len(merged)):
        merged[code, 0] = histogram[lead, first + code, 0]


@kernel(inner=True)
def _gini_gains(
    histogram: np.ndarray, first: int, used: int, missing_left: int, sums: np.ndarray, room: np.ndarray, rules: Record
) -> None:
    """With a plane a class, each cut's fall in Gini impurity in `room[0]`. It is 0 where a side is too small."""
    squares, weight, missing = 0.0, 0.0, 0
    for at in range(used):
        room[0, at] = room[1, at] = room[2, at] = 0.0
    for plane in histogram:
        total, left = plane[first, 0], plane[first, 0] * missing_left
        for at in range(used):
            total += plane[first + sums[_CODES, at], 0]
        squares, weight = squares + float(total) * total, weight + total
        missing += plane[first, 1]
        for at in range(used):
            left += plane[first + sums[_CODES, at], 0]
            room[0, at] += left
            room[1, at] += float(left) * left
            room[2, at] += float(total - left) * (total - left)
    for at in range(used):
        moved = room[0, at]
        gain = room[1, at] / moved + room[2, at] / (weight - moved) - squares / weight * (1 + _ROUNDING)
        counted, left = (1 << rules.count_bits) - 1, sums[_HESSIANS, at] + missing * missing_left
        rows = min(left & counted, (sums[_HESSIANS, used - 1] + missing - left) & counted)
        room[0, at] = gain * rules.gradient_unit if 0 < moved < weight and gain > 0 and rows >= rules.min_rows else 0.0


@kernel(inline=True)
def _goes_left(split: Record, code: int) -> int:
    return (split.goes_left[code >> 3] >> (code & 7)) & 1


@kernel(inner=True)
def _describe(histogram: np.ndarray, feature: Record, rules: Record, node: Record, split: Record) -> None:
    """Fill in each side's rows, cover and value: the step, or with a plane a class, the heaviest class."""
    for side in range(2):
        hessians, most = 0, -1
        for plane in range(len(histogram)):
            gradients = 0
            for code in range(feature.size):
                mask = -int64(_goes_left(split, code) != side)
                gradients += histogram[plane, feature.first_cell + code, 0] & mask
                hessians += histogram[plane, feature.first_cell + code, 1] & mask
            if gradients > most:
                split.values[side], most = plane, gradients
        split.rows[side] = hessians & ((1 << rules.count_bits) - 1)
        split.covers[side] = (hessians >> rules.count_bits) * rules.hessian_unit
        if len(histogram) == 1:
            gradient = _shrunk(gradients * rules.gradient_unit, rules.l1)
            split.values[side] = _value(gradient, max(split.covers[side] + rules.l2, 1e-300), node.lower, node.upper)


@kernel(inner=True)
def _take(split: Record, feature: Record, sums: np.ndarray, used: int, at: int, missing_left: int) -> None:
    """Send left the first `at + 1` codes in use. Other categories go the way of missing values."""
    if feature.categorical:
        split.cut = -1
        for byte in range(32):
            split.goes_left[byte] = 255 * missing_left
        for other in range(at + 1, used) if missing_left else range(at + 1):
            split.goes_left[sums[_CODES, other] >> 3] ^= 1 << (sums[_CODES, other] & 7)
        return
    split.cut = (sums[_CODES, at] + sums[_CODES, at + 1] - 1) // 2 if at + 1 < used else feature.size - 1
    for byte in range(32):
        split.goes_left[byte] = (1 << min(max(split.cut + 1 - 8 * byte, 0), 8)) - 1
    split.goes_left[0] ^= 1 - missing_left


@kernel(inner=True)
def search(
    histogram: np.ndarray,
    features: Records,
    begin: int,
    end: int,
    rules: Record,
    node: Record,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    split: Record,
) -> None:
    """Fill `split` from features `begin` to `end`, trying those that the node draws."""
    split.feature, split.gain = -1, (rules.min_gain if begin < end else -1.0)
    sums, room, merged = scratch
    wanted, remaining, best = rules.tried, rules.allowed, begin
    for index in range(0 if wanted < remaining else begin, end):
        feature = features[index]
        if not feature.allowed:
            continue
        drawn = wanted == remaining or uniform(node.key, index + 2) * remaining < wanted
        wanted, remaining = wanted - drawn, remaining - 1
        if not drawn or index < begin:
            continue
        cells = histogram[0][feature.first_cell : feature.first_cell + feature.size]
        if len(histogram) > 1:
            cells = merged[: feature.size]
            _merge_classes(histogram, feature.first_cell, cells)
        used = _accumulate(cells, feature.categorical, rules, sums, room[3])
        missing = (cells[0, 0], cells[0, 1])
        has_missing = (missing[0] | missing[1]) != 0
        if used + has_missing < 2:
            continue
        total = (sums[_GRADIENTS, used - 1] + missing[0], sums[_HESSIANS, used - 1] + missing[1])
        for missing_left in range(1 + has_missing):
            gains = room[0][:used]
            if len(histogram) > 1:
                _gini_gains(histogram, feature.first_cell, used, missing_left, sums, room, rules)
            else:
                moved = (missing[0] * missing_left, missing[1] * missing_left)
                _newton_gains(sums, moved, total, rules, node, feature, gains)
            most = at = 0
            if (
                used > rules.cuts and not feature.categorical
            ):  # cuts evenly spaced among those in use, at a random phase
                phase = uniform(node.key, index + 2 + len(features))
                for cut in range(rules.cuts + has_missing):
                    tried = (
                        min(int64((cut + phase) * (used - 1) / rules.cuts), used - 1) if cut < rules.cuts else used - 1
                    )
                    if float_bits(gains[tried]) > most:
                        most, at = float_bits(gains[tried]), tried
            else:
                for each in range(uint64(used)):  # gains are not negative, so their bits compare as they do
                    most = max(most, float_bits(gains[each]))
            if most > float_bits(split.gain):
                while float_bits(gains[at]) != most:
                    at += 1
                heavier_left = 2 * (sums[_HESSIANS, at] >> 1) >= total[1] - sums[_HESSIANS, at]
                split.feature, split.gain, best = index, gains[at], index
                _take(split, feature, sums, used, at, missing_left if has_missing else int64(heavier_left))
    if split.feature < 0:
        for byte in range(32):
            split.goes_left[byte] = 255
    if begin < end:
        _describe(histogram, features[best], rules, node, split)
