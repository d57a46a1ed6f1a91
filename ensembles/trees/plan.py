"""Trees recast for scoring: on byte codes that their own thresholds define, with each tree's top as bit operations.

A column holds one feature's rank among up to 254 of the thresholds on it, from 1, with 0 for missing. A feature with
more thresholds takes more columns. A node is named by its split's number, or by the complement of its leaf's.

A tree's crown is its first 255 splits, which is all of a small tree. The nodes just below it are its exits, numbered
from right to left. Let `beyond[i]` be the rows, a bit each, whose exit is at least i. A split over exits `low` to
`high`, whose left child starts at `middle`, then settles one more of those sets for a whole tile of rows in one step:

    beyond[middle] = beyond[high] | beyond[low] & (rows whose code lies in a range)

That range is `a | b & c` of three others, so that a few comparisons serve all the thresholds of a column.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.exact import mix
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.trees import LEAF, Trees

CROWN_SPLITS = 255
COLUMN, TEST, LEFT, RIGHT = range(4)
_EDGES = 254
_TEST_BYTES = 32
_MANY_RANGES = 64  # in one column: blending them from at most 48 is then quicker than comparing for each


class Plan(NamedTuple):
    features: np.ndarray  # (columns,) int64: the encoded feature of each
    edges: np.ndarray  # (columns, 256) float64, padded with infinity: a value's code is 1 + the edges below it
    roots: np.ndarray  # (trees,) int32
    splits: np.ndarray  # int32, four for each: COLUMN, TEST, LEFT, RIGHT
    tests: np.ndarray  # uint8: code c goes right when bit c % 8 of byte TEST + c // 8 is set. 8 spare bytes end it.
    ranges: np.ndarray  # (ranges, 4) int32: a column, the bits of its code that count, a first code, how many more
    steps: np.ndarray  # (steps, 6) uint32: middle, high, low, and a range as three, each times 8 words
    step_starts: np.ndarray  # (trees + 1,) int64
    exit_starts: np.ndarray  # (trees + 1,) int64
    exits: np.ndarray  # int32: the node at each exit
    deep: bool  # whether any tree reaches below its crown


@kernel
def _link(sizes: np.ndarray, features: np.ndarray, roots: np.ndarray, splits: np.ndarray) -> None:
    """Fill in the children, and put each split's feature in COLUMN. `splits` has a spare row."""
    node = split = leaf = 0
    for tree in range(sizes.size):
        first = split
        roots[tree] = split if sizes[tree] > 1 else ~leaf
        for place in range(-1, sizes[tree] - 1):
            feature = features[uint64(node)]
            is_split = feature != LEAF
            splits[uint64(split), COLUMN] = feature
            if place >= 0:
                splits[uint64(first + (place >> 1)), LEFT + (place & 1)] = split if is_split else ~leaf
            node, split, leaf = node + 1, split + is_split, leaf + 1 - is_split


@kernel
def _find_alike(thresholds: np.ndarray, splits: np.ndarray, keys: np.ndarray) -> bool:
    """Put in TEST each split's slot in a hash table of (1 + feature, threshold's bits). False if that fills up."""
    last, used = uint64(len(keys) - 1), 0
    for split in range(thresholds.size):
        feature, bits = splits[split, COLUMN] + 1, float_bits(thresholds[split])
        slot = mix(bits, feature) & last
        while keys[slot, 0] != feature or keys[slot, 1] != bits:
            if keys[slot, 0] == 0:
                keys[slot, 0], keys[slot, 1], used = feature, bits, used + 1
            else:
                slot = (slot + uint64(1)) & last
        splits[split, TEST] = slot
        if 4 * used > len(keys):
            return False
    return True


@kernel
def _number_exits(
    roots: np.ndarray, splits: np.ndarray, exit_starts: np.ndarray, exits: np.ndarray, spans: np.ndarray
) -> None:
    """Fill `exits`, and (middle, high, low) in `spans` for each split of a crown."""
    for tree in range(roots.size):
        root, first_exit = roots[tree], exit_starts[tree]
        first, count = first_exit - tree, exit_starts[tree + 1] - first_exit - 1
        exits[first_exit] = root
        for k in range(count - 1, -1, -1):  # as if each span began at 0
            below = 0
            for side in range(2):
                child = splits[root + k, RIGHT - side] - root
                below += spans[first + child, 1] if 0 < child < count else 1
                spans[first + k, side] = below
        for k in range(count):
            low = spans[first + k, 2]
            for side in range(2):
                spans[first + k, side] += low
                child, start = splits[root + k, RIGHT - side] - root, spans[first + k, 0] if side else low
                if 0 < child < count:
                    spans[first + child, 2] = start
                else:
                    exits[first_exit + start] = root + child


