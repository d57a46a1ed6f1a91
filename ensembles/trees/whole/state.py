"""The records that a growing tree's kernels share."""

from typing import NamedTuple

import numpy as np
from numba import float64, int64, uint64

from silvics.ensembles.kernels import kernel

NEAR = 32
"""Features that lie within this many bytes of a row are read in one load."""

START, COUNT, DEPTH, FEATURE, CUT, MISSING_LEFT, MIDDLE, CHILD = range(8)
"""A node's fields. CHILD is the left one, or 0 in a leaf. CUT is a code, a row of category sets, or a leaf's number."""


class Rules(NamedTuple):
    classes: int  # 0 for numbers
    entropy: bool
    at_random: bool
    tried: int
    max_depth: int
    max_leaves: int  # 0 for no limit
    min_leaf: int
    min_split: int
    min_decrease: float


class Sample(NamedTuple):
    """Rows that trees draw from. A row's codes lie together, since a small node reads many features of few rows."""

    codes: np.ndarray  # (rows, features) uint8, with NEAR more bytes allocated
    y: np.ndarray  # (rows,) float64
    weights: np.ndarray  # (rows,) float64: at most 1, on a grid coarse enough that their sums are exact

    @staticmethod
    def empty(rows: int, features: int) -> "Sample":
        codes = np.ndarray((rows, features), np.uint8, np.empty(rows * features + NEAR, np.uint8))
        return Sample(codes, np.empty(rows), np.empty(rows))


class Rows(NamedTuple):
    """A tree's distinct rows, in two halves. A node's lie together, and its children's at that place in the other.

    These are all views of one array, so that a row moves in one copy.
    """

    whole: np.ndarray  # complex128, for its 16 bytes
    indices: np.ndarray  # uint32, at 4i
    weights: np.ndarray  # float32, at 4i + 1
    targets: np.ndarray  # float64, at 2i + 1

    @staticmethod
    def empty(size: int) -> "Rows":
        whole = np.empty(2 * size, np.complex128)
        return Rows(whole, whole.view(np.uint32), whole.view(np.float32), whole.view(np.float64))


@kernel(inline=True)
def index_of(rows: Rows, i: int) -> int:
    return int64(rows.indices[uint64(4 * i)])


@kernel(inline=True)
def weight_of(rows: Rows, i: int) -> float:
    return float64(rows.weights[uint64(4 * i + 1)])


@kernel(inline=True)
def target_of(rows: Rows, i: int) -> float:
    return rows.targets[uint64(2 * i + 1)]


class Room(NamedTuple):
    """What the search for a split works in."""

    octets: np.ndarray  # uint8, four (rows, 8) parts: the codes and ranks of the features at hand and the best so far
    cells: np.ndarray  # float64, zero between uses
    totals: np.ndarray  # (channels * 8,) float64
    channels: np.ndarray  # (classes,) int64: of each class that the node holds
    features: np.ndarray  # uint32: those that the tree may use, shuffled as they are drawn
    categories: np.ndarray  # (features,) int64: how many each has, or 0
    constant: np.ndarray  # (features, 2) int64: the first and last place of rows among which each has one value
    columns: np.ndarray  # (8,) uint32: the features at hand
    bounds: (
        np.ndarray
    )  # (5, 8) uint8: of each, its lowest code, highest, lowest value's, random cut, and place in a load
    places: np.ndarray  # (10, 256) uint8: the order of each lane's categories, of the best split's, and their sides
    notes: np.ndarray  # (4, 256) float64


class Split(NamedTuple):
    """`codes` and `ranks` say where its lane starts in the octets. Ranks from 1 to `cut` go left."""

    gain: float
    feature: int
    codes: int
    ranks: int
    cut: int
    drawn: int  # the code of a random cut
    missing_left: bool
    heavier_left: bool
