"""Trees recast for scoring, on byte codes that their own thresholds define.

A column holds one feature's rank among up to 254 of the thresholds on it, from 1, with 0 for missing. A feature with
more thresholds takes more columns. A split's cut is its column, times 256, plus the last code that goes left.

A node is a word. A leaf's is negative, and holds 512 times its row of `values`. From its low bits up, a split's has:

    the place of its column in a tile of 512 rows
    a bit that is set if missing values go right. It is taken from a code, so that 0 wraps round to 255.
    a byte that carries when such a code is added to it, if the code goes right
    the place in the tree of its left child, which that carry turns into the right one
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.exact import mix
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import aligned
from silvics.ensembles.trees.crowns import SET_WORDS, Crowns, crowns_of
from silvics.ensembles.trees.trees import LEAF, Trees

TILE = 64 * SET_WORDS
_EDGES = 254
_SET_BYTES = 32
_SIGN = -1 << 63


class Paths(NamedTuple):
    starts: np.ndarray  # (trees + 1,) int64: the first node of each
    nodes: np.ndarray  # int64
    cell_bits: int  # how many a place in a tile takes
    set_starts: np.ndarray  # uint32: at a left child, its parent's place in `sets`. Empty with no categories.
    sets: np.ndarray  # uint8: code c goes right when bit c % 8 of byte c // 8 from that place is set


class Plan(NamedTuple):
    features: np.ndarray  # (columns,) int64: the encoded feature of each
    edges: np.ndarray  # (columns, 256) float64, padded with infinity: a value's code is 1 + the edges below it
    crowns: Crowns
    paths: Paths
    exits: np.ndarray  # int64: the node at each exit of each crown
    deep: bool  # whether any tree reaches below its crown


@kernel(inline=True)
def leaf_of(node: Any) -> Any:
    return (node & ~_SIGN) // TILE


@kernel
def _find_alike(features: np.ndarray, thresholds: np.ndarray, keys: np.ndarray, slots: np.ndarray) -> bool:
    """Find each split's slot in a hash table of (1 + feature, threshold's bits). False if that fills up."""
    last, used = uint64(len(keys) - 1), 0
    for split in range(thresholds.size):
        feature, bits = features[split] + 1, float_bits(thresholds[split])
        slot = mix(bits, feature) & last
        while keys[slot, 0] != feature or keys[slot, 1] != bits:
            if keys[slot, 0] == 0:
                keys[slot, 0], keys[slot, 1], used = feature, bits, used + 1
            else:
                slot = (slot + uint64(1)) & last
        slots[split] = slot
        if 4 * used > len(keys):
            return False
    return True


def _assign_columns(trees: Trees, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The plan's features and edges, and the cut of each split, whose nodes are at `places`."""
    keys, own_slots = np.zeros((1 << 12, 2), np.int64), np.empty(len(places), np.int32)
    while not _find_alike(trees.features[places], trees.thresholds, keys, own_slots):
        keys = np.zeros((4 * len(keys), 2), np.int64)
    slots = np.flatnonzero(keys[:, 0])
    slots = slots[np.lexsort((keys[slots, 1].view(np.float64), keys[slots, 0]))]
    features, thresholds = keys[slots, 0] - 1, keys[slots, 1].view(np.float64)
    is_edge = thresholds < np.inf
    ranks = np.where(is_edge, np.arange(len(slots)) - np.searchsorted(features, features), 0)
    names, columns = np.unique(features << 32 | ranks // _EDGES, return_inverse=True)
    edges = aligned((len(names), 256), np.float64)
    edges[:] = np.inf
    edges[columns[is_edge], ranks[is_edge] % _EDGES] = thresholds[is_edge]
    edges[columns[np.isnan(thresholds)], :_EDGES] = np.where(
        np.arange(_EDGES) < 8 * trees.category_sets.shape[1], np.arange(_EDGES), np.inf
    )
    cuts = np.empty(len(keys), np.int64)
    cuts[slots] = columns << 8 | np.where(is_edge, 1 + ranks % _EDGES, 255)
    return names >> 32, edges, cuts.take(own_slots)


def _assign_sets(trees: Trees, by_set: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts of the sets, and their bytes. The first set is empty, and serves every split on a number."""
    members = trees.category_sets[:, :_SET_BYTES]
    left = np.zeros((len(members), members.shape[1] + 1), np.uint8)
    left[:, 0], left[:, 1:] = trees.missing_left[by_set], members >> 7
    left[:, :-1] |= members << 1
    starts = np.zeros(len(trees.features) if len(by_set) else 0, np.uint32)
    owners = np.searchsorted(np.cumsum(trees.sizes // 2), by_set, side="right")
    starts[2 * by_set + owners + 1] = _SET_BYTES + left.shape[1] * np.arange(len(left))
    return starts, np.concatenate([np.zeros(_SET_BYTES, np.uint8), ~left.ravel()])


@kernel
def _link(
    paths: Paths,
    features: np.ndarray,
    cuts: np.ndarray,
    wraps: np.ndarray,
    leaf_covers: np.ndarray,
    covers: np.ndarray,
) -> None:
    """Fill in each node's word and cover, from the leaves up."""
    split, leaf = len(cuts), len(leaf_covers)
    for tree in range(len(paths.starts) - 2, -1, -1):
        root, left = paths.starts[tree], paths.starts[tree + 1] - paths.starts[tree]
        for node in range(root + left - 1, root - 1, -1):
            if features[node] == LEAF:
                leaf -= 1
                paths.nodes[node], covers[node] = _SIGN | leaf * TILE, leaf_covers[leaf]
            else:
                split, left = split - 1, left - 2
                test = (left << 8 | 255 - (cuts[split] & 255) + wraps[split]) << 1 | wraps[split]
                paths.nodes[node] = test << paths.cell_bits | (cuts[split] >> 8) * TILE
                covers[node] = covers[root + left] + covers[root + left + 1]


def plan_for(trees: Trees) -> Plan:
    places, by_set = np.flatnonzero(trees.features != LEAF), np.isnan(trees.thresholds)
    features, edges, cuts = _assign_columns(trees, places)
    cell_bits = (len(features) * TILE).bit_length()
    if int(trees.sizes.max(initial=0)) << 9 + cell_bits > -_SIGN:
        raise MemoryError("A tree has too many nodes to be scored on so many features. Limit its leaves.")
    nodes, covers = np.empty(len(trees.features), np.int64), np.empty(len(trees.features))
    paths = Paths(trees.starts, nodes, cell_bits, *_assign_sets(trees, np.flatnonzero(by_set)))
    _link(paths, trees.features, cuts, ~(trees.missing_left | by_set), trees.covers, covers)
    crowns, exits = crowns_of(trees, places, cuts, covers.take(places))
    return Plan(features, edges, crowns, paths, nodes[exits], deep=bool((nodes[exits] >= 0).any()))
