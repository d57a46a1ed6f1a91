"""Trees as plain arrays, in the terms of encoded features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from silvics.ensembles.records import record

LEAF = -1


@record
@dataclass(frozen=True, eq=False)
class Trees:
    """Trees one after another, each breadth first, so the children of its k-th split are its nodes 2k+1 and 2k+2.

    A missing value goes left where `missing_left`. A number goes left when it is at most the threshold. A split on a
    categorical feature has a NaN threshold and the next row of `category_sets`, and category c goes left when bit
    c % 8 of byte c // 8 is set. A category beyond the row goes right.
    """

    sizes: np.ndarray  # (trees,) int32: nodes in each
    outputs: np.ndarray  # (trees,) int32: the first output that a tree's leaves add to
    features: np.ndarray  # (nodes,) int32, or LEAF
    thresholds: np.ndarray  # (splits,) float64
    missing_left: np.ndarray  # (splits,) bool
    category_sets: np.ndarray  # (categorical splits, bytes) uint8
    values: np.ndarray  # (leaves, width) float64
    covers: np.ndarray = field(compare=False)  # (leaves,) float64: the training weight, or hessian, that reached each
    gains: np.ndarray = field(compare=False)  # (encoded features,) float64: the gain of all splits on each

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        """(trees + 1,): the first node of each tree."""
        return np.concatenate([[0], np.cumsum(self.sizes, dtype=np.int64)])

    @staticmethod
    def joined(parts: Sequence["Trees"]) -> "Trees":
        """The trees of one or more parts with the same features and widths, in order."""
        stacked = ("sizes", "outputs", "features", "thresholds", "missing_left", "category_sets", "values", "covers")
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in stacked}
        return Trees(**arrays, gains=sum((part.gains for part in parts[1:]), parts[0].gains))
