"""The search for one node's split, among features that are drawn and then tried eight at a time."""

import numpy as np
from numba import int64, uint8, uint64

from silvics.ensembles.exact import mix
from silvics.ensembles.intrinsics import prefetch
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import folded, lane, load, load_octet, pick, pick_near, repeated, store, where
from silvics.ensembles.trees.whole.cells import LANES, Shape, accumulate, drop_missing, order_categories, scan
from silvics.ensembles.trees.whole.state import NEAR, Room, Rows, Rules, Split, index_of, target_of, weight_of

BEST_PLACES = LANES
_AHEAD = 32  # rows between asking for one and reading it
_RANKED_ROWS = 96  # up to here, comparing all pairs of rows costs less than scanning all codes
_STEPS = 2.0**30  # a node's targets are put on a grid, so that with whole weights equal splits score exactly alike


@kernel(inline=True)
def below(key: int, index: int, bound: int) -> int:
    """A draw from 0 up to a bound of at most 2**32."""
    return int64((mix(key, index) >> uint64(32)) * uint64(bound) >> uint64(32))


@kernel(inline=True)
def _survey(rows: Rows, first: int, count: int, channels: np.ndarray) -> tuple[int, float, float]:
    """The channels that the node needs (1 if it is pure), and for numbers the origin and scale of their grid."""
    low = high = target_of(rows, first)
    if channels.size == 2:
        channels[1] = other = 1
        while other < count and target_of(rows, first + other) == low:
            other += 1
        return 1 + (other < count), 0.0, 0.0
    seen = 0  # a bit a class. Beyond 64 they share bits, which only costs empty channels.
    for i in range(first, first + count):
        target = target_of(rows, i)
        low, high = target if target < low else low, target if target > high else high
        seen |= 1 << (int64(target) & 63) if channels.size else 0
    if high - low < 1e-100 or not channels.size:
        return 1 + (high - low >= 1e-100), low, _STEPS / (high - low)
    present = 0
    for k in range(int64(low), int64(high) + 1):
        channels[uint64(k)], present = present, present + (seen >> (k & 63) & 1)
    return present, 0.0, 0.0


@kernel(inline=True)
def _gather(table: np.ndarray, rows: Rows, first: int, count: int, room: Room, codes: int) -> None:
    """Copy the rows' codes of the features at hand, pad them with the first row's, and note their bounds."""
    columns, octets, width, last = room.columns, room.octets, table.shape[1], first + count - 1
    leftmost, rightmost = width, 0
    for column in columns:
        leftmost, rightmost = min(leftmost, column), max(rightmost, column)
    if rightmost - leftmost < NEAR:
        for k in range(LANES):
            room.bounds[4, k] = columns[k] - leftmost
        near = load_octet(room.bounds, 4 * LANES)
        for i in range(count):
            ahead = index_of(rows, min(first + i + _AHEAD, last)) * width + leftmost
            prefetch(table, ahead)
            prefetch(table, ahead + NEAR - 1)
            store(octets, codes + LANES * i, pick_near(table, index_of(rows, first + i) * width + leftmost, near))
    else:
        for i in range(count):
            store(octets, codes + LANES * i, pick(table, index_of(rows, first + i) * width, columns, 0))
    store(octets, codes + LANES * count, load_octet(octets, codes))
    highest = lowest = lowest_value = repeated(uint8(0))  # the last two are counted down from the top
    for at in range(codes, codes + LANES * count, 64):
        own = load(octets, at)
        highest, lowest = where(own > highest, own, highest), where(255 - own > lowest, 255 - own, lowest)
        lowest_value = where(0 - own > lowest_value, 0 - own, lowest_value)
    store(room.bounds, 0, 255 - folded(lowest))
    store(room.bounds, LANES, folded(highest))
    store(room.bounds, 2 * LANES, 0 - folded(lowest_value))


