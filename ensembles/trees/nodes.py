"""What follows from the stored arrays of trees: how nodes connect, and whether they make trees at all."""

from dataclasses import dataclass

import numpy as np

from silvics.ensembles.trees.trees import LEAF, Trees

_ARRAYS = {
    "sizes": (np.int32, 1),
    "outputs": (np.int32, 1),
    "features": (np.int32, 1),
    "thresholds": (np.float64, 1),
    "missing_left": (np.bool_, 1),
    "category_sets": (np.uint8, 2),
    "values": (np.float64, 2),
    "covers": (np.float64, 1),
    "gains": (np.float64, 1),
}


@dataclass(frozen=True, eq=False)
class Nodes:
    """An entry for each node of all the trees. Tree t's root is node `trees.starts[t]`."""

    lefts: np.ndarray  # int32: the left child, or LEAF. The right child is the next node.
    slots: np.ndarray  # int32: a split's row of `thresholds` and `missing_left`, a leaf's of `values` and `covers`
    sets: np.ndarray  # int32: a categorical split's row of `category_sets`, else -1
    depths: np.ndarray  # int32: 0 at a root
    covers: np.ndarray  # float64: the sum over the leaves below
    means: np.ndarray  # (nodes, width) float64: the values of the leaves below, averaged by cover

    @staticmethod
    def of(trees: Trees) -> "Nodes":
        splits = trees.features != LEAF
        ranks = np.cumsum(splits, dtype=np.int32)
        slots = np.where(splits, ranks - 1, np.arange(len(splits), dtype=np.int32) - ranks)
        lefts, sets = np.full((2, len(splits)), LEAF, np.int32)
        lefts[splits] = _left_children(trees.sizes)
        sets[np.flatnonzero(splits)[np.isnan(trees.thresholds)]] = np.arange(len(trees.category_sets))
        depths, levels, level = np.zeros(len(splits), np.int32), [], trees.starts[:-1]
        while len(parents := level[splits[level]]):
            levels.append(parents)
            level = np.concatenate([lefts[parents], lefts[parents] + 1])
            depths[level] = len(levels)
        covers, means = np.zeros(len(splits)), np.zeros((len(splits), trees.values.shape[1]))
        covers[~splits], means[~splits] = trees.covers, trees.values
        for parents in reversed(levels):
            left = lefts[parents]
            covers[parents] = total = covers[left] + covers[left + 1]
            share = np.divide(covers[left], total, out=np.full(len(total), 0.5), where=total > 0)[:, None]
            means[parents] = share * means[left] + (1 - share) * means[left + 1]
        return Nodes(lefts, slots, sets, depths, covers, means)


def _left_children(sizes: np.ndarray) -> np.ndarray:
    """For each split. Before it stand two nodes for each earlier split, and a root for each tree up to its own."""
    trees = np.repeat(np.arange(1, len(sizes) + 1, dtype=np.int32), sizes // 2)
    return trees + np.arange(0, 2 * len(trees), 2, dtype=np.int32)


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(f"The trees are malformed: {fault}.")


def is_array(value: object, dtype: type, ndim: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == ndim


def check_trees(trees: Trees, categorical: np.ndarray, outputs: int) -> None:
    """Raise ValueError unless these are trees on features of these kinds, which add to this many outputs."""
    require(isinstance(trees, Trees), "they are another kind of record")
    for name, (dtype, ndim) in _ARRAYS.items():
        require(is_array(getattr(trees, name), dtype, ndim), f"`{name}` has the wrong type or shape")
    nodes, (leaves, width) = len(trees.features), trees.values.shape
    require(np.all((trees.sizes > 0) & (trees.sizes % 2 == 1)), "a tree's size is not a positive odd number")
    require(trees.starts[-1] == nodes < 2**31, "their sizes do not add up to their nodes")
    require(len(trees.thresholds) == len(trees.missing_left) == (nodes - len(trees)) // 2, "splits are miscounted")
    require(leaves == len(trees.covers) == nodes - len(trees.thresholds), "leaves are miscounted")
    require(len(trees.outputs) == len(trees) and width in (1, outputs), "their outputs are miscounted")
    require(np.all((trees.outputs >= 0) & (trees.outputs <= outputs - width)), "a tree adds to an unknown output")
    require(len(trees.gains) == len(categorical), "gains and features differ in number")
    require(np.isfinite(trees.values).all(), "a leaf's value is not finite")
    require(np.isfinite(trees.covers).all() and trees.covers.min(initial=0) >= 0, "a leaf's cover is no weight")
    by_set = np.isnan(trees.thresholds)
    require(np.count_nonzero(by_set) == len(trees.category_sets), "category sets are miscounted")
    places = np.flatnonzero(trees.features != LEAF)
    require(len(places) == len(by_set), "splits are miscounted")
    lefts, firsts = _left_children(trees.sizes), np.repeat(trees.starts[:-1].astype(np.int32), trees.sizes // 2)
    require(np.all((firsts <= places) & (places < lefts)), "a node does not follow its parent")
    used = trees.features[places]
    require(np.all((used >= 0) & (used < len(categorical))), "a split is on an unknown feature")
    require(np.array_equal(categorical[used], by_set), "a split does not suit its feature's kind")
