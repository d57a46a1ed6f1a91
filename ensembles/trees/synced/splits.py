"""The best split of a node, from its histogram. Ties go to the first feature, and then to the first cut."""

import numpy as np
from numba import int64, uint64

from silvics.ensembles.exact import uniform
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, repeated, store, where
from silvics.ensembles.trees.synced.cells import total_of
from silvics.ensembles.trees.synced.gains import (
    CODES,
    GRADIENTS,
    HESSIANS,
    KEYS,
    gini_gains,
    may_gain,
    newton_gains,
    shrunk,
    value_of,
)
from silvics.ensembles.trees.synced.state import Record, Records
from silvics.ensembles.trees.synced.vectors import LANES

_FEW_CODES = 32  # with more, the bound on a feature's gain is seldom low enough to spare its search


@kernel(inner=True)
def _order_categories(cells: np.ndarray, rules: Record, sums: np.ndarray, ordered: np.ndarray) -> int:
    """Copy the cells of the categories in use to `ordered`, by their step, and return how many.

    A key's last byte is its code, so no two are equal, and each one's place is the number of lesser keys.
    """
    keys, places, used = sums[KEYS], sums[GRADIENTS], 0
    for code in range(1, len(cells)):
        hessian = (cells[code, 1] >> rules.count_bits) * rules.hessian_unit + rules.category_l2 + 1e-300
        size = float_bits(abs(cells[code, 0] * rules.gradient_unit / hessian)) & ~255
        keys[used] = (-size if cells[code, 0] < 0 else size) + code
        used += (cells[code, 0] | cells[code, 1]) != 0
    for at in range(0, used, LANES):
        own, lesser = load(keys, at), repeated(int64(0))
        for other in range(uint64(used)):
            lesser = where(own > keys[other], lesser + 1, lesser)
        store(places, at, lesser)
    for at in range(uint64(used)):
        code, place = uint64(keys[at] & 255), uint64(places[at])
        sums[CODES, place], ordered[place, 0], ordered[place, 1] = code, cells[code, 0], cells[code, 1]
    return used