@kernel(inline=True)
def _rank(octets: np.ndarray, codes: int, ranks: int, count: int) -> None:
    """A value's rank is 1 plus the rows with a lower code."""
    for at in range(0, LANES * count, 64):
        own = load(octets, codes + at)
        rank = where(own > 0, 1, own)
        for other in range(codes, codes + LANES * count, LANES):
            rank = where(load_octet(octets, other) < own, rank + 1, rank)
        store(octets, ranks + at, rank)


@kernel(inline=True)
def _rank_at_random(room: Room, used: int, codes: int, ranks: int, count: int, key: int) -> None:
    """A value's rank is its side of a random cut, or of a random set of categories: 1 or 2."""
    octets, bounds = room.octets, room.bounds
    for k in range(uint64(used)):
        low = int64(bounds[2, k])
        bounds[3, k] = low + below(key, int64(room.columns[k]), max(bounds[1, k] - low, 0))
    for at in range(0, LANES * count, 64):
        own = load(octets, codes + at)
        store(octets, ranks + at, where(own > load_octet(bounds, 3 * LANES), 2, where(own > 0, 1, own)))
    for k in range(used):
        if room.categories[room.columns[uint64(k)]]:
            sides, low, high = mix(key, room.columns[uint64(k)]), bounds[2, uint64(k)], bounds[1, uint64(k)]
            for at in range(k, LANES * count, LANES):
                code = int64(octets[uint64(codes + at)])
                right = (code > low) & ((code == high) | (mix(sides, code) >> uint64(63) > 0))
                octets[uint64(ranks + at)] = int64(code > 0) + right


@kernel(inline=True)
def _add(cells: np.ndarray, channel: int, octets: np.ndarray, at: int, used: int, amount: float) -> None:
    for k in range(LANES):
        if k < used:
            cells[uint64(channel + LANES * octets[uint64(at + k)] + k)] += amount


@kernel(inline=True)
def _fill(
    room: Room, shape: Shape, counted: bool, used: int, ranks: int, rows: Rows, node: range, low: float, scale: float
) -> None:
    cells, octets, stride = room.cells, room.octets, shape.ranks * LANES
    for i in node:
        channel, amount, target = stride, weight_of(rows, i), target_of(rows, i)
        if shape.first:
            _add(cells, int64(0), octets, ranks, used, amount)
            amount *= np.rint((target - low) * scale)
        else:
            channel *= room.channels[uint64(int64(target))]
        _add(cells, channel, octets, ranks, used, amount)
        if counted:
            _add(cells, shape.last * stride, octets, ranks, used, 1.0)
        ranks += LANES


@kernel(inline=True)
def _review(room: Room, used: int, start: int, count: int) -> tuple[int, bool]:
    """Note which features at hand are constant. Returns the ranks needed, 0 if all are, and if a value is missing."""
    varies, missing, top = False, False, 0
    for k in range(uint64(used)):
        lowest, highest = room.bounds[0, k], room.bounds[1, k]
        varies, missing, top = varies | (lowest < highest), missing | (lowest == 0), max(top, highest)
        if lowest == highest:
            room.constant[room.columns[k], 0], room.constant[room.columns[k], 1] = start, start + count - 1
    return (top + 1) * varies, missing


@kernel(inline=True)
def _draw(room: Room, shuffle: bool, key: int, drawn: int, wanted: int, start: int, count: int) -> tuple[int, int]:
    """Draw until eight features that may vary are at hand, or `wanted` are drawn. Returns how many of each.

    Where all are tried they come in order, from a random one on, so that the eight share a cache line.
    """
    features, used = room.features, 0
    turn = 0 if shuffle else below(key, wanted, features.size)
    while drawn < wanted and used < LANES:
        if shuffle:
            other = uint64(drawn + below(key, drawn, features.size - drawn))
            features[uint64(drawn)], features[other] = features[other], features[uint64(drawn)]
        feature = features[uint64(drawn + turn - (features.size if drawn + turn >= features.size else 0))]
        room.columns[uint64(used)], drawn = feature, drawn + 1
        used += (start < room.constant[feature, 0]) | (start + count - 1 > room.constant[feature, 1])
    for k in range(LANES):
        room.columns[k] = room.columns[k if k < used else 0]
    return used, drawn


