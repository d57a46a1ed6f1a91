"""XGBoost's trees as ours. Nothing in them is trusted: a fault is a ValueError, a TypeError or a LookupError."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from silvics.ensembles.trees.trees import LEAF, Trees


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def whole(values: Any) -> np.ndarray:
    array = np.asarray(values)
    require(array.ndim == 1 and (array.dtype.kind in "iub" or not len(array)), "a list of integers holds other things")
    return array.astype(np.int64)


def single(values: Any) -> np.ndarray:
    """As float64, the float32 numbers that XGBoost would read."""
    array = np.asarray(values)
    require(array.ndim == 1 and array.dtype.kind in "iuf", "a list of numbers holds other things")
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(np.float32).astype(np.float64)


@dataclass(frozen=True)
class ForeignTrees:
    """The nodes of all trees, end to end. `conditions` holds a leaf's value, or a split's threshold."""

    owners: np.ndarray  # each node's tree
    children: np.ndarray  # (nodes, 2), or LEAF
    features: np.ndarray
    conditions: np.ndarray
    missing_left: np.ndarray
    covers: np.ndarray
    gains: np.ndarray
    listed: dict[int, np.ndarray]  # by node: the categories that go right

    @staticmethod
    def of(trees: Sequence[Mapping[str, Any]], features: int) -> "ForeignTrees":
        sizes = np.array([len(tree["left_children"]) for tree in trees])
        starts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(trees)), sizes)
        require(sizes.all(), "a tree has no nodes")

        def joined(name: str, read: Any) -> np.ndarray:
            parts = [read(tree[name]) for tree in trees]
            require(np.array_equal([len(part) for part in parts], sizes), f"a tree's {name} and nodes differ in number")
            return np.concatenate(parts)

        children = np.stack([joined("left_children", whole), joined("right_children", whole)], axis=1)
        splits = children[:, 0] != LEAF
        require(np.all((children > 0) & (children < sizes[owners, None]), where=splits[:, None]), "a child is missing")
        require(np.all(children[~splits, 1] == LEAF), "a node has only one child")
        used, conditions = joined("split_indices", whole), joined("split_conditions", single)
        require(np.all((used >= 0) & (used < features), where=splits), "a split is on an unknown feature")
        listed = {int(start) + node: part for start, tree in zip(starts, trees) for node, part in _listed(tree).items()}
        listed = {node: part for node, part in listed.items() if splits[node]}
        conditions[list(listed)] = 0
        require(not np.isnan(conditions).any(), "a threshold or a leaf's value is not a number")
        return ForeignTrees(
            owners,
            np.where(splits[:, None], children + starts[owners, None], LEAF),
            np.where(splits, used, LEAF),
            conditions,
            joined("default_left", whole) != 0,
            np.maximum(joined("sum_hessian", single), 0),
            np.maximum(np.nan_to_num(joined("loss_changes", single), posinf=0), 0),
            listed,
        )

    def mirrored(self, nodes: np.ndarray) -> "ForeignTrees":
        """With the children of the marked nodes swapped, and missing values following theirs."""
        children = np.where(nodes[:, None], self.children[:, ::-1], self.children)
        return replace(self, children=children, missing_left=self.missing_left ^ nodes)

    def native(
        self,
        thresholds: np.ndarray,
        goes_left: Mapping[int, np.ndarray],
        outputs: np.ndarray,
        features: int,
        widest: int,
    ) -> Trees:
        """`thresholds` has ours for each node. `goes_left` has a bool a category for each split that is on a set.

        `widest` is the most categories of any categorical feature.
        """
        order, thresholds = self._breadth_first(), thresholds.copy()
        thresholds[list(goes_left)] = np.nan
        splits, leaves = order[self.features[order] != LEAF], order[self.features[order] == LEAF]
        by_set = splits[np.isnan(thresholds[splits])].tolist()
        sets = np.zeros((len(by_set), widest), bool)
        for row, node in zip(sets, by_set):
            row[: len(goes_left[node])] = goes_left[node]
        return Trees(
            np.bincount(self.owners[order]).astype(np.int32),
            outputs.astype(np.int32),
            self.features[order].astype(np.int32),
            thresholds[splits],
            self.missing_left[splits],
            np.packbits(sets, axis=1, bitorder="little"),
            self.conditions[leaves, None],
            self.covers[leaves],
            np.bincount(self.features[splits], self.gains[splits], features).astype(np.float64),
        )

    def _breadth_first(self) -> np.ndarray:
        """The nodes that pruning has left, tree by tree. With one parent each and none for a root, there is no loop."""
        require(np.bincount(self.children[self.features != LEAF].ravel()).max(initial=0) < 2, "a node has two parents")
        levels = [np.flatnonzero(np.diff(self.owners, prepend=-1))]
        while len(parents := levels[-1][self.features[levels[-1]] != LEAF]):
            levels.append(self.children[parents].ravel())
        order = np.concatenate(levels)
        return order[np.argsort(self.owners[order], kind="stable")]


def _listed(tree: Mapping[str, Any]) -> dict[int, np.ndarray]:
    """Files from before XGBoost had categories lack these keys."""
    keys = ("split_type", "categories", "categories_nodes", "categories_segments", "categories_sizes")
    kinds, categories, nodes, starts, sizes = (whole(tree.get(key, [])) for key in keys)
    require(len(kinds) in (0, len(tree["left_children"])), "a tree's split_type and nodes differ in number")
    require(np.array_equal(np.flatnonzero(kinds), nodes), "a categorical split lacks its categories")
    require(len(nodes) == len(starts) == len(sizes), "a categorical split lacks its categories")
    require(np.all((starts >= 0) & (sizes >= 0) & (sizes <= len(categories) - starts)), "categories are miscounted")
    require(categories.min(initial=0) >= 0, "a category is negative")
    return {node: categories[start : start + size] for node, start, size in zip(nodes.tolist(), starts, sizes)}
