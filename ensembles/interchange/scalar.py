"""Trees as both foreign formats want them: each adds to one output, on the columns of an export."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from silvics.ensembles.interchange.columns import Columns
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.trees import LEAF


class ScalarTree(NamedTuple):
    """The `member`-th tree that adds to `output`. The arrays have an entry a node, and the root is node 0."""

    member: int
    output: int
    lefts: np.ndarray  # the left child, or LEAF. The right child is the next node.
    features: np.ndarray  # 0 at a leaf
    thresholds: np.ndarray  # 0 at a leaf, and NaN at a categorical split
    missing_left: np.ndarray
    values: np.ndarray  # at a split, the mean of the leaves below
    covers: np.ndarray
    goes_left: list[np.ndarray]  # for each categorical split, a bool for each category of its feature


def scalar_trees(ensemble: TreeEnsemble, columns: Columns) -> Iterator[ScalarTree]:
    """A tree with vector leaves comes once for each output."""
    trees, nodes, encoder = ensemble.trees, ensemble.nodes, columns.model.encoder
    splits, features = trees.features != LEAF, np.maximum(trees.features, 0)
    thresholds, missing_left = np.zeros(len(splits)), np.zeros(len(splits), bool)
    thresholds[splits], missing_left[splits] = columns.thresholds(trees), trees.missing_left
    sizes = [len(encoder.columns[feature.column].vocabulary or ()) for feature in encoder.features]
    members = [0] * len(ensemble.base)
    for first, start, stop in zip(trees.outputs.tolist(), trees.starts, trees.starts[1:]):
        at = slice(start, stop)
        lefts = np.where(splits[at], nodes.lefts[at] - start, LEAF).astype(np.int32)
        goes_left = [
            np.unpackbits(trees.category_sets[nodes.sets[node]], count=sizes[features[node]], bitorder="little") > 0
            for node in start + np.flatnonzero(nodes.sets[at] >= 0)
        ]
        shape = (lefts, features[at], thresholds[at], missing_left[at])
        for output, values in enumerate(nodes.means[at].T, first):
            yield ScalarTree(members[output], output, *shape, values, nodes.covers[at], goes_left)
            members[output] += 1
