"""Growing a tree node by node, and reading it off breadth first."""

import numpy as np
from numba import int64, uint8, uint64

from silvics.ensembles.exact import mix
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import folded, lane, load, repeated, where
from silvics.ensembles.trees.trees import LEAF
from silvics.ensembles.trees.whole.cells import LANES
from silvics.ensembles.trees.whole.search import BEST_PLACES, search
from silvics.ensembles.trees.whole.state import (
    CHILD,
    COUNT,
    CUT,
    DEPTH,
    FEATURE,
    MIDDLE,
    MISSING_LEFT,
    START,
    Room,
    Rows,
    Rules,
    Sample,
    Split,
    target_of,
    weight_of,
)

_SIDES = BEST_PLACES + 1


@kernel
def load_rows(draws: np.ndarray, sample: Sample, rows: Rows) -> tuple[int, float]:
    """Fold sorted draws into weighted rows. Returns their number and weight."""
    count, last, weight, total = -1, -1, 0.0, 0.0
    for k in range(uint64(draws.size)):
        row = draws[k]
        count, weight, last = count + (row != last), weight * (row == last) + sample.weights[row], int64(row)
        rows.indices[uint64(4 * count)], rows.weights[uint64(4 * count + 1)] = row, weight
        rows.targets[uint64(2 * count + 1)], total = sample.y[row], total + sample.weights[row]
    return count + 1, total


@kernel(inline=True)
def _partition(rows: np.ndarray, source: int, target: int, count: int, octets: np.ndarray, split: Split) -> int:
    """Move a node's rows, with no branch. Returns how many go left."""
    left, skipped = target, 1 - split.missing_left
    for i in range(count):
        rank = (octets[uint64(split.ranks + LANES * i)] - skipped) & 255
        goes_right = (split.cut - skipped - rank) >> 63  # all ones, or none
        rows[uint64(left + ((count - 1 - i) & goes_right))] = rows[uint64(source + i)]
        left += 1 + goes_right
    return left - target


@kernel(inline=True)
def _mid_gap(octets: np.ndarray, count: int, split: Split) -> int:
    """The code halfway between the values on the two sides, or 255 if none goes right."""
    own = split.codes % LANES
    below = above = repeated(uint8(0))  # `above` is counted down from the top
    for at in range(-own, LANES * count - own, 64):
        codes, left = load(octets, split.codes + at), load(octets, split.ranks + at) <= split.cut
        low, high = where(left, codes, 0), where(left, 0, 0 - codes)
        below, above = where(low > below, low, below), where(high > above, high, above)
    down = int64(lane(folded(above), own))
    return (lane(folded(below), own) + 255 - down) >> 1 if down else 255


@kernel(inline=True)
def _choose_categories(room: Room, split: Split, count: int, ordered: bool, chosen: np.ndarray) -> None:
    """Put the rows' ranks in the categories' order, and note the set. Absent ones go to the heavier side."""
    octets, places, categories = room.octets, room.places, room.categories[uint64(split.feature)]
    for code in range(uint64(1 + categories)):
        places[_SIDES, code] = split.heavier_left
    for at in range(0, LANES * count, LANES):
        code, rank = octets[uint64(split.codes + at)], octets[uint64(split.ranks + at)]
        rank = places[BEST_PLACES, rank] if ordered else rank
        octets[uint64(split.ranks + at)], places[_SIDES, code] = rank, rank <= split.cut
    byte = 0
    for category in range(8 * chosen.size):
        byte = byte >> 1 | (128 * places[_SIDES, uint64(category + 1)] if category < categories else 0)
        chosen[uint64(category >> 3)] = byte


@kernel(inner=True)
def _settle(heap: np.ndarray, size: int, at: int, node: int, gains: np.ndarray) -> None:
    """Put a node in the heap's hole `at`, then up or down to where its gain belongs."""
    while at and gains[heap[(at - 1) >> 1]] < gains[node]:
        heap[at], at = heap[(at - 1) >> 1], (at - 1) >> 1
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += gains[heap[min(child + 1, size - 1)]] > gains[heap[child]]
        if gains[heap[child]] <= gains[node]:
            break
        heap[at], at = heap[child], child
    heap[at] = node


