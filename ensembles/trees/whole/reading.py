"""Reading a grown tree off its nodes, breadth first."""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from silvics.ensembles.intrinsics import prefetch
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.trees import LEAF
from silvics.ensembles.trees.whole.state import Rows

_AHEAD = 16


class Cuts(NamedTuple):
    """As in a `Layout`, but the edges end with infinity and NaN."""

    starts: np.ndarray
    edges: np.ndarray
    categorical: np.ndarray


class Reading(NamedTuple):
    """A tree's arrays, each with room for one more entry."""

    features: np.ndarray  # int32
    thresholds: np.ndarray  # float64
    missing_left: np.ndarray  # bool
    means: np.ndarray  # float64
    covers: np.ndarray  # float64
    gains: np.ndarray  # float64, zeros


@kernel
def read_off(nodes: Any, cuts: Cuts, unit: float, queues: np.ndarray, out: Reading) -> int:
    """Also list in the second queue each leaf's node, and in the third the category sets, whose number is returned.

    Every node is written as both split and leaf, to save a branch.
    """
    queue, split, leaf, sets, last = queues[0], uint64(0), uint64(0), 0, cuts.edges.size - 1
    queue[0] = 0
    for place in range(uint64(out.features.size)):
        prefetch(nodes, queue[min(place + uint64(_AHEAD), split + split)])
        node = nodes[queue[place]]
        is_split = uint64(node.child > 0)
        feature, cut = node.feature * is_split, int64(node.cut * is_split)
        out.features[place] = int64(feature) + LEAF * int64(uint64(1) - is_split)
        out.gains[feature] += node.gain * unit * is_split
        edge, by_set = cuts.starts[feature] + max(cut - 1, 0), cuts.categorical[feature]
        edge = max(edge, (last - 1) * (edge >= cuts.starts[feature + uint64(1)]))
        out.thresholds[split] = cuts.edges[uint64(max(min(edge, last - 1), last * by_set))]
        out.missing_left[split], queues[2, uint64(sets)] = node.missing_left, cut
        out.means[leaf], out.covers[leaf], queues[1, leaf] = node.mean, node.cover * unit, queue[place]
        queue[split + split + uint64(1)], queue[split + split + uint64(2)] = node.child, node.child + 1
        split, leaf, sets = split + is_split, leaf + uint64(1) - is_split, sets + (by_set & (node.child > 0))
    return sets


@kernel
def share_out(nodes: Any, leaves: np.ndarray, rows: Rows, values: np.ndarray) -> None:
    """Write each class's share of these leaves over zeros."""
    for leaf in range(uint64(len(values))):
        prefetch(nodes, leaves[min(leaf + uint64(_AHEAD), uint64(len(values) - 1))])
        node = nodes[leaves[leaf]]
        first, weight = node.start + rows.whole.size // 32 * node.half, 0.0
        label = rows.targets[uint64(2 * first + 1)]
        if label == rows.targets[uint64(2 * (first + node.count) - 1)]:
            values[leaf, uint64(label)] = 1.0
            continue
        for i in range(first, first + node.count):
            label, own = rows.targets[uint64(2 * i + 1)], rows.weights[uint64(4 * i + 1)]
            weight = weight * (label == rows.targets[uint64(2 * max(i - 1, first) + 1)]) + own
            values[leaf, uint64(label)] = min(weight / node.cover, 1.0)


@kernel
def reach(
    columns: np.ndarray, nodes: Any, sets: np.ndarray, by_set: np.ndarray, rows: np.ndarray, ends: np.ndarray
) -> None:
    """Move these rows' `ends` from the root to their leaves. All take a step in turn, so that none waits for memory."""
    moving = uint64(rows.size if nodes[0].child else 0)
    while moving:
        kept = uint64(0)
        for k in range(moving):
            row = uint64(rows[k])
            node = nodes[ends[row]]
            code = int64(columns[node.feature, row])
            left = code <= node.cut
            if by_set[node.feature] and code:
                left = sets[node.cut, uint64(code - 1 >> 3)] >> (code - 1 & 7) & 1 > 0
            ends[row] = node.child + 1 - (left if code else node.missing_left > 0)
            rows[kept], kept = row, kept + uint64(nodes[ends[row]].child > 0)
        moving = kept
