"""Growing a tree node by node."""

from typing import Any

import numpy as np
from numba import int64, uint64

from silvics.ensembles.exact import mix
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, load_16, store, where
from silvics.ensembles.trees.whole.categories import note_categories
from silvics.ensembles.trees.whole.ground import Ground
from silvics.ensembles.trees.whole.peeling import SPARE_SHARE, Strays, count_strays, inherited, peel
from silvics.ensembles.trees.whole.rarities import UNLISTED, note_slots
from silvics.ensembles.trees.whole.search import Split, search
from silvics.ensembles.trees.whole.state import BEST, DISTANCES, GOES_LEFT, NUMBERS, Bag, Room, Rows, Rules, Survey
from silvics.ensembles.trees.whole.survey import moments, survey
from silvics.ensembles.trees.whole.vectors import keep_rolled

_PURE = 1e-200  # a mean square below this could not be scaled
_SELDOM_SHORT = 256  # from so many times `min_leaf` rows, a node only counts them if its best cut leaves too few


@kernel(inner=True)
def _load_rows(bag: Bag, y: np.ndarray, weights: np.ndarray, rows: Rows, starts: np.ndarray) -> None:
    """`starts` is room for one more than the classes, if their rows must lie together."""
    for label in range(uint64(starts.size)):
        keep_rolled()
        starts[label] = 0
    for k in range(uint64(bag.rows.size if starts.size else 0)):
        keep_rolled()
        starts[uint64(int64(y[bag.rows[k]]) + 1)] += 1
    for label in range(1, starts.size):
        keep_rolled()
        starts[uint64(label)] += starts[uint64(label - 1)]
    for k in range(bag.rows.size):
        keep_rolled()
        row, at = bag.rows[uint64(k)], k
        if starts.size:
            at = starts[uint64(int64(y[row]))]
            starts[uint64(int64(y[row]))] = at + 1
        rows.indices[uint64(4 * at)], rows.targets[uint64(2 * at + 1)] = row, y[row]
        rows.weights[uint64(4 * at + 1)] = weights[row] * bag.times[uint64(k)]


@kernel(inner=True)
def _shuffle(features: np.ndarray, key: int, decks: np.ndarray) -> None:
    """Fill each deck with an order of the features, twice over. A lone deck keeps their order, which reads faster."""
    size = uint64(features.size)
    for first in range(0, decks.size, 2 * features.size):
        deck = decks[uint64(first) :]
        for at in range(size):
            other = (mix(key, first + at) >> uint64(32)) * (at + uint64(1)) >> uint64(32)
            other = other if decks.size > 2 * features.size else at
            deck[at] = deck[size + at] = deck[other]
            deck[other] = deck[size + other] = features[at]


@kernel(inline=True)
def _note_distances(places: np.ndarray, order: int, split: Split) -> None:
    """For each code GOES_LEFT if it goes left, and else the places between the cut and its own."""
    for at in range(0, 256, 64):
        own = load(places, 256 * order + at)
        left = own - (1 - split.missing_left) <= split.cut - (1 - split.missing_left)
        store(places, 256 * DISTANCES + at, where(left, GOES_LEFT, own - (split.cut + 1)))


@kernel(inner=True)
def _partition(
    column: np.ndarray, step: int, distances: np.ndarray, rows: np.ndarray, source: int, target: int, count: int
) -> tuple[int, int]:
    """Move a node's rows, with no branch. Returns how many go left, and the least distance of the others."""
    indices, left, unmoved, gap = rows.view(np.uint32), 16 * target, 16 * count, GOES_LEFT
    for i in range(source, source + count):
        keep_rolled()
        distance = int64(distances[column[uint64(indices[uint64(4 * i)] * step)]])
        row, unmoved = load_16(rows, 16 * i), unmoved - 16
        store(rows, left, row)
        store(rows, left + unmoved, row)
        left, gap = left + (distance + 1 >> 4 & 16), min(gap, distance)
    return (left >> 4) - target, gap


@kernel(inner=True)
def _settle(heap: np.ndarray, size: int, at: int, node: int, nodes: Any) -> None:
    """Put a node in the heap's hole `at`, then up or down to where its gain belongs."""
    while at and nodes[heap[(at - 1) >> 1]].gain < nodes[node].gain:
        heap[at], at = heap[(at - 1) >> 1], (at - 1) >> 1
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += nodes[heap[min(child + 1, size - 1)]].gain > nodes[heap[child]].gain
        if nodes[heap[child]].gain <= nodes[node].gain:
            break
        heap[at], at = heap[child], child
    heap[at] = node


@kernel(inline=True)
def _make_children(nodes: Any, parent: int, made: int, strays: Strays) -> tuple[int, int]:
    """Returns them in the order of their rows, which is left and then right unless strays go left."""
    above, left, right = nodes[uint64(parent)], nodes[uint64(made)], nodes[uint64(made + 1)]
    above.child, left.count, right.count = made, above.middle, above.count - above.middle
    left.depth = right.depth = above.depth + 1
    left.key, right.key = mix(above.key, 0), mix(above.key, 1)
    first, second = (made + 1, made) if strays.go_left else (made, made + 1)
    one, other = nodes[uint64(first)], nodes[uint64(second)]
    one.start, other.start = above.start, above.start + one.count
    one.half, other.half = above.half ^ (strays.size == 0), above.half ^ 1
    return first, second