@kernel
def grow(
    table: np.ndarray,
    rows: Rows,
    size: int,
    weight: float,
    rules: Rules,
    room: Room,
    key: int,
    nodes: np.ndarray,
    gains: np.ndarray,
    sets: np.ndarray,
    queues: np.ndarray,
) -> int:
    """Fill `nodes`, and return how many. A node is searched and partitioned before it is known to be worth children.

    Without a limit on leaves the order is depth first, which keeps a subtree's rows in the cache.
    """
    stack, heap, half = queues[0], queues[1], rows.whole.size // 2
    nodes[0, START], nodes[0, COUNT], nodes[0, DEPTH], stack[0] = 0, size, 0, 0
    made, stacked, heaped, set_count = 1, 1, int64(0), 0
    while stacked:
        stacked, parent = stacked - 1, -1
        node = uint64(stack[uint64(stacked)])
        start, count, depth = int64(nodes[node, START]), int64(nodes[node, COUNT]), int64(nodes[node, DEPTH])
        nodes[node, CHILD], own = 0, half * (depth & 1)
        if count >= rules.min_split and depth < rules.max_depth:
            split = search(table, rows, own, start, count, rules, room, mix(key, node))
            if split.feature >= 0 and max(split.gain, 0.0) >= rules.min_decrease * weight:
                by_set = room.categories[uint64(split.feature)] > 0
                if by_set:
                    _choose_categories(room, split, count, not rules.at_random, sets[set_count])
                cut = set_count if by_set else _mid_gap(room.octets, count, split)
                cut = split.drawn if rules.at_random and not by_set and cut < 255 else cut
                middle = _partition(rows.whole, own + start, half - own + start, count, room.octets, split)
                nodes[node, FEATURE], nodes[node, CUT], nodes[node, MIDDLE] = split.feature, cut, middle
                nodes[node, MISSING_LEFT], gains[node] = split.missing_left, max(split.gain, 0.0)
                parent, set_count = int64(node), set_count + by_set
        if rules.max_leaves:
            if parent >= 0:
                _settle(heap, heaped + 1, heaped, parent, gains)
                parent, heaped = -1, heaped + 1
            if heaped and not stacked and made < 2 * rules.max_leaves - 1:
                parent, heaped = int64(heap[0]), heaped - 1
                _settle(heap, heaped, int64(0), int64(heap[heaped]), gains)
        if parent >= 0:
            above, left, right = nodes[uint64(parent)], nodes[uint64(made)], nodes[uint64(made + 1)]
            left[START], right[START] = above[START], above[START] + above[MIDDLE]
            left[COUNT], right[COUNT] = above[MIDDLE], above[COUNT] - above[MIDDLE]
            left[DEPTH] = right[DEPTH] = above[DEPTH] + 1
            above[CHILD], stack[uint64(stacked)], stack[uint64(stacked + 1)] = made, made + 1, made
            made, stacked = made + 2, stacked + 2
    return made


@kernel
def read_off(
    nodes: np.ndarray,
    gains: np.ndarray,
    rows: Rows,
    queue: np.ndarray,
    features: np.ndarray,
    splits: np.ndarray,
    values: np.ndarray,
    covers: np.ndarray,
    feature_gains: np.ndarray,
) -> None:
    """Fill a tree's arrays, `splits` with (FEATURE, CUT, MISSING_LEFT). `values` and `feature_gains` start as zeros."""
    queue[0], split, leaf, width = 0, uint64(0), uint64(0), values.shape[1]
    for place in range(uint64(features.size)):
        node = nodes[queue[place]]
        if node[CHILD]:
            features[place] = node[FEATURE]
            feature_gains[node[FEATURE]] += gains[queue[place]]
            splits[0, split], splits[1, split], splits[2, split] = node[FEATURE], node[CUT], node[MISSING_LEFT]
            split += uint64(1)
            queue[split + split - uint64(1)], queue[split + split] = node[CHILD], node[CHILD] + 1
            continue
        first = node[START] + rows.whole.size // 2 * (node[DEPTH] & 1)
        cover, total, low, high = 0.0, 0.0, np.inf, -np.inf
        for i in range(first, first + node[COUNT]):
            weight, target = weight_of(rows, i), target_of(rows, i)
            cover, total, low, high = cover + weight, total + weight * target, min(low, target), max(high, target)
            if width > 1 and low < high:
                values[leaf, uint64(target)] += weight
            elif width > 1:
                values[leaf, uint64(target)] = cover
        if width > 1:
            for k in range(uint64(low), uint64(high + 1)):
                values[leaf, k] /= cover
        else:
            values[leaf, 0] = min(max(total / cover, low), high)
        features[place], covers[leaf], node[CUT] = LEAF, cover, leaf
        leaf += uint64(1)


@kernel
def reach(table: np.ndarray, nodes: np.ndarray, sets: np.ndarray, categories: np.ndarray, leaves: np.ndarray) -> None:
    """The leaf of each row of codes in a tree that has been read off, but for rows already marked -1."""
    for row in range(len(table)):
        node = nodes[0]
        while leaves[row] == 0 and node[CHILD]:
            code = int64(table[row, node[FEATURE]])
            if code == 0:
                left = node[MISSING_LEFT] > 0
            elif categories[node[FEATURE]]:
                left = sets[node[CUT], (code - 1) >> 3] >> ((code - 1) & 7) & 1 > 0
            else:
                left = code <= node[CUT]
            node = nodes[node[CHILD] + 1 - left]
        if leaves[row] == 0:
            leaves[row] = node[CUT]