@kernel(inline=True)
def _accumulate(cells: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> int:
    """Running sums and `codes` at the cells in use, which are few in a small node. Returns how many."""
    gradients, hessians, used = 0, 0, uint64(0)
    for at in range(uint64(len(cells))):
        gradient, hessian = cells[at, 0], cells[at, 1]
        gradients, hessians = gradients + gradient, hessians + hessian
        codes[used], sums[GRADIENTS, used], sums[HESSIANS, used] = at + uint64(1), gradients, hessians
        used += uint64((gradient | hessian) != 0)
    return int64(used)


@kernel(inner=True)
def _draw_cuts(used: int, wanted: int, phase: float, sums: np.ndarray) -> int:
    """Keep only some cuts, evenly spaced among the cells in use, and that after the last. Returns how many."""
    for cut in range(wanted + 1):
        drawn = min(int64((cut + phase) * (used - 1) / wanted), used - 1) if cut < wanted else used - 1
        for row in (CODES, GRADIENTS, HESSIANS):
            sums[row, cut] = sums[row, drawn]
    return wanted + 1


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
def _describe(histogram: np.ndarray, feature: Record, rules: Record, node: Record, split: Record) -> None:
    """Fill in each side's rows, cover and value: the step, or with a plane a class, the heaviest class."""
    cells = histogram[:, feature.first_cell : feature.first_cell + feature.size]
    for side in range(2):
        hessians, most = 0, -1
        first, last = 1, feature.size
        if split.cut >= 0:
            first, last = (split.cut + 1, last) if side else (first, split.cut + 1)
        for plane in range(len(histogram)):
            mask = -int64(split.goes_left[0] & 1 != side)
            gradients, hessians = cells[plane, 0, 0] & mask, hessians + (cells[plane, 0, 1] & mask)
            for code in range(uint64(first), uint64(last)):
                mask = -int64(split.cut >= 0 or (split.goes_left[code >> 3] >> (code & 7)) & 1 != side)
                gradients, hessians = (
                    gradients + (cells[plane, code, 0] & mask),
                    hessians + (cells[plane, code, 1] & mask),
                )
            if gradients > most:
                split.values[side], most = plane, gradients
        split.rows[side] = hessians & ((1 << rules.count_bits) - 1)
        split.covers[side] = (hessians >> rules.count_bits) * rules.hessian_unit
        if len(histogram) == 1:
            gradient = shrunk(gradients * rules.gradient_unit, rules.l1)
            split.values[side] = value_of(gradient, max(split.covers[side] + rules.l2, 1e-300), node.lower, node.upper)


@kernel(inner=True)
def _take_categories(split: Record, codes: np.ndarray, at: int, missing_left: int) -> None:
    """Send left the first `at + 1` of the codes in use. Other categories go the way of missing values."""
    split.cut = -1
    for byte in range(32):
        split.goes_left[byte] = 255 * missing_left
    for code in codes[at + 1 :] if missing_left else codes[: at + 1]:
        split.goes_left[code >> 3] ^= 1 << (code & 7)


@kernel(inner=True)
def _take_range(split: Record, cells: np.ndarray, code: int, missing_left: int) -> None:
    """Send left all up to `code`, and half of the unused codes between it and the next in use."""
    following = code + 1
    while following < len(cells) and not (cells[following, 0] | cells[following, 1]):
        following += 1
    split.cut = (code + following - 1) // 2 if following < len(cells) else len(cells) - 1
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
    if begin == end:
        return
    sums, room, copies = scratch
    total, first = (int64(0), int64(0)), features[begin].first_cell
    for plane in range(len(histogram)):
        gradient, hessian = total_of(histogram[plane], first, first + features[begin].size)
        total = (total[0] + gradient, total[1] + hessian)
    wanted, remaining, best, few = rules.tried, rules.allowed, begin, 0 if rules.constrained else _FEW_CODES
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
            cells = copies[0][: feature.size]
            _merge_classes(histogram, feature.first_cell, cells)
        elif feature.size <= few and not may_gain(cells, total, rules, feature, split.gain):
            continue
        present, missing = cells[1:], (cells[0, 0], cells[0, 1])
        if feature.categorical:
            present = copies[1][: _order_categories(cells, rules, sums, copies[1])]
        cuts = _accumulate(present, sums[KEYS if feature.categorical else CODES], sums)
        if cuts > rules.cuts and not feature.categorical:
            cuts = _draw_cuts(cuts, rules.cuts, uniform(node.key, index + 2 + len(features)), sums)
        if not cuts:
            continue
        for row in (GRADIENTS, HESSIANS):  # to fill the last vector
            store(sums[row], cuts, repeated(sums[row, cuts - 1]))
        has_missing, gains = (missing[0] | missing[1]) != 0, room[0][:cuts]
        for missing_left in range(1 + has_missing):
            if len(histogram) > 1:
                most = gini_gains(histogram, feature, cuts, missing_left, sums, room, rules)
            else:
                moved = (missing[0] * missing_left, missing[1] * missing_left)
                most = newton_gains(sums, moved, total, rules, node, feature, gains)
            if most > split.gain:
                at = uint64(0)
                while gains[at] != most:
                    at += uint64(1)
                split.feature, split.gain, best = index, most, index
                heavier_left = 2 * (sums[HESSIANS, at] >> 1) >= total[1] - sums[HESSIANS, at]
                goes_left = missing_left if has_missing else int64(heavier_left)
                if feature.categorical:
                    _take_categories(split, sums[CODES][:cuts], int64(at), goes_left)
                else:
                    _take_range(split, cells, sums[CODES, at], goes_left)
    if split.feature < 0:
        _take_categories(split, sums[CODES][:0], int64(0), int64(1))
    _describe(histogram, features[best], rules, node, split)