@kernel
def grow(
    ground: Ground,
    bag: Bag,
    features: np.ndarray,
    rows: Rows,
    rules: Rules,
    room: Room,
    key: int,
    nodes: Any,
    sets: np.ndarray,
    queues: np.ndarray,
) -> int:
    """Fill `nodes`, and return how many. A node is searched and partitioned before it is known to be worth children.

    Without a limit on leaves the order is depth first, which keeps a subtree's rows in the cache. The `heir` of a
    peeling is then next, and goes on with its parent's survey while that has weight and error to `spare`.
    """
    _load_rows(bag, ground.y, ground.weights, rows, room.sums[: (rules.classes + 1) * (rules.classes > 2)])
    _shuffle(features, ~key, room.decks)
    for feature in range(uint64(len(room.constant))):
        room.constant[feature, 0] = room.constant[feature, 1] = 0
    stack, heap, half, root = queues[0], queues[1], rows.whole.size // 32, nodes[0]
    root.start, root.count, root.depth, root.half, root.key, stack[0] = 0, bag.rows.size, 0, 0, key, 0
    made, stacked, heaped, set_count, short, heir = 1, 1, int64(0), 0, -1, -1
    figures, found, spare = (0.0, 0.0, 0.0, 0.0), Survey(0, 0, 0, 0, 0, False, 0, 0.0), (0.0, 0.0)
    while stacked:
        stacked, parent, strays = stacked - 1, -1, Strays(0, False, 0)
        number = stack[uint64(stacked)]
        node = nodes[number]
        start, count, own = int64(node.start), int64(node.count), half * node.half
        if number != heir:
            figures = moments(rows, own + start, count)
        node.child, node.gain, node.cover, node.mean = 0, 0.0, figures[0], figures[1] + figures[2]
        if count >= rules.min_split and node.depth < rules.max_depth and figures[3] > _PURE:
            counted = rules.min_leaf > 1 and (count < _SELDOM_SHORT * rules.min_leaf or number == short)
            if number == heir:
                found = inherited(found, count, int64(node.key), counted, rules, room)
            else:
                found = survey(rows, node, own + start, figures, counted, rules, room)
                spare = (SPARE_SHARE * figures[0], SPARE_SHARE * figures[0] * (figures[3] - figures[2] * figures[2]))
            split = search(ground, rows, found, rules, room)
            if split.gain >= rules.min_decrease * root.cover:
                by_set = room.categories[uint64(split.feature)]
                order = BEST if room.ordered[uint64(split.feature)] else NUMBERS
                _note_distances(room.places, order, split)
                if count >= rules.min_peeled and ground.rarities.counts[uint64(split.feature)] < UNLISTED:
                    note_slots(rows, found, rules.classes > 2, room)
                    strays = count_strays(ground.rarities, split.feature, found, room)
                    node.middle, gap = strays.size if strays.go_left else count - strays.size, strays.gap
                else:
                    codes = ground.by_column if 64 * count > ground.y.size else ground.by_row
                    column, distances = codes.flat[uint64(split.feature * codes.feature_step) :], room.places[DISTANCES]
                    node.middle, gap = _partition(
                        column, codes.row_step, distances, rows.whole, own + start, half - own + start, count
                    )
                if min(node.middle, count - node.middle) < rules.min_leaf:
                    short, stacked = int64(number), stacked + 1
                    continue
                if by_set:
                    top = int64(room.tops[uint64(split.feature)])
                    note_categories(room.places[order], top, split.cut, split.heavier_left, sets[set_count])
                cut = 255 if split.cut + gap >= 255 else split.cut if rules.at_random else split.cut + (gap >> 1)
                node.feature, node.cut = split.feature, set_count if by_set else cut
                node.missing_left, node.gain = split.missing_left, split.gain
                parent, set_count = int64(number), set_count + by_set
        if number == heir and parent < 0:  # a leaf needs its own moments
            heir, stacked = -1, stacked + 1
        if rules.max_leaves:
            if parent >= 0:
                _settle(heap, heaped + 1, heaped, parent, nodes)
                parent, heaped = -1, heaped + 1
            if heaped and not stacked and made < 2 * rules.max_leaves - 1:
                parent, heaped = int64(heap[0]), heaped - 1
                _settle(heap, heaped, int64(0), int64(heap[heaped]), nodes)
        if parent >= 0:
            first, second = _make_children(nodes, parent, made, strays)
            if strays.size:
                target = half - own + nodes[uint64(second)].start
                weight, error = peel(ground.rarities, node.feature, strays, rows, found, target, node.mean, room)
                spare = (spare[0] - weight, spare[1] - error)
                heir = first if min(spare[0], spare[1]) > 0 else -1
            stack[uint64(stacked)], stack[uint64(stacked + 1)] = second, first
            made, stacked = made + 2, stacked + 2
    return made