def _assign_columns(trees: Trees, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The plan's features and edges. Sets each split's COLUMN, and its TEST to the last code that goes left."""
    keys = np.zeros((1 << 12, 2), np.int64)
    while not _find_alike(trees.thresholds, splits, keys):
        keys = np.zeros((4 * len(keys), 2), np.int64)
    slots = np.flatnonzero(keys[:, 0])
    slots = slots[np.lexsort((keys[slots, 1].view(np.float64), keys[slots, 0]))]
    features, thresholds = keys[slots, 0] - 1, keys[slots, 1].view(np.float64)
    is_edge = thresholds < np.inf
    ranks = np.where(is_edge, np.arange(len(slots)) - np.searchsorted(features, features), 0)
    names, columns = np.unique(features << 32 | ranks // _EDGES, return_inverse=True)
    edges = np.full((len(names), 256), np.inf)
    edges[columns[is_edge], ranks[is_edge] % _EDGES] = thresholds[is_edge]
    edges[columns[np.isnan(thresholds)], :_EDGES] = np.where(
        np.arange(_EDGES) < 8 * trees.category_sets.shape[1], np.arange(_EDGES), np.inf
    )
    by_slot = np.empty((len(keys), 2), np.int32)
    by_slot[slots, COLUMN], by_slot[slots, TEST] = columns, np.where(is_edge, 1 + ranks % _EDGES, 255)
    splits.view(np.int64)[:, 0] = by_slot.view(np.int64)[splits[:, TEST], 0]
    return names >> 32, edges


def _assign_tests(trees: Trees, splits: np.ndarray, by_set: np.ndarray) -> np.ndarray:
    """The plan's tests: one for each cut and way of missing values, then one for each split `by_set`."""
    cuts = np.repeat(np.packbits(np.arange(256) > np.arange(256)[:, None], axis=1, bitorder="little"), 2, axis=0)
    cuts[::2, 0] |= 1
    sets = trees.category_sets[:, :_TEST_BYTES]
    shifted = np.zeros((len(sets), sets.shape[1] + 1), np.uint8)
    shifted[:, 0], shifted[:, 1:] = trees.missing_left[by_set], sets >> 7
    shifted[:, :-1] |= sets << 1
    splits[:, TEST] = (2 * splits[:, TEST] + trees.missing_left) * _TEST_BYTES
    splits[by_set, TEST] = cuts.size + shifted.shape[1] * np.arange(len(sets))
    return np.concatenate([cuts.ravel(), ~shifted.ravel(), np.zeros(8, np.uint8)])


def _blended(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The plan's ranges, and the three that make each of these distinct (column, first code, last code).

    A range from the start holds the whole sixteens below its last code, and of the next those low enough in it.
    """
    columns = names >> 16
    chosen = (np.bincount(columns)[columns] > _MANY_RANGES) & (names & 0xFE00 == 0) & (names & 0xF0 > 0)
    parts = [(names & ~15) - 1, names | 15, ~(names & ~0xFFF0)]  # complemented, to mark those on the low four bits
    compared, places = np.unique(np.where(chosen, parts, names).ravel(), return_inverse=True)
    bits, compared = np.where(compared < 0, 15, 255), np.maximum(compared, ~compared)
    firsts = compared >> 8 & 255
    ranges = np.stack([compared >> 16, bits, firsts, (compared & 255) - firsts], axis=1).astype(np.int32)
    return ranges, places.reshape(3, -1).T


def _crown_steps(
    trees: Trees, splits: np.ndarray, by_set: np.ndarray, crowns: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The plan's ranges and steps, and the place in `crowns` of each step's split.

    A categorical split has a step for missing values, and then one that adds each run of its categories.
    """
    columns, missing_left = splits[crowns, COLUMN].astype(np.int64) << 16, trees.missing_left[crowns]
    ranges = columns | np.where(missing_left, 0, 256) | splits[crowns, TEST]
    among = np.flatnonzero(np.isnan(trees.thresholds[crowns]))
    members = np.unpackbits(trees.category_sets[np.searchsorted(by_set, crowns[among])], axis=1, bitorder="little")
    rows, turns = np.nonzero(np.diff(members[:, :255], axis=1, prepend=np.uint8(0), append=np.uint8(0)))
    owners = among[rows[::2]]
    runs = steps[owners]
    runs[:, 1] = runs[:, 0]
    ranges[among] = columns[among]
    steps[among, 2] = np.where(missing_left[among], steps[among, 2], steps[among, 1])
    ranges = np.insert(ranges, owners + 1, columns[owners] | (turns[::2] + 1) << 8 | turns[1::2])
    steps = np.insert(steps, owners + 1, runs, axis=0)
    names, which = np.unique(ranges, return_inverse=True)
    ranges, parts = _blended(names)
    return (
        ranges,
        8 * np.hstack([steps, parts[which]]).astype(np.uint32, order="C"),
        np.insert(np.arange(len(crowns)), owners + 1, owners),
    )


def plan_for(trees: Trees) -> Plan:
    roots, splits = np.empty(len(trees), np.int32), np.empty((len(trees.thresholds) + 1, 4), np.int32)
    _link(trees.sizes, trees.features, roots, splits)
    splits, by_set = splits[:-1], np.flatnonzero(np.isnan(trees.thresholds))
    features, edges = _assign_columns(trees, splits)
    counts = np.minimum(trees.sizes // 2, CROWN_SPLITS)
    crown_starts = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    crowns = np.arange(crown_starts[-1]) + np.repeat(roots - crown_starts[:-1], counts)
    exit_starts = crown_starts + np.arange(len(trees) + 1)
    exits, spans = np.empty(exit_starts[-1], np.int32), np.zeros((len(crowns), 3), np.int32)
    _number_exits(roots, splits, exit_starts, exits, spans)
    ranges, steps, owners = _crown_steps(trees, splits, by_set, crowns, spans)
    tests, deep = _assign_tests(trees, splits, by_set), len(crowns) < len(splits)
    step_starts = np.searchsorted(owners, crown_starts)
    return Plan(features, edges, roots, splits.ravel(), tests, ranges, steps, step_starts, exit_starts, exits, deep)