@kernel(inline=True)
def search(
    table: np.ndarray, rows: Rows, half: int, start: int, count: int, rules: Rules, room: Room, key: int
) -> Split:
    """The first best split of a node's rows, or one with feature -1. Draws go on while all drawn are constant."""
    best, first = Split(-np.inf, -1, 0, 0, 0, 0, False, False), half + start
    channels, low, scale = _survey(rows, first, count, room.channels)
    if channels < 2:
        return best
    part, counted, features = (LANES * count + 127) & ~63, rules.min_leaf > 1, room.features.size
    drawn, wanted, varied = int64(0), rules.tried, False
    while drawn < wanted or (not varied and drawn < features):
        wanted = wanted if drawn < wanted else min(drawn + rules.tried, features)
        used, drawn = _draw(room, rules.tried < features, key, drawn, wanted, start, count)
        if used == 0 or (varied and count == 2):
            continue
        codes = ranks = 2 * part if best.codes < 2 * part else 0
        _gather(table, rows, first, count, room, codes)
        span, missing = _review(room, used, start, count)
        if span == 0:
            continue
        if rules.at_random:
            ranks, span = codes + part, 3
            _rank_at_random(room, used, codes, ranks, count, ~key)
        elif count <= _RANKED_ROWS and count + 2 < span:
            ranks, span = codes + part, count + 1
            _rank(room.octets, codes, ranks, count)
        shape, varied = Shape(int64(rules.classes == 0), channels, span), True
        _fill(room, shape, counted, used, ranks, rows, range(first, first + count), low, scale)
        best = _improved(best, room, rules, shape, used, missing, codes, ranks)
        for at in range(0, (channels + counted) * span * LANES, LANES):
            store(room.cells, at, repeated(0.0))
    gain = best.gain if rules.classes else best.gain / scale / scale
    return Split(gain, best[1], best[2], best[3], best[4], best[5], best[6], best[7])


@kernel(inline=True)
def _improved(
    best: Split, room: Room, rules: Rules, shape: Shape, used: int, missing: bool, codes: int, ranks: int
) -> Split:
    """The better of `best` and the best cut in the cells, with missing values on either side."""
    counted = rules.min_leaf > 1
    for k in range(0 if rules.at_random else used):
        if room.categories[room.columns[uint64(k)]]:
            order_categories(room.cells, shape, counted, k, room.places, room.notes)
    weight, unsplit = accumulate(room.cells, shape, counted, rules.entropy, room.totals)
    for side in range(1 + missing):
        if side:
            drop_missing(room.cells, shape, counted)
        scores, cuts, lefts = scan(room.cells, shape, room.totals, weight, rules.min_leaf, rules.entropy)
        gains, gain, k = scores - unsplit, best.gain, -1
        for other in range(LANES):
            better = (other < used) & (lane(gains, other) > gain)
            gain, k = lane(gains, other) if better else gain, other if better else k
        if k >= 0:
            feature, heavier = int64(room.columns[uint64(k)]), 2 * lane(lefts, k) > lane(weight, 0)
            missing_left = side == 0 if room.bounds[0, uint64(k)] == 0 else heavier
            cut, drawn = int64(lane(cuts, k)), int64(room.bounds[3, uint64(k)])
            best = Split(gain, feature, codes + k, ranks + k, cut, drawn, missing_left, heavier)
            if room.categories[uint64(feature)]:
                for at in range(0, shape.ranks, 64):
                    store(room.places, 256 * BEST_PLACES + at, load(room.places, 256 * k + at))
    return best
